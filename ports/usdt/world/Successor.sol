// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

/// @notice What USDT is deprecated in favour of when it is fuzzed. It logs each request, and
/// answers with as many bytes as it is told to.
contract Successor {
    uint256 private answer;
    uint256 private length;

    event Asked(bytes request);

    fallback() external {
        emit Asked(msg.data);
        (uint256 word, uint256 size) = (answer, length);
        assembly {
            mstore(0, word)
            return(0, size)
        }
    }

    function plan(uint256 nextAnswer, uint8 nextLength) external {
        (answer, length) = (nextAnswer, nextLength % 2 == 0 ? 32 : nextLength / 2 % 64);
    }
}
