// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

/// @notice A singleton whose transactions can join two markets, or rest on another contract.
contract Markets {
    mapping(bytes32 id => uint256 amount) public volume;

    event Traded(bytes32 indexed id, uint256 amount);

    error Closed();

    function hop(bytes32 first, bytes32 second) external {
        trade(first, 1);
        trade(second, volume[first]);
    }

    function follow(Markets other, bytes32 id) external {
        if (other.volume(id) == 0) revert Closed();
        trade(id, 1);
    }

    function trade(bytes32 id, uint256 amount) public {
        volume[id] += amount;
        emit Traded(id, amount);
    }
}
