// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

import {minus, plus} from "./Arithmetic.sol";
import {IEvents} from "./Events.sol";

/// @notice The token that records who owns the pool: slots 0 to 4.
abstract contract Shares {
    bytes32 internal constant PERMIT_TYPE =
        keccak256("Permit(address owner,address spender,uint256 value,uint256 nonce,uint256 deadline)");

    uint256 internal supply;
    mapping(address owner => uint256) internal balances;
    mapping(address owner => mapping(address spender => uint256)) internal allowances;
    /// @dev Set when the pair was created, so it does not follow a change of chain id.
    bytes32 internal domain;
    mapping(address owner => uint256) internal permitsUsed;

    function allow(address owner, address spender, uint256 amount) internal {
        allowances[owner][spender] = amount;
        emit IEvents.Approval(owner, spender, amount);
    }

    /// @dev Either of a signature's two forms is good: `s` may be high.
    function permit(address owner, address spender, uint256 amount, uint256 deadline, uint8 v, bytes32 r, bytes32 s)
        internal
    {
        require(block.timestamp <= deadline, "UniswapV2: EXPIRED");
        uint256 nonce;
        unchecked {
            nonce = permitsUsed[owner]++;
        }
        bytes32 terms = keccak256(abi.encode(PERMIT_TYPE, owner, spender, amount, nonce, deadline));
        address signer = ecrecover(keccak256(abi.encodePacked(hex"1901", domain, terms)), v, r, s);
        require(signer == owner && signer != address(0), "UniswapV2: INVALID_SIGNATURE");
        allow(owner, spender, amount);
    }

    /// @dev Even an owner needs an allowance here. The largest one is never spent.
    function moveAllowed(address from, address to, uint256 amount) internal {
        mapping(address => uint256) storage granted = allowances[from];
        uint256 allowed = granted[msg.sender];
        if (allowed != type(uint256).max) granted[msg.sender] = minus(allowed, amount);
        move(from, to, amount);
    }

    function move(address from, address to, uint256 amount) internal {
        balances[from] = minus(balances[from], amount);
        credit(from, to, amount);
    }

    function issue(address to, uint256 amount) internal {
        supply = plus(supply, amount);
        credit(address(0), to, amount);
    }

    /// @dev Destroys shares that the pair is known to hold.
    function retire(uint256 amount) internal {
        unchecked {
            balances[address(this)] -= amount;
        }
        supply = minus(supply, amount);
        emit IEvents.Transfer(address(this), address(0), amount);
    }

    function credit(address from, address to, uint256 amount) private {
        balances[to] = plus(balances[to], amount);
        emit IEvents.Transfer(from, to, amount);
    }
}
