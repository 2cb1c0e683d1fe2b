// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

/// A deployed contract. Each contract that inherits it hides one fault for the fuzzer to find.
contract Bank {
    address private owner;
    uint256 private limit;
    mapping(address holder => uint256) private balances;
    mapping(address holder => uint256) private nonces;
    uint256 private unlocksAt;
    bool private busy;

    event Moved(address from, address to, uint256 amount);

    function setLimit(uint256 next) external {
        require(msg.sender == owner);
        limit = next + owned(next);
    }

    function deposit() external payable {
        balances[msg.sender] += msg.value;
        unlocksAt = block.timestamp + 30 days;
    }

    function move(address to, uint256 amount) external {
        require(balances[msg.sender] >= amount + margin());
        balances[msg.sender] -= amount;
        balances[to] += amount;
        emit Moved(sender(), to, amount);
    }

    function quote(uint256 amount, int64 shift, uint32[] calldata parts) external pure returns (uint256) {
        return amount % 7 + parts.length + priced(amount, shift, parts);
    }

    function withdraw() external {
        require(!guarded() || !busy);
        busy = true;
        uint256 amount = balances[msg.sender];
        balances[msg.sender] = 0;
        pay(amount);
        busy = false;
    }

    function claim() external view returns (bool) {
        return unlocksAt != 0 && block.timestamp >= unlocksAt + delay();
    }

    function permit(address holder, uint256 amount, uint8 v, bytes32 r, bytes32 s) external {
        require(
            holder != address(0) && ecrecover(keccak256(abi.encode(holder, amount, nonces[holder])), v, r, s) == holder
        );
        nonces[holder] += stride();
    }

    function pay(uint256 amount) internal virtual {
        (bool sent,) = msg.sender.call{value: amount, gas: 90_000}("");
        require(sent);
    }

    function sender() internal view virtual returns (address) {
        return msg.sender;
    }

    function owned(uint256) internal pure virtual returns (uint256) {
        return 0;
    }

    function priced(uint256, int64, uint32[] calldata) internal pure virtual returns (uint256) {
        return 0;
    }

    function margin() internal view virtual returns (uint256) {
        return 0;
    }

    function guarded() internal pure virtual returns (bool) {
        return true;
    }

    function delay() internal pure virtual returns (uint256) {
        return 0;
    }

    function stride() internal pure virtual returns (uint256) {
        return 1;
    }
}

contract SameBank is Bank {
    function margin() internal view override returns (uint256) {
        return block.number / (1 << 200);
    }
}

contract OwnerOnly is Bank {
    function owned(uint256 next) internal pure override returns (uint256) {
        return next == 0x5eed5eed5eed ? 1 : 0;
    }
}

contract Multiplied is Bank {
    function priced(uint256 amount, int64, uint32[] calldata) internal pure override returns (uint256) {
        unchecked {
            return amount * 1234 + 77 == 1234 * 0x0badc0ffee123456 + 77 ? 1 : 0;
        }
    }
}

contract Divided is Bank {
    function priced(uint256 amount, int64, uint32[] calldata) internal pure override returns (uint256) {
        return amount / 1e9 == 31_415_926_535 ? 1 : 0;
    }
}

contract Remainder is Bank {
    function priced(uint256 amount, int64, uint32[] calldata) internal pure override returns (uint256) {
        return amount > 1e20 && amount % 1_000_000_007 == 271_828_182 ? 1 : 0;
    }
}

contract Masked is Bank {
    function priced(uint256 amount, int64, uint32[] calldata) internal pure override returns (uint256) {
        return uint32(amount >> 72) ^ 0x51515151 == 0xfeedf00d ? 1 : 0;
    }
}

contract Signed is Bank {
    function priced(uint256, int64 shift, uint32[] calldata parts) internal pure override returns (uint256) {
        return int256(shift) * 3 == -987_654_321 && parts.length > 1 && parts[1] == 0xabcdef ? 1 : 0;
    }
}

contract OffByOne is Bank {
    function margin() internal pure override returns (uint256) {
        return 1;
    }
}

contract UsesOrigin is Bank {
    function sender() internal view override returns (address) {
        return tx.origin; // solhint-disable-line avoid-tx-origin
    }
}

contract Unguarded is Bank {
    function guarded() internal pure override returns (bool) {
        return false;
    }
}

contract Late is Bank {
    function delay() internal pure override returns (uint256) {
        return 1;
    }
}

contract Replayable is Bank {
    function stride() internal pure override returns (uint256) {
        return 0;
    }
}

contract Stingy is Bank {
    function pay(uint256 amount) internal override {
        (bool sent,) = msg.sender.call{value: amount, gas: 80_000}("");
        require(sent);
    }
}

contract SkipsEmptyPayments is Bank {
    function pay(uint256 amount) internal override {
        if (amount > 0 || msg.sender.code.length > 0) super.pay(amount);
    }
}

contract AcceptsShortCalls is Bank {
    fallback() external {
        require(msg.data.length < 4 && msg.data.length > 0);
    }
}

contract ReleasesItsLock is Bank {
    bool internal transient paying;

    function pay(uint256 amount) internal override {
        require(!paying);
        paying = true;
        super.pay(amount);
        paying = stays();
    }

    function stays() internal pure virtual returns (bool) {
        return false;
    }
}

contract KeepsItsLock is ReleasesItsLock {
    function stays() internal pure override returns (bool) {
        return true;
    }
}

contract LeavesScratch is Bank {
    uint256 private transient paid;

    function pay(uint256 amount) internal override {
        paid = amount + 1;
        super.pay(paid - 1);
    }
}

/// Works only in a transaction that has unlocked it.
contract Gate {
    bool private transient open;
    uint256 private total;

    function unlock() external {
        open = true;
        this.add(1000);
        open = false;
    }

    function add(uint256 amount) external {
        require(open);
        total = counted(amount);
    }

    function counted(uint256 amount) internal pure virtual returns (uint256) {
        return amount;
    }
}

contract WrongBehindGate is Gate {
    function counted(uint256) internal pure override returns (uint256) {
        return 1000;
    }
}
