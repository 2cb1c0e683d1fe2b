// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

interface IVm {
    function deal(address account, uint256 balance) external;
    function envBytes(string calldata name) external view returns (bytes memory);
    function etch(address account, bytes calldata code) external;
    function prank(address sender) external;
}

IVm constant VM = IVm(address(uint160(uint256(keccak256("hevm cheat code")))));
address constant DEPLOYED = address(0xd0d0d0);
address constant PORT = address(0xb0b0b0);

/// @notice Makes each call on both copies, and compares status and output.
contract Handler {
    bool public differed;

    function deposit(uint8 from, uint64 amount) external {
        both(from, amount, abi.encodeWithSignature("deposit()"));
    }

    function withdraw(uint8 from, uint64 amount) external {
        both(from, 0, abi.encodeWithSignature("withdraw(uint256)", amount));
    }

    function approve(uint8 from, uint8 spender, uint256 amount) external {
        both(from, 0, abi.encodeWithSignature("approve(address,uint256)", actor(spender), amount));
    }

    function transfer(uint8 from, uint8 to, uint64 amount) external {
        both(from, 0, abi.encodeWithSignature("transfer(address,uint256)", actor(to), amount));
    }

    function transferFrom(uint8 from, uint8 owner, uint8 to, uint64 amount) external {
        both(from, 0, abi.encodeWithSignature("transferFrom(address,address,uint256)", actor(owner), actor(to), amount));
    }

    function balanceOf(uint8 from, uint8 owner) external {
        both(from, 0, abi.encodeWithSignature("balanceOf(address)", actor(owner)));
    }

    function both(uint8 from, uint256 value, bytes memory input) private {
        VM.prank(actor(from));
        (bool expectedOk, bytes memory expected) = DEPLOYED.call{value: value}(input);
        VM.prank(actor(from));
        (bool ok, bytes memory output) = PORT.call{value: value}(input);
        if (ok != expectedOk || keccak256(output) != keccak256(expected)) differed = true;
    }
}

contract Weth9Test {
    Handler private handler;

    function setUp() external {
        VM.etch(DEPLOYED, VM.envBytes("DEPLOYED_CODE"));
        VM.etch(PORT, VM.envBytes("PORT_CODE"));
        for (uint8 number = 0; number < 4; number++) {
            VM.deal(actor(number), 1 << 120);
        }
        handler = new Handler();
    }

    function targetContracts() external view returns (address[] memory targets) {
        targets = new address[](1);
        targets[0] = address(handler);
    }

    function invariantSame() external view {
        require(!handler.differed());
    }
}

function actor(uint8 number) pure returns (address) {
    return address(uint160(0x10000 + uint256(number % 4)));
}
