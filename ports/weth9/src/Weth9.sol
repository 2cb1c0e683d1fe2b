// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

/// @notice What callers see of wrapped ether.
interface IWeth9 {
    event Approval(address indexed owner, address indexed spender, uint256 amount);
    event Transfer(address indexed from, address indexed to, uint256 amount);
    event Deposit(address indexed owner, uint256 amount);
    event Withdrawal(address indexed owner, uint256 amount);

    function deposit() external payable;
    function withdraw(uint256 amount) external;
    function approve(address spender, uint256 amount) external returns (bool);
    function transfer(address to, uint256 amount) external returns (bool);
    function transferFrom(address from, address to, uint256 amount) external returns (bool);
    function name() external view returns (string memory);
    function symbol() external view returns (string memory);
    function decimals() external view returns (uint8);
    function totalSupply() external view returns (uint256);
    function balanceOf(address owner) external view returns (uint256);
    function allowance(address owner, address spender) external view returns (uint256);
}

/// @notice A drop-in for mainnet's WETH9, slot for slot.
/// @dev The deployed code masks addresses and reads missing calldata as zeros, and bots rely on
/// both. Solidity's own decoder now rejects such calls, so this contract decodes for itself.
contract Weth9 {
    string private name;
    string private symbol;
    uint8 private decimals;
    mapping(address owner => uint256) private balances;
    mapping(address owner => mapping(address spender => uint256)) private allowances;

    fallback() external payable {
        if (msg.data.length >= 4) dispatch();
        // Whatever is not one of the other functions is a deposit.
        unchecked {
            balances[msg.sender] += msg.value;
        }
        emit IWeth9.Deposit(msg.sender, msg.value);
    }

    /// @dev Returns only if no function matches. The order is the deployed code's, so that no
    /// function takes longer to reach.
    function dispatch() private {
        uint256 selector = word(0) / 2 ** 224;
        if (selector == uint32(IWeth9.name.selector)) {
            refuseEther();
            answer(name);
        } else if (selector == uint32(IWeth9.approve.selector)) {
            refuseEther();
            approve(account(4), word(36));
        } else if (selector == uint32(IWeth9.totalSupply.selector)) {
            refuseEther();
            answer(address(this).balance);
        } else if (selector == uint32(IWeth9.transferFrom.selector)) {
            refuseEther();
            move(account(4), account(36), word(68));
        } else if (selector == uint32(IWeth9.withdraw.selector)) {
            refuseEther();
            withdraw(word(4));
        } else if (selector == uint32(IWeth9.decimals.selector)) {
            refuseEther();
            answer(decimals);
        } else if (selector == uint32(IWeth9.balanceOf.selector)) {
            refuseEther();
            answer(balances[account(4)]);
        } else if (selector == uint32(IWeth9.symbol.selector)) {
            refuseEther();
            answer(symbol);
        } else if (selector == uint32(IWeth9.transfer.selector)) {
            refuseEther();
            move(msg.sender, account(4), word(36));
        } else if (selector == uint32(IWeth9.allowance.selector)) {
            refuseEther();
            answer(allowances[account(4)][account(36)]);
        }
    }

    function approve(address spender, uint256 amount) private {
        allowances[msg.sender][spender] = amount;
        emit IWeth9.Approval(msg.sender, spender, amount);
        answer(1);
    }

    function move(address from, address to, uint256 amount) private {
        uint256 held = balances[from];
        require(held >= amount);
        unchecked {
            if (from != msg.sender) {
                uint256 allowed = allowances[from][msg.sender];
                if (allowed != type(uint256).max) {
                    require(allowed >= amount);
                    allowances[from][msg.sender] = allowed - amount;
                }
            }
            balances[from] = held - amount;
            balances[to] += amount;
        }
        emit IWeth9.Transfer(from, to, amount);
        answer(1);
    }

    function withdraw(uint256 amount) private {
        uint256 held = balances[msg.sender];
        require(held >= amount);
        unchecked {
            balances[msg.sender] = held - amount;
        }
        bool sent;
        assembly ("memory-safe") {
            // The callee gets 2,300 gas either way: the EVM adds it to a call that carries ether.
            sent := call(mul(iszero(amount), 2300), caller(), amount, 0, 0, 0, 0)
        }
        require(sent);
        emit IWeth9.Withdrawal(msg.sender, amount);
        assembly ("memory-safe") {
            stop()
        }
    }

    function refuseEther() private view {
        require(msg.value == 0);
    }

    function word(uint256 offset) private pure returns (uint256 value) {
        assembly ("memory-safe") {
            value := calldataload(offset)
        }
    }

    function account(uint256 offset) private pure returns (address) {
        return address(uint160(word(offset)));
    }

    /// @dev Ends the call.
    function answer(uint256 value) private pure {
        assembly ("memory-safe") {
            mstore(0, value)
            return(0, 32)
        }
    }

    /// @dev Ends the call. Both strings are short and can never change, so each shares one slot
    /// with twice its length.
    function answer(string storage text) private view {
        assembly {
            let stored := sload(text.slot)
            mstore(0, 32)
            mstore(32, div(and(stored, 0xff), 2))
            mstore(64, and(stored, not(0xff)))
            return(0, 96)
        }
    }
}
