// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

// The contracts around a pair in its fuzzing worlds. The fuzzer calls these too.

/// @notice A token that anyone can mint, and that can be told to misbehave as real ones do.
contract Token {
    enum Habit {
        Standard,
        ReturnsNothing,
        ReturnsFalse,
        ReturnsTwo,
        ReturnsTooLittle,
        ReturnsTwoWords,
        Reverts,
        TakesAFee,
        CallsBack,
        BalanceReverts,
        BalanceIsShort
    }

    mapping(address holder => uint256) private balances;
    address private pair;
    Habit private habit;

    /// @notice Pays the pair.
    function give(uint256 amount) external {
        balances[pair] += amount;
    }

    /// @notice Takes from the pair, as a token that rebases may.
    function take(uint64 amount) external {
        balances[pair] -= amount;
    }

    function setHabit(uint8 next) external {
        // Half of all values mean no habit, so that a session does not stay stuck with one.
        habit = next % 22 < 11 ? Habit(next % 22) : Habit.Standard;
    }

    function transfer(address to, uint256 amount) external {
        require(habit != Habit.Reverts, "frozen");
        balances[msg.sender] -= amount;
        balances[to] += habit == Habit.TakesAFee ? amount - amount / 100 : amount;
        if (habit == Habit.CallsBack) {
            (bool entered,) = pair.call(abi.encodeWithSignature("sync()"));
            require(!entered, "the pair was open");
        }
        uint256 word = habit == Habit.ReturnsFalse ? 0 : habit == Habit.ReturnsTwo ? 2 : 1;
        if (habit == Habit.ReturnsNothing) reply(word, 0);
        if (habit == Habit.ReturnsTooLittle) reply(word, 31);
        reply(word, habit == Habit.ReturnsTwoWords ? 64 : 32);
    }

    function balanceOf(address holder) external view {
        require(habit != Habit.BalanceReverts, "no balances");
        reply(balances[holder], habit == Habit.BalanceIsShort ? 31 : 32);
    }
}

/// @notice Says where the protocol's fee goes, if anywhere.
contract Factory {
    uint256 private recipient;
    uint8 private fault;

    function setFeeTo(address next) external {
        (recipient, fault) = (uint160(next), 0);
    }

    function setFault(uint8 next) external {
        fault = next % 8;
    }

    function feeTo() external view {
        require(fault != 1, "no factory");
        reply(fault == 2 ? recipient | 1 << 200 : recipient, fault == 3 ? 31 : 32);
    }
}

/// @notice The callee of flash swaps. It repays a set amount of each token.
contract Borrower {
    Token private token0;
    Token private token1;
    uint256 private repay0;
    uint256 private repay1;

    event Borrowed(bytes request);

    function plan(uint104 amount0, uint104 amount1) external {
        (repay0, repay1) = (amount0, amount1);
    }

    function uniswapV2Call(address, uint256 out0, uint256 out1, bytes calldata) external {
        emit Borrowed(msg.data);
        token0.give(repay0 + out0);
        token1.give(repay1 + out1);
    }
}

/// @dev Ends the call with `length` bytes that start with `word`.
function reply(uint256 word, uint256 length) pure {
    assembly {
        mstore(0, word)
        mstore(32, 7)
        return(0, length)
    }
}
