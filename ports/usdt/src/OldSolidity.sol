// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

// Habits of the compiler that built USDT, which callers can see and current Solidity has dropped.

/// @dev Missing calldata reads as zeros.
function word(uint256 offset) pure returns (uint256 value) {
    assembly ("memory-safe") {
        value := calldataload(offset)
    }
}

/// @dev Dirty high bits are dropped, not refused.
function account(uint256 offset) pure returns (address value) {
    assembly ("memory-safe") {
        value := and(calldataload(offset), sub(exp(2, 160), 1))
    }
}

/// @dev Ends the call.
function answer(uint256 value) pure {
    assembly ("memory-safe") {
        mstore(0, value)
        return(0, 32)
    }
}

/// @dev Ends the call.
function answer(address value) pure {
    answer(uint256(uint160(value)));
}

/// @dev Ends the call.
function answer(bool value) pure {
    if (value) answer(1);
    else answer(0);
}

/// @dev Ends the call. `abi.encode` would add a check of the stored length that the deployed code lacks.
function answer(string storage text) view {
    // Not marked memory-safe, since it writes over the free memory pointer.
    assembly {
        let source := text.slot
        let head := sload(source)
        if iszero(and(head, 1)) { head := and(head, 0xff) }
        let length := div(head, 2)
        if gt(length, 31) {
            mstore(0, source)
            source := keccak256(0, 32)
        }
        let end := 64
        for {} lt(end, add(64, length)) { end := add(end, 32) } {
            mstore(end, sload(source))
            source := add(source, 1)
        }
        mstore(0, 32)
        mstore(32, length)
        // A short string shares its slot with its length, which must not show in the padding.
        mstore(add(64, length), 0)
        return(0, end)
    }
}

/// @dev Calls `target` and returns the first word of its reply. Revert data is not passed on. The reply
/// lands on top of the request, so bytes of the request stand in for whatever a short reply lacks.
function ask(address target, bytes memory request) returns (uint256 reply) {
    require(target.code.length != 0);
    assembly ("memory-safe") {
        let start := add(request, 32)
        if iszero(call(gas(), target, 0, start, mload(request), start, 32)) { revert(0, 0) }
        reply := mload(start)
    }
}

/// @dev `assert` as it used to be: a failure burns all the gas, where a panic would revert with data.
function insist(bool condition) pure {
    assembly ("memory-safe") {
        if iszero(condition) { invalid() }
    }
}

function plus(uint256 a, uint256 b) pure returns (uint256 sum) {
    unchecked {
        sum = a + b;
    }
    insist(sum >= a);
}

function minus(uint256 a, uint256 b) pure returns (uint256) {
    insist(a >= b);
    unchecked {
        return a - b;
    }
}

function times(uint256 a, uint256 b) pure returns (uint256 product) {
    uint256 undone;
    // Solidity's division tests for zero even where that has been ruled out.
    assembly ("memory-safe") {
        product := mul(a, b)
        undone := div(product, a)
    }
    if (a != 0) insist(undone == b);
}
