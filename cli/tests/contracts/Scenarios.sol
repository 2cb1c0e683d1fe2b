// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

/// The deployed contract. Each contract that inherits it is a port with one change.
contract Box {
    uint256 public value;
    uint256 private spare;

    function put(uint256 next) external virtual returns (uint256) {
        value = next;
        return next;
    }

    function idle() external view virtual returns (bool) {
        return true;
    }

    function work() external virtual {
        burn(120_000);
        value = 7;
    }

    function ping(address to) external virtual returns (bool sent) {
        (sent,) = to.call{gas: 20_000}("");
    }

    function forward(address to) external virtual returns (bool sent) {
        (sent,) = to.call("");
    }

    function identify(bytes32) external virtual {
        value = 1;
    }

    function settle(address to) external virtual {
        (bool sent,) = to.call(abi.encodeCall(Box.work, ()));
        if (!sent) value = 99;
    }

    function refuse() external pure virtual {
        revert("no");
    }

    function burn(uint256 gas) internal pure {
        for (uint256 round = 0; round < gas / 100; round++) {
            keccak256(abi.encode(round));
        }
    }

    function readSpare() internal view returns (uint256) {
        return spare;
    }
}

contract Caller {
    Box private immutable BOX;
    uint256 public seen;

    constructor(Box box) {
        BOX = box;
    }

    function meter() external {
        uint256 start = gasleft();
        BOX.put(42);
        seen = start - gasleft();
    }

    function ignore(bytes calldata input, uint256 gas) external returns (bool done) {
        (done,) = address(BOX).call{gas: gas}(input);
    }

    function noteCode() external {
        bytes memory code = address(BOX).code;
        seen = uint256(keccak256(code)) ^ uint256(address(BOX).codehash) ^ code.length;
    }

    function insistOnCode(bytes32 hash) external {
        require(address(BOX).codehash == hash);
        BOX.put(3);
    }

    function insistOnGas() external view {
        uint256 start = gasleft();
        BOX.idle();
        require(start - gasleft() < 9_000);
    }

    function workThenPut() external {
        BOX.work();
        BOX.put(77);
    }

    function meteredWorkThenPut() external {
        BOX.work();
        BOX.put(77);
        seen = gasleft();
    }

    function work() external {
        for (uint256 round = 0; round < 1000; round++) {
            seen = round;
        }
    }

    function copy() external {
        BOX.idle();
        seen = new Box().put(42);
    }

    function recall() external {
        seen = uint256(blockhash(block.number - 2));
    }
}

/// Needs no gas after its call, so it survives a callee that runs out.
contract ForgetsToCheck is Box {
    function settle(address to) external override {
        (bool sent,) = to.call(abi.encodeCall(Box.work, ()));
        sent;
    }
}

contract OtherCalldata is Box {
    function ping(address to) external override returns (bool sent) {
        (sent,) = to.call(hex"00000000");
    }
}

contract Right is Box {
    function put(uint256 next) external override returns (uint256) {
        return value = next + 0 * msg.data.length;
    }
}

contract WrongAt42 is Box {
    function put(uint256 next) external override returns (uint256) {
        value = next == 42 ? 43 : next;
        return next;
    }
}

contract WrongAnswer is Box {
    function idle() external pure override returns (bool) {
        return false;
    }
}

contract WrongReason is Box {
    function refuse() external pure override {
        revert("never");
    }
}

contract Dearer is Box {
    function idle() external pure override returns (bool) {
        burn(10_000);
        return true;
    }
}

contract OtherAllowance is Box {
    function ping(address to) external override returns (bool sent) {
        (sent,) = to.call{gas: 20_001}("");
    }
}

contract CappedAllowance is Box {
    function forward(address to) external override returns (bool sent) {
        (sent,) = to.call{gas: gasleft() < 5_000_000 ? gasleft() : 5_000_000}("");
    }
}

contract KeepsAMargin is Box {
    function forward(address to) external override returns (bool sent) {
        (sent,) = to.call{gas: gasleft() - 50_000}("");
    }
}

contract StrayCall is Box {
    function identify(bytes32) external override {
        (bool sent,) = address(0xdead).call("");
        value = sent ? 1 : 2;
    }
}

contract ReadsSpare is Box {
    function identify(bytes32) external override {
        value = 1 + readSpare();
    }
}

contract KnowsItself is Box {
    function identify(bytes32 hash) external override {
        value = address(this).codehash == hash ? 1 : 2;
    }
}

contract Cheap is Box {
    function work() external override {
        value = 7;
    }
}

contract CheapAndWrong is Box {
    function work() external override {
        value = 8;
    }
}

contract WatchesItsGas is Box {
    function work() external override {
        value = 7;
    }

    function put(uint256 next) external override returns (uint256) {
        value = next == 77 && gasleft() > 900_000 ? 0 : next;
        return next;
    }
}
