// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

/// @notice The call that the pair is serving. The deployed code drops an argument's excess high
/// bits, and bots rely on that. Solidity's own decoder now rejects such calls.
library Incoming {
    function selector() internal pure returns (uint256) {
        return load(0) >> 224;
    }

    function expect(uint256 arguments) internal pure {
        unchecked {
            require(msg.data.length >= 4 + 32 * arguments);
        }
    }

    function word(uint256 index) internal pure returns (uint256) {
        unchecked {
            return load(4 + 32 * index);
        }
    }

    function account(uint256 index) internal pure returns (address) {
        return address(uint160(word(index)));
    }

    /// @dev The bytes may lie anywhere in the calldata, unaligned, unpadded or over other arguments.
    function slice(uint256 index) internal pure returns (bytes calldata data) {
        unchecked {
            uint256 offset = word(index);
            uint256 room = msg.data.length - 36;
            require(offset <= room);
            uint256 length = load(4 + offset);
            require(length <= room - offset);
            assembly ("memory-safe") {
                data.offset := add(36, offset)
                data.length := length
            }
        }
    }

    // `finish` and each `answer` end the call.

    function finish() internal pure {
        assembly ("memory-safe") {
            return(0, 0)
        }
    }

    function answer(uint256 a) internal pure {
        assembly ("memory-safe") {
            mstore(0, a)
            return(0, 32)
        }
    }

    function answer(uint256 a, uint256 b) internal pure {
        assembly ("memory-safe") {
            mstore(0, a)
            mstore(32, b)
            return(0, 64)
        }
    }

    function answer(uint256 a, uint256 b, uint256 c) internal pure {
        assembly ("memory-safe") {
            let start := mload(64)
            mstore(start, a)
            mstore(add(start, 32), b)
            mstore(add(start, 64), c)
            return(start, 96)
        }
    }

    function answerText(bytes32 text, uint256 length) internal pure {
        answer(32, length, uint256(text));
    }

    function load(uint256 offset) private pure returns (uint256 value) {
        assembly ("memory-safe") {
            value := calldataload(offset)
        }
    }
}

interface IToken {
    function balanceOf(address owner) external view returns (uint256);
    function transfer(address to, uint256 amount) external returns (bool);
}

interface IFactory {
    function feeTo() external view returns (address);
}

interface IBorrower {
    function uniswapV2Call(address caller, uint256 out0, uint256 out1, bytes calldata data) external;
}

/// @notice The calls that the pair makes. Solidity's own would reject answers that the deployed code
/// takes, and would call an account without code where the deployed code reverts first.
library Outgoing {
    function holding(address token) internal view returns (uint256) {
        bytes4 selector = IToken.balanceOf.selector;
        assembly ("memory-safe") {
            mstore(0, selector)
            mstore(4, address())
        }
        return ask(token, 36);
    }

    function feeRecipient(address factory) internal view returns (address) {
        bytes4 selector = IFactory.feeTo.selector;
        assembly ("memory-safe") {
            mstore(0, selector)
        }
        return address(uint160(ask(factory, 4)));
    }

    /// @dev Silence is success, even from an account without code, and so is any word but zero.
    function pay(address token, address to, uint256 amount) internal {
        bytes4 selector = IToken.transfer.selector;
        bool paid;
        assembly ("memory-safe") {
            let start := mload(64)
            mstore(start, selector)
            mstore(add(start, 4), and(to, sub(shl(160, 1), 1)))
            mstore(add(start, 36), amount)
            paid := call(gas(), token, 0, start, 68, 0, 32)
        }
        if (paid && replySize() != 0) paid = replyWord() != 0;
        require(paid, "UniswapV2: TRANSFER_FAILED");
    }

    function callBack(address borrower, uint256 out0, uint256 out1, bytes calldata data) internal {
        IBorrower(borrower).uniswapV2Call(msg.sender, out0, out1, data);
    }

    /// @dev Sends the first `size` bytes of scratch memory, and passes a failure on as it came.
    function ask(address target, uint256 size) private view returns (uint256) {
        require(target.code.length != 0);
        assembly ("memory-safe") {
            if iszero(staticcall(gas(), target, 0, size, 0, 32)) {
                let start := mload(64)
                returndatacopy(start, 0, returndatasize())
                revert(start, returndatasize())
            }
        }
        return replyWord();
    }

    /// @dev The word that the last call left in scratch memory.
    function replyWord() private pure returns (uint256 value) {
        require(replySize() >= 32);
        assembly ("memory-safe") {
            value := mload(0)
        }
    }

    function replySize() private pure returns (uint256 size) {
        assembly ("memory-safe") {
            size := returndatasize()
        }
    }
}
