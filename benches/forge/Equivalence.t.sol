// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

interface IHalmosVm {
    function envBytes(string calldata name) external view returns (bytes memory);
    function etch(address account, bytes calldata code) external;
    function prank(address sender) external;
    function setArbitraryStorage(address account) external;
}

/// @notice Holds the storage that both codes start from.
contract Holder {
    /// @dev Reverts with all the results, so that the other code finds the storage as it was.
    function run(address code, bytes[] calldata inputs) external {
        bytes memory results;
        for (uint256 i; i < inputs.length; ++i) {
            (bool ok, bytes memory output) = code.delegatecall(inputs[i]);
            results = abi.encode(results, ok, output);
        }
        assembly ("memory-safe") {
            revert(add(results, 32), mload(results))
        }
    }
}

/// @notice Has Halmos make one call on both codes, from the same arbitrary storage. It compares the
/// status, the output, and the entries that the call should change. It cannot compare logs.
contract EquivalenceTest {
    IHalmosVm private constant VM = IHalmosVm(address(uint160(uint256(keccak256("hevm cheat code")))));
    address private constant DEPLOYED = address(0xd0d0d0);
    address private constant PORT = address(0xb0b0b0);

    Holder private holder;
    bytes[] private inputs;

    function setUp() external {
        VM.etch(DEPLOYED, VM.envBytes("DEPLOYED_CODE"));
        VM.etch(PORT, VM.envBytes("PORT_CODE"));
        holder = new Holder();
        VM.setArbitraryStorage(address(holder));
    }

    function checkBalanceOf(address from, address owner) external {
        inputs.push(abi.encodeWithSignature("balanceOf(address)", owner));
        compare(from);
    }

    function checkAllowance(address from, address owner, address spender) external {
        inputs.push(abi.encodeWithSignature("allowance(address,address)", owner, spender));
        compare(from);
    }

    function checkApprove(address from, address spender, uint256 amount) external {
        inputs.push(abi.encodeWithSignature("approve(address,uint256)", spender, amount));
        inputs.push(abi.encodeWithSignature("allowance(address,address)", from, spender));
        compare(from);
    }

    function checkTransfer(address from, address to, uint256 amount) external {
        inputs.push(abi.encodeWithSignature("transfer(address,uint256)", to, amount));
        inputs.push(abi.encodeWithSignature("balanceOf(address)", from));
        inputs.push(abi.encodeWithSignature("balanceOf(address)", to));
        compare(from);
    }

    function checkTransferFrom(address from, address owner, address to, uint256 amount) external {
        inputs.push(abi.encodeWithSignature("transferFrom(address,address,uint256)", owner, to, amount));
        inputs.push(abi.encodeWithSignature("balanceOf(address)", owner));
        inputs.push(abi.encodeWithSignature("balanceOf(address)", to));
        inputs.push(abi.encodeWithSignature("allowance(address,address)", owner, from));
        compare(from);
    }

    function compare(address from) private {
        assert(keccak256(results(from, DEPLOYED)) == keccak256(results(from, PORT)));
    }

    function results(address from, address code) private returns (bytes memory output) {
        VM.prank(from);
        (, output) = address(holder).call(abi.encodeCall(Holder.run, (code, inputs)));
    }
}
