// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

// Solidity's checked arithmetic fails with a `Panic`. These fail as the deployed code does.

function plus(uint256 a, uint256 b) pure returns (uint256 sum) {
    unchecked {
        sum = a + b;
    }
    require(sum >= a, "ds-math-add-overflow");
}

function minus(uint256 a, uint256 b) pure returns (uint256) {
    require(a >= b, "ds-math-sub-underflow");
    unchecked {
        return a - b;
    }
}

function times(uint256 a, uint256 b) pure returns (uint256 product) {
    unchecked {
        product = a * b;
    }
    require(quotient(product, b) == a || b == 0, "ds-math-mul-overflow");
}

function prorate(uint256 amount, uint256 part, uint256 whole) pure returns (uint256) {
    return strictQuotient(times(amount, part), whole);
}

/// @dev Dividing by zero halts and uses up all gas, as it did in old Solidity.
function strictQuotient(uint256 a, uint256 b) pure returns (uint256) {
    if (b == 0) {
        assembly ("memory-safe") {
            invalid()
        }
    }
    return quotient(a, b);
}

/// @dev Division without the test for zero, which `/` makes even in an `unchecked` block.
function quotient(uint256 a, uint256 b) pure returns (uint256 result) {
    assembly ("memory-safe") {
        result := div(a, b)
    }
}

/// @dev Rounds down. Newton's steps fall from any guess that is too high, and stop falling at the answer.
/// They are the deployed code's steps, so that a proof can pair the two loops.
function squareRoot(uint256 n) pure returns (uint256 root) {
    if (n < 4) return n == 0 ? 0 : 1;
    unchecked {
        root = n;
        for (uint256 guess = (n >> 1) + 1; guess < root; guess = (root + strictQuotient(n, root)) >> 1) {
            root = guess;
        }
    }
}
