// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

import {account, answer, ask, minus, plus, times, word} from "./OldSolidity.sol";

/// @notice What callers see of USDT. Unlike in ERC-20, transfers and `approve` return nothing.
interface IUsdt {
    event Approval(address indexed holder, address indexed spender, uint256 amount);
    event Transfer(address indexed from, address indexed to, uint256 amount);
    event Issue(uint256 amount);
    event Redeem(uint256 amount);
    event Params(uint256 feeRate, uint256 feeCap);
    event Pause();
    event Unpause();
    event AddedBlackList(address holder);
    event RemovedBlackList(address holder);
    event DestroyedBlackFunds(address holder, uint256 amount);
    event Deprecate(address successor);

    // These go to the successor once there is one, so even the reads are not `view`.
    function approve(address spender, uint256 amount) external;
    function transfer(address to, uint256 amount) external;
    function transferFrom(address from, address to, uint256 amount) external;
    function totalSupply() external returns (uint256);
    function balanceOf(address holder) external returns (uint256);
    function allowance(address holder, address spender) external returns (uint256);

    // These always answer from this contract.
    function name() external view returns (string memory);
    function symbol() external view returns (string memory);
    function decimals() external view returns (uint256);
    function _totalSupply() external view returns (uint256);
    function balances(address holder) external view returns (uint256);
    function allowed(address holder, address spender) external view returns (uint256);
    function MAX_UINT() external view returns (uint256);
    function basisPointsRate() external view returns (uint256);
    function maximumFee() external view returns (uint256);
    function owner() external view returns (address);
    function getOwner() external view returns (address);
    function paused() external view returns (bool);
    function isBlackListed(address holder) external view returns (bool);
    function getBlackListStatus(address holder) external view returns (bool);
    function deprecated() external view returns (bool);
    function upgradedAddress() external view returns (address);

    // Only the owner may call these.
    function issue(uint256 amount) external;
    function redeem(uint256 amount) external;
    function setParams(uint256 feeRate, uint256 feeCapInTokens) external;
    function pause() external;
    function unpause() external;
    function addBlackList(address holder) external;
    function removeBlackList(address holder) external;
    function destroyBlackFunds(address holder) external;
    function deprecate(address successor) external;
    function transferOwnership(address heir) external;
}

/// @notice What USDT asks of the contract that succeeds it. `sender` is whoever called USDT.
interface ISuccessor {
    function approveByLegacy(address sender, address spender, uint256 amount) external;
    function transferByLegacy(address sender, address to, uint256 amount) external;
    function transferFromByLegacy(address sender, address from, address to, uint256 amount) external;
    function totalSupply() external returns (uint256);
    function balanceOf(address holder) external returns (uint256);
    function allowance(address holder, address spender) external returns (uint256);
}

