// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.39;

/// @notice The cheatcodes that these contracts use.
interface IVm {
    function createSelectFork(string calldata url, bytes32 transaction) external returns (uint256);
    function transact(bytes32 transaction) external;
    function broadcast() external;
    function envString(string calldata name) external view returns (string memory);
    function envBytes32(string calldata name) external view returns (bytes32);
    function envUint(string calldata name) external view returns (uint256);
}

IVm constant VM = IVm(0x7109709ECfa91a80626fF3989D68f67F5b1DD12D);
address constant FRIEND = 0x7777777777777777777777777777777777777777;

error OtherBalance(uint256 balance);

/// @notice Tests for forge to run on a fork.
contract ForkedTest {
    function testNow() external view {
        expect(VM.envUint("NOW"));
    }

    function testAroundTransaction() external {
        VM.createSelectFork(VM.envString("FORK"), VM.envBytes32("TRANSACTION"));
        expect(VM.envUint("BEFORE"));
        VM.transact(VM.envBytes32("TRANSACTION"));
        expect(VM.envUint("AFTER"));
    }

    function expect(uint256 balance) private view {
        if (FRIEND.balance != balance) revert OtherBalance(FRIEND.balance);
    }
}

/// @notice Passes on what it is created with.
contract Courier {
    constructor() payable {
        payable(FRIEND).transfer(msg.value);
    }
}

/// @notice A script for forge to broadcast.
contract Pay {
    function run() external {
        VM.broadcast();
        new Courier{value: 100}();
    }
}
