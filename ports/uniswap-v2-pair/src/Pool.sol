// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

import {minus, plus, prorate, quotient, squareRoot, strictQuotient, times} from "./Arithmetic.sol";
import {Outgoing} from "./Calls.sol";
import {IEvents} from "./Events.sol";
import {Shares} from "./Shares.sol";

/// @dev Both reserves and the time that they were recorded, kept as one word so that one read serves a call.
type Reserves is uint256;

using {first, second, time} for Reserves global;

function first(Reserves packed) pure returns (uint256) {
    return uint112(Reserves.unwrap(packed));
}

function second(Reserves packed) pure returns (uint256) {
    return uint112(Reserves.unwrap(packed) >> 112);
}

function time(Reserves packed) pure returns (uint256) {
    return Reserves.unwrap(packed) >> 224;
}

/// @notice The constant-product market: slots 5 to 12.
/// @dev Checks come in the deployed order, which decides the reason when several would fail. No slot
/// is read sooner than the deployed code reads it, or a call that reverts would cost more.
abstract contract Pool is Shares {
    /// @dev The first deposit loses this many shares to address zero.
    uint256 internal constant FORFEIT = 1000;

    address internal factory;
    address internal token0;
    address internal token1;
    Reserves internal reserves;
    uint256 internal priceSum0;
    uint256 internal priceSum1;
    /// @dev The product of the reserves when the factory's fee was last taken, or zero if it was off.
    uint256 internal productAtFee;
    uint256 private idle;

    modifier exclusive() {
        require(idle == 1, "UniswapV2: LOCKED");
        idle = 0;
        _;
        idle = 1;
    }

    /// @dev The factory may do this again at any time, even in the middle of another call. So `swap`,
    /// `burn` and `skim` read the tokens once, before they pay anything.
    function initialize(address asset0, address asset1) internal {
        require(msg.sender == factory, "UniswapV2: FORBIDDEN");
        token0 = asset0;
        token1 = asset1;
    }

    function swap(uint256 out0, uint256 out1, address to, bytes calldata data) internal exclusive {
        require(out0 | out1 != 0, "UniswapV2: INSUFFICIENT_OUTPUT_AMOUNT");
        Reserves old = reserves;
        require(out0 < old.first() && out1 < old.second(), "UniswapV2: INSUFFICIENT_LIQUIDITY");
        (address asset0, address asset1) = (token0, token1);
        require(to != asset0 && to != asset1, "UniswapV2: INVALID_TO");

        if (out0 != 0) Outgoing.pay(asset0, to, out0);
        if (out1 != 0) Outgoing.pay(asset1, to, out1);
        if (data.length != 0) Outgoing.callBack(to, out0, out1, data);
        uint256 held0 = Outgoing.holding(asset0);
        uint256 held1 = Outgoing.holding(asset1);

        unchecked {
            uint256 in0 = excess(held0, old.first() - out0);
            uint256 in1 = excess(held1, old.second() - out1);
            require(in0 | in1 != 0, "UniswapV2: INSUFFICIENT_INPUT_AMOUNT");
            // In thousandths, less the fee of 0.3%. Only what a token reports can be large enough to overflow.
            uint256 product = times(times(held0, 1000) - 3 * in0, times(held1, 1000) - 3 * in1);
            require(product >= old.first() * old.second() * 1_000_000, "UniswapV2: K");
            record(old, held0, held1);
            emit IEvents.Swap(msg.sender, in0, in1, out0, out1, to);
        }
    }

    function mint(address to) internal exclusive returns (uint256 shares) {
        uint256 held0 = Outgoing.holding(token0);
        uint256 held1 = Outgoing.holding(token1);
        Reserves old = reserves;
        uint256 in0 = minus(held0, old.first());
        uint256 in1 = minus(held1, old.second());
        bool charging = takeFee(old);

        uint256 total = supply;
        if (total == 0) {
            shares = minus(squareRoot(times(in0, in1)), FORFEIT);
            issue(address(0), FORFEIT);
        } else {
            shares = prorate(total, in0, old.first());
            uint256 bySecond = prorate(total, in1, old.second());
            if (bySecond < shares) shares = bySecond;
        }
        require(shares != 0, "UniswapV2: INSUFFICIENT_LIQUIDITY_MINTED");
        issue(to, shares);

        record(old, held0, held1);
        if (charging) markFee(held0, held1);
        emit IEvents.Mint(msg.sender, in0, in1);
    }

    function burn(address to) internal exclusive returns (uint256 out0, uint256 out1) {
        (address asset0, address asset1) = (token0, token1);
        uint256 held0 = Outgoing.holding(asset0);
        uint256 held1 = Outgoing.holding(asset1);
        // Read before the fee is taken, since the fee may go to the pair itself.
        uint256 shares = balances[address(this)];
        Reserves old = reserves;
        bool charging = takeFee(old);

        uint256 total = supply;
        out0 = prorate(held0, shares, total);
        out1 = prorate(held1, shares, total);
        require(out0 != 0 && out1 != 0, "UniswapV2: INSUFFICIENT_LIQUIDITY_BURNED");
        retire(shares);
        Outgoing.pay(asset0, to, out0);
        Outgoing.pay(asset1, to, out1);

        held0 = Outgoing.holding(asset0);
        held1 = Outgoing.holding(asset1);
        record(old, held0, held1);
        if (charging) markFee(held0, held1);
        emit IEvents.Burn(msg.sender, out0, out1, to);
    }

    /// @dev Calls each token's `transfer` even when there is nothing to send.
    function skim(address to) internal exclusive {
        (address asset0, address asset1) = (token0, token1);
        Reserves old = reserves;
        Outgoing.pay(asset0, to, minus(Outgoing.holding(asset0), old.first()));
        Outgoing.pay(asset1, to, minus(Outgoing.holding(asset1), old.second()));
    }

    function sync() internal exclusive {
        uint256 held0 = Outgoing.holding(token0);
        uint256 held1 = Outgoing.holding(token1);
        record(reserves, held0, held1);
    }

    /// @dev Makes the holdings the reserves, and adds the old prices, weighted by how long they lasted,
    /// to the oracle's sums. Prices have 112 fractional bits. The clock and the sums wrap.
    function record(Reserves old, uint256 held0, uint256 held1) private {
        require(held0 | held1 <= type(uint112).max, "UniswapV2: OVERFLOW");
        unchecked {
            uint256 lasted = uint32(block.timestamp - old.time());
            if (lasted != 0 && old.first() != 0 && old.second() != 0) {
                priceSum0 += lasted * quotient(old.second() << 112, old.first());
                priceSum1 += lasted * quotient(old.first() << 112, old.second());
            }
        }
        reserves = Reserves.wrap(block.timestamp << 224 | held1 << 112 | held0);
        emit IEvents.Sync(uint112(held0), uint112(held1));
    }

    /// @dev If the factory names a recipient, issues it shares worth a sixth of the pool's growth
    /// since the last fee. The pool's size is the square root of the product of its reserves.
    function takeFee(Reserves old) private returns (bool charging) {
        address recipient = Outgoing.feeRecipient(factory);
        charging = recipient != address(0);
        uint256 marked = productAtFee;
        if (marked == 0) return charging;
        if (!charging) {
            productAtFee = 0;
            return false;
        }
        unchecked {
            uint256 size = squareRoot(old.first() * old.second());
            uint256 formerSize = squareRoot(marked);
            if (size > formerSize) {
                uint256 fee = strictQuotient(times(supply, size - formerSize), plus(times(size, 5), formerSize));
                if (fee != 0) issue(recipient, fee);
            }
        }
    }

    /// @dev Takes reserves that `record` has accepted, whose product cannot overflow.
    function markFee(uint256 reserve0, uint256 reserve1) private {
        unchecked {
            productAtFee = reserve0 * reserve1;
        }
    }

    function excess(uint256 held, uint256 expected) private pure returns (uint256) {
        unchecked {
            return held > expected ? held - expected : 0;
        }
    }
}