/// @notice A drop-in for mainnet's USDT, slot for slot.
/// @dev The deployed code masks addresses and, in most functions, reads missing calldata as zeros.
/// Solidity's own decoder now rejects such calls, so this contract decodes for itself.
contract Usdt {
    uint256 private constant BASIS_POINTS = 10_000;
    uint256 private constant UNLIMITED = type(uint256).max;

    address private owner;
    bool private paused;
    uint256 private supply;
    mapping(address holder => uint256) private balances;
    uint256 private feeRate;
    uint256 private feeCap;
    mapping(address holder => mapping(address spender => uint256)) private allowances;
    mapping(address holder => bool) private frozen;
    string private name;
    string private symbol;
    uint256 private decimals;
    address private successor;
    bool private retired;

    modifier byOwner() {
        require(msg.sender == owner);
        _;
    }

    /// @dev Payable only so that the length is checked first: the other order makes the shortest calls
    /// dearer than they are on chain.
    fallback() external payable {
        require(msg.data.length >= 4);
        require(msg.value == 0);
        // The deployed code tries selectors in ascending order. Trying only half of them reaches
        // `transfer` and `balanceOf` far sooner.
        uint256 selector = word(0) / 2 ** 224;
        if (selector < uint32(IUsdt.balanceOf.selector)) dispatchLow(selector);
        else dispatchHigh(selector);
    }

    /// @dev `name` has gas to spare, so it waits out of order to pay for the others' extra comparison.
    function dispatchLow(uint256 selector) private {
        if (selector == uint32(IUsdt.deprecate.selector)) retire(account(4));
        else if (selector == uint32(IUsdt.approve.selector)) approve(account(4), word(36));
        else if (selector == uint32(IUsdt.deprecated.selector)) answer(retired);
        else if (selector == uint32(IUsdt.addBlackList.selector)) freeze(account(4));
        else if (selector == uint32(IUsdt.totalSupply.selector)) answer(totalSupply());
        else if (selector == uint32(IUsdt.transferFrom.selector)) transferFrom(account(4), account(36), word(68));
        else if (selector == uint32(IUsdt.upgradedAddress.selector)) answer(successor);
        else if (selector == uint32(IUsdt.balances.selector)) answer(balances[account(4)]);
        else if (selector == uint32(IUsdt.decimals.selector)) answer(decimals);
        else if (selector == uint32(IUsdt.maximumFee.selector)) answer(feeCap);
        else if (selector == uint32(IUsdt._totalSupply.selector)) answer(supply);
        else if (selector == uint32(IUsdt.unpause.selector)) unpause();
        else if (selector == uint32(IUsdt.name.selector)) answer(name);
        else if (selector == uint32(IUsdt.getBlackListStatus.selector)) answer(frozen[account(4)]);
        else if (selector == uint32(IUsdt.allowed.selector)) answer(allowances[account(4)][account(36)]);
        else if (selector == uint32(IUsdt.paused.selector)) answer(paused);
        else revert();
    }

    function dispatchHigh(uint256 selector) private {
        if (selector == uint32(IUsdt.balanceOf.selector)) answer(balanceOf(account(4)));
        else if (selector == uint32(IUsdt.pause.selector)) pause();
        else if (selector == uint32(IUsdt.getOwner.selector)) answer(owner);
        else if (selector == uint32(IUsdt.owner.selector)) answer(owner);
        else if (selector == uint32(IUsdt.symbol.selector)) answer(symbol);
        else if (selector == uint32(IUsdt.transfer.selector)) transfer(account(4), word(36));
        else if (selector == uint32(IUsdt.setParams.selector)) setFee(word(4), word(36));
        else if (selector == uint32(IUsdt.issue.selector)) mint(word(4));
        else if (selector == uint32(IUsdt.redeem.selector)) burn(word(4));
        else if (selector == uint32(IUsdt.allowance.selector)) answer(allowance(account(4), account(36)));
        else if (selector == uint32(IUsdt.basisPointsRate.selector)) answer(feeRate);
        else if (selector == uint32(IUsdt.isBlackListed.selector)) answer(frozen[account(4)]);
        else if (selector == uint32(IUsdt.removeBlackList.selector)) thaw(account(4));
        else if (selector == uint32(IUsdt.MAX_UINT.selector)) answer(UNLIMITED);
        else if (selector == uint32(IUsdt.transferOwnership.selector)) handOver(account(4));
        else if (selector == uint32(IUsdt.destroyBlackFunds.selector)) wipe(account(4));
        else revert();
    }

    function totalSupply() private returns (uint256) {
        if (retired) return ask(successor, abi.encodeCall(ISuccessor.totalSupply, ()));
        return supply;
    }

    function balanceOf(address holder) private returns (uint256) {
        if (retired) return ask(successor, abi.encodeCall(ISuccessor.balanceOf, (holder)));
        return balances[holder];
    }

    function allowance(address holder, address spender) private returns (uint256) {
        if (retired) return ask(successor, abi.encodeCall(ISuccessor.allowance, (holder, spender)));
        return allowances[holder][spender];
    }

    /// @dev Works while paused and for frozen holders. Unlike the transfers, it refuses short calldata
    /// even when there is a successor.
    function approve(address spender, uint256 amount) private {
        require(msg.data.length >= 68);
        if (retired) {
            ask(successor, abi.encodeCall(ISuccessor.approveByLegacy, (msg.sender, spender, amount)));
            return;
        }
        mapping(address => uint256) storage granted = allowances[msg.sender];
        // An allowance has to go to zero before it can change.
        require(amount == 0 || granted[spender] == 0);
        granted[spender] = amount;
        emit IUsdt.Approval(msg.sender, spender, amount);
    }

    function transfer(address to, uint256 amount) private {
        requireFreeToSend(msg.sender);
        if (retired) {
            ask(successor, abi.encodeCall(ISuccessor.transferByLegacy, (msg.sender, to, amount)));
            return;
        }
        require(msg.data.length >= 68);
        move(msg.sender, to, amount);
    }

    function transferFrom(address from, address to, uint256 amount) private {
        requireFreeToSend(from);
        if (retired) {
            ask(successor, abi.encodeCall(ISuccessor.transferFromByLegacy, (msg.sender, from, to, amount)));
            return;
        }
        require(msg.data.length >= 100);
        // Holders need an allowance even for their own tokens.
        uint256 allowed = allowances[from][msg.sender];
        if (allowed != UNLIMITED) allowances[from][msg.sender] = minus(allowed, amount);
        move(from, to, amount);
    }

    /// @dev A frozen account can still receive tokens, and spend those of others.
    function requireFreeToSend(address from) private view {
        require(!paused);
        require(!frozen[from]);
    }

    /// @dev The fee comes out of what the recipient gets, and goes to the owner.
    function move(address from, address to, uint256 amount) private {
        uint256 fee = times(feeRate, amount) / BASIS_POINTS;
        // Read even when there is no fee, or a later call in the transaction would find the slot cold.
        uint256 cap = feeCap;
        if (fee > cap) fee = cap;
        uint256 received = minus(amount, fee);
        balances[from] = minus(balances[from], amount);
        balances[to] = plus(balances[to], received);
        if (fee != 0) {
            address collector = owner;
            balances[collector] = plus(balances[collector], fee);
            emit IUsdt.Transfer(from, collector, fee);
        }
        emit IUsdt.Transfer(from, to, received);
    }

    function mint(uint256 amount) private byOwner {
        unchecked {
            // Both totals must grow, which refuses zero as well as an overflow.
            uint256 total = supply;
            require(total + amount > total);
            uint256 held = balances[msg.sender];
            require(held + amount > held);
            balances[msg.sender] = held + amount;
            supply = total + amount;
        }
        emit IUsdt.Issue(amount);
    }

    function burn(uint256 amount) private byOwner {
        uint256 total = supply;
        require(total >= amount);
        uint256 held = balances[msg.sender];
        require(held >= amount);
        unchecked {
            supply = total - amount;
            balances[msg.sender] = held - amount;
        }
        emit IUsdt.Redeem(amount);
    }

    function setFee(uint256 rate, uint256 capInTokens) private byOwner {
        require(rate < 20);
        require(capInTokens < 50);
        uint256 cap;
        unchecked {
            cap = times(capInTokens, 10 ** decimals);
        }
        feeRate = rate;
        feeCap = cap;
        emit IUsdt.Params(rate, cap);
    }

    function pause() private byOwner {
        require(!paused);
        paused = true;
        emit IUsdt.Pause();
    }

    function unpause() private byOwner {
        require(paused);
        paused = false;
        emit IUsdt.Unpause();
    }

    function freeze(address holder) private byOwner {
        frozen[holder] = true;
        emit IUsdt.AddedBlackList(holder);
    }

    function thaw(address holder) private byOwner {
        frozen[holder] = false;
        emit IUsdt.RemovedBlackList(holder);
    }

    function wipe(address holder) private byOwner {
        require(frozen[holder]);
        // A successor names the amount, yet it is this contract's supply that falls, and may wrap.
        uint256 amount = balanceOf(holder);
        balances[holder] = 0;
        unchecked {
            supply -= amount;
        }
        emit IUsdt.DestroyedBlackFunds(holder, amount);
    }

    /// @dev Cannot be undone, though the successor can be replaced.
    function retire(address next) private byOwner {
        successor = next;
        retired = true;
        emit IUsdt.Deprecate(next);
    }

    /// @dev The zero address is ignored, not refused.
    function handOver(address heir) private byOwner {
        if (heir != address(0)) owner = heir;
    }
}
