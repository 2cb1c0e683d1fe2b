// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

import {Token} from "./Token.sol";

interface IMarket {
    function token0() external view returns (Token);
    function token1() external view returns (Token);
}

interface IPair is IMarket {
    function swap(uint256 out0, uint256 out1, address to, bytes calldata data) external;
    function getReserves() external view returns (uint256, uint256);
}

interface IPool is IMarket {
    function swap(address to, bool zeroForOne, int256 amount, uint160 limit, bytes calldata data)
        external
        returns (int256, int256);
    function mint(address owner, int24 lower, int24 upper, uint128 liquidity, bytes calldata data) external;
    function burn(int24 lower, int24 upper, uint128 liquidity) external;
    function collect(address to, int24 lower, int24 upper, uint128 most0, uint128 most1) external;
}

/// @notice Holds one account's V3 positions, since a pool tells positions apart by their caller.
contract Holder {
    address private immutable OWNER;

    constructor(address owner) {
        OWNER = owner;
    }

    function collect(IPool pool, int24 lower, int24 upper) external {
        pool.burn(lower, upper, 0);
        pool.collect(OWNER, lower, upper, type(uint128).max, type(uint128).max);
    }
}

/// @notice Trades with Uniswap V2 pairs and V3 pools. It trusts whoever calls back, so is for tests only.
contract Router {
    /// @dev Just inside the square roots of the prices that a pool allows.
    uint160 private constant LOWEST = 1 << 33;
    uint160 private constant HIGHEST = 1 << 159;

    mapping(address owner => Holder) public holders;

    function swapV2(IPair pair, bool zeroForOne, uint256 amount, uint256 least) external returns (uint256 out) {
        (uint256 reserveIn, uint256 reserveOut) = pair.getReserves();
        if (!zeroForOne) (reserveIn, reserveOut) = (reserveOut, reserveIn);
        uint256 afterFee = amount * 997 / 1000;
        out = reserveOut * afterFee / (reserveIn + afterFee);
        require(out >= least, "price moved");
        (zeroForOne ? pair.token0() : pair.token1()).transferFrom(msg.sender, address(pair), amount);
        pair.swap(zeroForOne ? 0 : out, zeroForOne ? out : 0, msg.sender, "");
    }

    function swapV3(IPool pool, bool zeroForOne, uint256 amount, uint256 least) external returns (uint256 out) {
        (int256 owed0, int256 owed1) =
            pool.swap(msg.sender, zeroForOne, int256(amount), zeroForOne ? LOWEST : HIGHEST, abi.encode(msg.sender));
        out = uint256(-(zeroForOne ? owed1 : owed0));
        require(out >= least, "price moved");
    }

    function mintV3(IPool pool, int24 lower, int24 upper, uint128 liquidity) external {
        pool.mint(address(open(msg.sender)), lower, upper, liquidity, abi.encode(msg.sender));
    }

    function collectV3(IPool pool, int24 lower, int24 upper) external {
        holders[msg.sender].collect(pool, lower, upper);
    }

    function uniswapV3SwapCallback(int256 owed0, int256 owed1, bytes calldata data) external {
        _pay(owed0, owed1, data);
    }

    function uniswapV3MintCallback(uint256 owed0, uint256 owed1, bytes calldata data) external {
        _pay(int256(owed0), int256(owed1), data);
    }

    function open(address owner) public returns (Holder) {
        if (address(holders[owner]) == address(0)) holders[owner] = new Holder{salt: 0}(owner);
        return holders[owner];
    }

    function _pay(int256 owed0, int256 owed1, bytes calldata data) private {
        address payer = abi.decode(data, (address));
        if (owed0 > 0) IPool(msg.sender).token0().transferFrom(payer, msg.sender, uint256(owed0));
        if (owed1 > 0) IPool(msg.sender).token1().transferFrom(payer, msg.sender, uint256(owed1));
    }
}

/// @notice Splits a swap evenly between a V2 pair and a V3 pool, which its calldata does not name.
contract Aggregator {
    Router private immutable ROUTER;
    IPair private immutable PAIR;
    IPool private immutable POOL;

    constructor(Router router, IPair pair, IPool pool) {
        (ROUTER, PAIR, POOL) = (router, pair, pool);
        pair.token0().approve(address(router), type(uint256).max);
        pair.token1().approve(address(router), type(uint256).max);
    }

    function swap(bool zeroForOne, uint256 amount, uint256 least) external returns (uint256 out) {
        (Token sold, Token bought) = (PAIR.token0(), PAIR.token1());
        if (!zeroForOne) (sold, bought) = (bought, sold);
        sold.transferFrom(msg.sender, address(this), amount);
        out = ROUTER.swapV2(PAIR, zeroForOne, amount / 2, 0) + ROUTER.swapV3(POOL, zeroForOne, amount - amount / 2, 0);
        require(out >= least, "price moved");
        bought.transfer(msg.sender, out);
    }
}
