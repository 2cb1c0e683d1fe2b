// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

/// @notice What the proxy forwards to when it is fuzzed. It shows all that it can see of a call.
contract Implementation {
    uint256 private total;

    event Called(address sender, address self, uint256 value, bytes request);

    error Refused(bytes request);

    fallback(bytes calldata request) external payable returns (bytes memory) {
        emit Called(msg.sender, address(this), msg.value, request);
        require(request.length % 3 != 2, Refused(request));
        total += request.length + 1;
        return request;
    }
}
