// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

/// @notice What the admin sees of USDC's proxy. Everyone else sees the implementation.
interface IUsdcProxy {
    event AdminChanged(address from, address to);
    event Upgraded(address implementation);

    function upgradeTo(address next) external;
    function upgradeToAndCall(address next, bytes calldata request) external payable;
    function changeAdmin(address next) external;
    function implementation() external view returns (address);
    function admin() external view returns (address);
}

/// @notice A drop-in for the proxy in front of mainnet's USDC, slot for slot.
/// @dev The deployed code masks addresses, reads missing calldata as zeros and takes any offset and
/// length for `bytes`. Solidity's own decoder now rejects such calls, so this contract decodes for itself.
contract UsdcProxy {
    // The proxy is older than EIP-1967, so these are not that standard's slots.
    uint256 private constant ADMIN_SLOT = 0x10d6a54a4754c8869d6886b5f5d7fbfa5b4522237ea5c60d11bc4e7a1ff9390b;
    uint256 private constant IMPLEMENTATION_SLOT = 0x7050c9e0f4ca769c69bd3a8ef740bc37934f8e2c036e5a723fd8ee048ed3f8c3;

    /// @dev One function, since a jump to a helper would make some reverts dearer than they are on chain.
    fallback() external payable {
        // Nested, since `&&` would cost every call more.
        if (msg.value != 0) {
            if (msg.data.length >= 4) {
                // These four refuse ether from anyone, even a caller whose call would be forwarded.
                uint256 called = word(0) / 2 ** 224;
                if (called == uint32(IUsdcProxy.upgradeTo.selector)) revert();
                if (called == uint32(IUsdcProxy.implementation.selector)) revert();
                if (called == uint32(IUsdcProxy.changeAdmin.selector)) revert();
                if (called == uint32(IUsdcProxy.admin.selector)) revert();
            }
        }
        if (msg.sender != load(ADMIN_SLOT)) forward();

        // No selector here ends in a zero byte, so calldata shorter than one matches none.
        uint256 selector = word(0) / 2 ** 224;
        if (selector == uint32(IUsdcProxy.upgradeTo.selector)) {
            upgrade(account(4));
        } else if (selector == uint32(IUsdcProxy.upgradeToAndCall.selector)) {
            upgrade(account(4));
            callSelf(word(36));
        } else if (selector == uint32(IUsdcProxy.implementation.selector)) {
            answer(load(IMPLEMENTATION_SLOT));
        } else if (selector == uint32(IUsdcProxy.changeAdmin.selector)) {
            handOver(account(4));
        } else if (selector == uint32(IUsdcProxy.admin.selector)) {
            answer(msg.sender);
        } else {
            revert("Cannot call fallback function from the proxy admin");
        }
    }

    /// @dev Ends the call as the implementation ends it.
    function forward() private {
        // Not marked memory-safe, since it writes over the free memory pointer.
        assembly {
            calldatacopy(0, 0, calldatasize())
            let succeeded := delegatecall(gas(), sload(IMPLEMENTATION_SLOT), 0, calldatasize(), 0, 0)
            returndatacopy(0, 0, returndatasize())
            if succeeded { return(0, returndatasize()) }
            revert(0, returndatasize())
        }
    }

    function upgrade(address next) private {
        require(next.code.length != 0, "Cannot set a proxy implementation to a non-contract address");
        store(IMPLEMENTATION_SLOT, next);
        emit IUsdcProxy.Upgraded(next);
    }

    /// @dev Sends on the `bytes` argument at `offset`. This is a plain call, so the implementation sees the
    /// proxy as its caller, not the admin. Neither return data nor revert data is passed on.
    function callSelf(uint256 offset) private {
        bool succeeded;
        assembly ("memory-safe") {
            let request := mload(0x40)
            let length := calldataload(add(offset, 4))
            calldatacopy(request, add(offset, 36), length)
            succeeded := call(gas(), address(), callvalue(), request, length, 0, 0)
        }
        require(succeeded);
    }

    function handOver(address next) private {
        require(next != address(0), "Cannot change the admin of a proxy to the zero address");
        emit IUsdcProxy.AdminChanged(msg.sender, next);
        store(ADMIN_SLOT, next);
    }

    function load(uint256 slot) private view returns (address value) {
        assembly ("memory-safe") {
            value := and(sload(slot), sub(exp(2, 160), 1))
        }
    }

    /// @dev Writes the whole slot, where an `address` variable would keep the upper twelve bytes.
    function store(uint256 slot, address value) private {
        uint256 widened = uint160(value);
        assembly ("memory-safe") {
            sstore(slot, widened)
        }
    }

    function word(uint256 offset) private pure returns (uint256 value) {
        assembly ("memory-safe") {
            value := calldataload(offset)
        }
    }

    function account(uint256 offset) private pure returns (address value) {
        assembly ("memory-safe") {
            value := and(calldataload(offset), sub(exp(2, 160), 1))
        }
    }

    /// @dev Ends the call.
    function answer(address value) private pure {
        uint256 widened = uint160(value);
        assembly ("memory-safe") {
            mstore(0, widened)
            return(0, 32)
        }
    }
}
