// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

interface ICoin {
    function balanceOf(address holder) external view returns (uint256);
    function transfer(address to, uint256 amount) external returns (bool);
}

interface IPatron {
    function onLoan(uint256 amount) external returns (bytes4);
    function price() external view returns (int256);
    function rate(uint256 market) external view returns (uint128);
}

/// A deployed contract whose storage nobody knows. Each contract that inherits it has one fault,
/// which shows only in certain surroundings.
contract Shop {
    struct Terms {
        address buyer;
        address seller;
        uint256 rate;
        uint256 cap;
    }

    ICoin internal coin;
    IPatron internal feed;
    address internal signer;
    uint256 internal stock;
    uint256 internal visits;
    uint256 internal paid;
    mapping(bytes32 id => uint256) internal deals;

    function restock() external {
        uint256 held = coin.balanceOf(address(this));
        require(held > stock);
        stock = held;
    }

    function sell(uint256 amount) external {
        require(amount != 0);
        stock -= amount;
        sent(coin.transfer(msg.sender, amount));
    }

    function lend(uint256 amount) external {
        require(amount > 1000);
        uint256 held = coin.balanceOf(address(this));
        require(IPatron(msg.sender).onLoan(amount) == IPatron.onLoan.selector);
        require(coin.balanceOf(address(this)) >= held + owed(amount));
    }

    function value() external view returns (uint256) {
        return checked(feed.price());
    }

    function open(Terms calldata terms) external {
        deals[keccak256(abi.encode(terms))] = 1;
    }

    function close(Terms calldata terms, uint256 amount) external {
        bytes32 id = keccak256(abi.encode(terms));
        require(deals[id] == 1 && terms.rate > 1 && terms.cap > terms.rate);
        deals[id] = closed(amount);
    }

    function redeem(uint256 amount, uint8 v, bytes32 r, bytes32 s) external {
        address found = ecrecover(digest(amount), v, r, s);
        require(found != address(0) && found == signer);
        visits = 1;
    }

    function visit() external {
        visits = counted(visits + 1);
    }

    function tip() external payable {
        paid += msg.value;
    }

    function tips() external virtual returns (uint256) {
        return paid;
    }

    function fees() external view virtual returns (uint256) {
        return tx.gasprice - block.basefee;
    }

    function luck() external view virtual returns (bytes32) {
        return keccak256(abi.encode(block.prevrandao, block.coinbase, blockhash(block.number - 1)));
    }

    function size(uint256[] calldata items, string calldata text) external pure returns (uint256) {
        return measured(items.length, bytes(text).length);
    }

    function own() external view virtual returns (bool) {
        return msg.sender == address(this);
    }

    function sent(bool isSent) internal pure virtual {
        require(isSent);
    }

    function owed(uint256 amount) internal pure virtual returns (uint256) {
        return amount;
    }

    function checked(int256 price) internal pure virtual returns (uint256) {
        require(price > 0);
        return uint256(price);
    }

    function closed(uint256) internal pure virtual returns (uint256) {
        return 2;
    }

    function digest(uint256 amount) internal pure virtual returns (bytes32) {
        return keccak256(abi.encode(amount));
    }

    function counted(uint256 count) internal pure virtual returns (uint256) {
        return count;
    }

    function measured(uint256 items, uint256 letters) internal pure virtual returns (uint256) {
        return items + letters;
    }
}

contract IgnoresFalse is Shop {
    function sent(bool isSent) internal pure override {
        require(isSent || !isSent);
    }
}

contract TakesHalf is Shop {
    function owed(uint256 amount) internal pure override returns (uint256) {
        return amount / 2;
    }
}

contract TakesNegativePrices is Shop {
    function checked(int256 price) internal pure override returns (uint256) {
        require(price != 0);
        return uint256(price);
    }
}

contract ClosesOtherwise is Shop {
    function closed(uint256 amount) internal pure override returns (uint256) {
        return amount == 777 ? 3 : 2;
    }
}

contract SignsOtherwise is Shop {
    function digest(uint256 amount) internal pure override returns (bytes32) {
        return keccak256(abi.encode(amount, 0));
    }
}

contract CountsInAByte is Shop {
    function counted(uint256 count) internal pure override returns (uint256) {
        return uint8(count);
    }
}

contract TrustsItsBalance is Shop {
    function tips() external view override returns (uint256) {
        return address(this).balance > paid && paid == 0 && stock == 0 ? 1 : paid;
    }
}

contract WritesInAView is Shop {
    bool private transient isBusy;

    function tips() external override returns (uint256) {
        isBusy = false;
        return paid;
    }
}

contract ForgetsTheBaseFee is Shop {
    function fees() external view override returns (uint256) {
        return tx.gasprice;
    }
}

contract LooksFurtherBack is Shop {
    function luck() external view override returns (bytes32) {
        return keccak256(abi.encode(block.prevrandao, block.coinbase, blockhash(block.number - 2)));
    }
}

contract MeasuresInAByte is Shop {
    function measured(uint256 items, uint256 letters) internal pure override returns (uint256) {
        return items + uint8(letters);
    }
}

contract StopsAtThirtyTwo is Shop {
    function measured(uint256 items, uint256 letters) internal pure override returns (uint256) {
        return (items & 31) + letters;
    }
}

contract DisownsItself is Shop {
    function own() external pure override returns (bool) {
        return false;
    }
}

/// A deployed contract that holds one answer against another.
contract Trader {
    IPatron internal feed;

    function trade() external {
        uint256 before = feed.rate(1);
        IPatron(msg.sender).onLoan(0);
        require(feed.rate(1) >= before || !minds(0));
    }

    function spread() external view {
        require(feed.rate(1) <= 2 * uint256(feed.rate(2)) || !minds(1));
    }

    function approved(address wallet) external view returns (bool) {
        (bool ok, bytes memory data) = wallet.staticcall(hex"1626ba7e");
        return (ok || !minds(2)) && data.length == 32 && bytes4(data) == 0x1626ba7e;
    }

    function relay(uint32 needed) external view virtual {
        require(gasleft() >= needed);
    }

    function minds(uint256) internal pure virtual returns (bool) {
        return true;
    }
}

contract AllowsSlippage is Trader {
    function minds(uint256 check) internal pure override returns (bool) {
        return check != 0;
    }
}

contract AllowsAnySpread is Trader {
    function minds(uint256 check) internal pure override returns (bool) {
        return check != 1;
    }
}

contract TakesRevertData is Trader {
    function minds(uint256 check) internal pure override returns (bool) {
        return check != 2;
    }
}

/// It is right, and reaches its check of gas with less left.
contract DearerTrader is Trader {
    function relay(uint32 needed) external view override {
        require(address(this).code.length > 0);
        require(gasleft() >= needed);
    }
}

/// A callee that is recorded, and that always gives the same price.
contract FixedFeed {
    function price() external pure returns (int256) {
        return 5;
    }
}

contract Valuer {
    IPatron internal feed;
    uint256 internal last;

    constructor(IPatron source) {
        feed = source;
    }

    function update() external virtual {
        int256 price = feed.price();
        require(price > 0);
        last += uint256(price);
    }
}

contract TrustingValuer is Valuer(IPatron(address(0))) {
    function update() external override {
        last += uint256(feed.price());
    }
}

/// One of its views takes nearly all the gas of a transaction.
contract Slow {
    function count() external pure returns (uint256 sum) {
        for (uint256 turn = 0; turn < 100_000; ++turn) {
            unchecked {
                sum += turn;
            }
        }
    }

    function one() external pure returns (uint256) {
        return 1;
    }
}
