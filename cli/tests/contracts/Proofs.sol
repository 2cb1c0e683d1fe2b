// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

/// @notice A ledger, whose heirs each change one thing that only a proof is sure to notice.
contract Ledger {
    mapping(address => uint256) public balanceOf;
    uint256 public supply;
    uint256 public visits;

    event Moved(address indexed from, address indexed to, uint256 amount);

    function mint(uint64 amount) external virtual {
        supply += amount;
        balanceOf[msg.sender] += amount;
    }

    function move(address to, uint256 amount) external virtual {
        balanceOf[msg.sender] -= amount;
        balanceOf[to] += amount;
        emit Moved(msg.sender, to, amount);
    }

    function visit() external virtual {
        visits += 1;
    }

    function mix(uint256 a, uint256 b) external view virtual returns (uint256) {
        return a ^ b;
    }

    function total(uint256[] calldata amounts) external pure returns (uint256 sum) {
        for (uint256 i; i < amounts.length; ++i) {
            sum += amounts[i];
        }
    }

    function echo(string calldata text) external pure returns (bytes32[] memory copies) {
        copies = new bytes32[](bytes(text).length);
        for (uint256 i; i < copies.length; ++i) {
            copies[i] = bytes(text)[i];
        }
    }

    /// @dev No call is known to succeed.
    function claim(bytes32 secret) external {
        require(keccak256(abi.encode(secret)) == bytes32(type(uint256).max / 7));
        visits = 0;
    }
}

contract LedgerRewritten is Ledger {
    function mix(uint256 a, uint256 b) external pure override returns (uint256) {
        unchecked {
            return (a | b) - (a & b);
        }
    }
}

contract LedgerUnchecked is Ledger {
    function move(address to, uint256 amount) external override {
        balanceOf[msg.sender] -= amount;
        unchecked {
            balanceOf[to] += amount;
        }
        emit Moved(msg.sender, to, amount);
    }
}

contract LedgerCached is Ledger {
    function move(address to, uint256 amount) external override {
        uint256 held = balanceOf[to];
        balanceOf[msg.sender] -= amount;
        balanceOf[to] = held + amount;
        emit Moved(msg.sender, to, amount);
    }
}

contract LedgerNarrow is Ledger {
    function visit() external override {
        visits = uint40(visits + 1);
    }
}

contract LedgerFactoring is Ledger {
    function mix(uint256 a, uint256 b) external pure override returns (uint256) {
        unchecked {
            return a > 1 && b > 1 && a | b < 2 ** 64 && a * b == 786_433 * 3_145_739 ? 0 : a ^ b;
        }
    }
}

contract LedgerHashing is Ledger {
    function mix(uint256 a, uint256 b) external pure override returns (uint256) {
        return keccak256(abi.encode(a)) == bytes32(type(uint256).max / 3) ? 0 : a ^ b;
    }
}

contract LedgerOnOneChain is Ledger {
    function mix(uint256 a, uint256 b) external view override returns (uint256) {
        return block.chainid == 1 ? a ^ b : 0;
    }
}

contract LedgerShifting is Ledger {
    function mix(uint256 a, uint256 b) external pure override returns (uint256) {
        return a ^ (a >> 5) == 0xfeedfacecafe0123 ? 0 : a ^ b;
    }
}

contract Turnstile {
    uint256 internal lock;

    function open(address guest) external {
        require(lock == 0);
        lock = 1;
        (bool answered,) = guest.call("");
        require(answered);
        lock = 0;
    }

    function look(uint256 a) external view virtual returns (bool) {
        return lock == 0 || keccak256(abi.encode(a)) != bytes32(type(uint256).max / 5);
    }
}

contract TurnstileUnguarded is Turnstile {
    function look(uint256) external pure override returns (bool) {
        return true;
    }
}

/// @notice The fuzzer cannot get past its check, and a proof does not follow its loop far enough.
contract Staircase {
    mapping(uint256 => uint256) internal steps;

    function climb(uint256 key, uint8 count) external {
        if (key ^ (key >> 7) != 0xfeedfacecafe0123) return;
        for (uint256 i; i < count; ++i) {
            steps[i] = height(i);
        }
    }

    function reset() external {
        steps[0] = 1;
    }

    function height(uint256 i) internal pure virtual returns (uint256) {
        return i;
    }
}

contract StaircaseWrapping is Staircase {
    function height(uint256 i) internal pure override returns (uint256) {
        return i & 31;
    }
}
