// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

import {Incoming} from "./Calls.sol";
import {IEvents} from "./Events.sol";
import {Pool, Reserves} from "./Pool.sol";

/// @notice What callers see of a Uniswap V2 pair.
interface IPair is IEvents {
    // The pool.
    function initialize(address first, address second) external;
    function mint(address to) external returns (uint256 shares);
    function burn(address to) external returns (uint256 out0, uint256 out1);
    function swap(uint256 out0, uint256 out1, address to, bytes calldata data) external;
    function skim(address to) external;
    function sync() external;
    function factory() external view returns (address);
    function token0() external view returns (address);
    function token1() external view returns (address);
    function getReserves() external view returns (uint112 reserve0, uint112 reserve1, uint32 time);
    function price0CumulativeLast() external view returns (uint256);
    function price1CumulativeLast() external view returns (uint256);
    function kLast() external view returns (uint256);
    function MINIMUM_LIQUIDITY() external view returns (uint256);

    // Its shares.
    function approve(address spender, uint256 amount) external returns (bool);
    function transfer(address to, uint256 amount) external returns (bool);
    function transferFrom(address from, address to, uint256 amount) external returns (bool);
    function permit(address owner, address spender, uint256 amount, uint256 deadline, uint8 v, bytes32 r, bytes32 s)
        external;
    function name() external view returns (string memory);
    function symbol() external view returns (string memory);
    function decimals() external view returns (uint8);
    function totalSupply() external view returns (uint256);
    function balanceOf(address owner) external view returns (uint256);
    function allowance(address owner, address spender) external view returns (uint256);
    function nonces(address owner) external view returns (uint256);
    function DOMAIN_SEPARATOR() external view returns (bytes32);
    function PERMIT_TYPEHASH() external view returns (bytes32);
}

/// @notice A drop-in for mainnet's Uniswap V2 pairs, slot for slot. It runs on a pair's existing
/// storage, so it has no constructor.
contract Pair is Pool {
    /// @dev A binary search, as in the deployed code: trying the selectors in turn, as Solidity
    /// would, makes the later functions dearer than they were.
    fallback() external {
        require(msg.data.length >= 4);
        uint256 selector = Incoming.selector();
        if (selector < uint32(IPair.mint.selector)) dispatchLow(selector);
        else dispatchHigh(selector);
        revert();
    }

    /// @dev Returns only if no function matches.
    function dispatchLow(uint256 selector) private {
        if (selector < uint32(IPair.transferFrom.selector)) {
            if (selector < uint32(IPair.approve.selector)) {
                if (selector == uint32(IPair.swap.selector)) {
                    Incoming.expect(4);
                    swap(Incoming.word(0), Incoming.word(1), Incoming.account(2), Incoming.slice(3));
                    Incoming.finish();
                } else if (selector == uint32(IPair.getReserves.selector)) {
                    Reserves current = reserves;
                    Incoming.answer(current.first(), current.second(), current.time());
                } else if (selector == uint32(IPair.name.selector)) {
                    Incoming.answerText("Uniswap V2", 10);
                }
            } else {
                if (selector == uint32(IPair.approve.selector)) {
                    Incoming.expect(2);
                    allow(msg.sender, Incoming.account(0), Incoming.word(1));
                    Incoming.answer(1);
                } else if (selector == uint32(IPair.token0.selector)) {
                    Incoming.answer(uint160(token0));
                } else if (selector == uint32(IPair.totalSupply.selector)) {
                    Incoming.answer(supply);
                }
            }
        } else {
            if (selector < uint32(IPair.DOMAIN_SEPARATOR.selector)) {
                if (selector == uint32(IPair.transferFrom.selector)) {
                    Incoming.expect(3);
                    moveAllowed(Incoming.account(0), Incoming.account(1), Incoming.word(2));
                    Incoming.answer(1);
                } else if (selector == uint32(IPair.PERMIT_TYPEHASH.selector)) {
                    Incoming.answer(uint256(PERMIT_TYPE));
                } else if (selector == uint32(IPair.decimals.selector)) {
                    Incoming.answer(18);
                }
            } else {
                if (selector == uint32(IPair.DOMAIN_SEPARATOR.selector)) {
                    Incoming.answer(uint256(domain));
                } else if (selector == uint32(IPair.initialize.selector)) {
                    Incoming.expect(2);
                    initialize(Incoming.account(0), Incoming.account(1));
                    Incoming.finish();
                } else if (selector == uint32(IPair.price0CumulativeLast.selector)) {
                    Incoming.answer(priceSum0);
                } else if (selector == uint32(IPair.price1CumulativeLast.selector)) {
                    Incoming.answer(priceSum1);
                }
            }
        }
    }

    /// @dev Returns only if no function matches.
    function dispatchHigh(uint256 selector) private {
        if (selector < uint32(IPair.MINIMUM_LIQUIDITY.selector)) {
            if (selector < uint32(IPair.nonces.selector)) {
                if (selector == uint32(IPair.mint.selector)) {
                    Incoming.expect(1);
                    Incoming.answer(mint(Incoming.account(0)));
                } else if (selector == uint32(IPair.balanceOf.selector)) {
                    Incoming.expect(1);
                    Incoming.answer(balances[Incoming.account(0)]);
                } else if (selector == uint32(IPair.kLast.selector)) {
                    Incoming.answer(productAtFee);
                }
            } else {
                if (selector == uint32(IPair.nonces.selector)) {
                    Incoming.expect(1);
                    Incoming.answer(permitsUsed[Incoming.account(0)]);
                } else if (selector == uint32(IPair.burn.selector)) {
                    Incoming.expect(1);
                    (uint256 out0, uint256 out1) = burn(Incoming.account(0));
                    Incoming.answer(out0, out1);
                } else if (selector == uint32(IPair.symbol.selector)) {
                    Incoming.answerText("UNI-V2", 6);
                } else if (selector == uint32(IPair.transfer.selector)) {
                    Incoming.expect(2);
                    move(msg.sender, Incoming.account(0), Incoming.word(1));
                    Incoming.answer(1);
                }
            }
        } else {
            if (selector < uint32(IPair.token1.selector)) {
                if (selector == uint32(IPair.MINIMUM_LIQUIDITY.selector)) {
                    Incoming.answer(FORFEIT);
                } else if (selector == uint32(IPair.skim.selector)) {
                    Incoming.expect(1);
                    skim(Incoming.account(0));
                    Incoming.finish();
                } else if (selector == uint32(IPair.factory.selector)) {
                    Incoming.answer(uint160(factory));
                }
            } else {
                if (selector == uint32(IPair.token1.selector)) {
                    Incoming.answer(uint160(token1));
                } else if (selector == uint32(IPair.permit.selector)) {
                    Incoming.expect(7);
                    permit(
                        Incoming.account(0),
                        Incoming.account(1),
                        Incoming.word(2),
                        Incoming.word(3),
                        uint8(Incoming.word(4)),
                        bytes32(Incoming.word(5)),
                        bytes32(Incoming.word(6))
                    );
                    Incoming.finish();
                } else if (selector == uint32(IPair.allowance.selector)) {
                    Incoming.expect(2);
                    Incoming.answer(allowances[Incoming.account(0)][Incoming.account(1)]);
                } else if (selector == uint32(IPair.sync.selector)) {
                    sync();
                    Incoming.finish();
                }
            }
        }
    }
}
