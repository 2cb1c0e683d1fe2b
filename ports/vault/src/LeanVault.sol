// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

/// @notice The worked example's vault for less gas: each slot is read once, and sums that cannot
/// overflow are not checked.
/// @dev No holder has more than the supply, and the assets are ether that the vault has.
contract LeanVault {
    address public owner;
    bool public paused;
    uint256 public totalSupply;
    uint256 public totalAssets;
    mapping(address holder => uint256) public balanceOf;
    mapping(address holder => mapping(address spender => uint256)) public allowance;

    event Deposit(address indexed holder, uint256 assets, uint256 shares);
    event Withdrawal(address indexed holder, uint256 assets, uint256 shares);
    event Transfer(address indexed from, address indexed to, uint256 shares);
    event Approval(address indexed holder, address indexed spender, uint256 shares);
    event Gift(address indexed giver, uint256 assets);
    event Paused(bool paused);

    receive() external payable {
        require(totalSupply > 0, "no holders");
        totalAssets += msg.value;
        emit Gift(msg.sender, msg.value);
    }

    function setPaused(bool pause) external {
        require(msg.sender == owner, "not the owner");
        paused = pause;
        emit Paused(pause);
    }

    function deposit() external payable returns (uint256 shares) {
        require(!paused, "paused");
        (uint256 supply, uint256 held) = (totalSupply, totalAssets);
        shares = supply == 0 ? msg.value : msg.value * supply / held;
        require(shares > 0, "too little");
        totalSupply = supply + shares;
        unchecked {
            totalAssets = held + msg.value;
            balanceOf[msg.sender] += shares;
        }
        emit Deposit(msg.sender, msg.value, shares);
    }

    function withdraw(uint256 shares) external returns (uint256 assets) {
        uint256 owned = balanceOf[msg.sender];
        require(owned >= shares, "too few shares");
        (uint256 supply, uint256 held) = (totalSupply, totalAssets);
        assets = supply == 0 ? shares : shares * held / supply;
        unchecked {
            balanceOf[msg.sender] = owned - shares;
        }
        totalSupply = supply - shares;
        totalAssets = held - assets;
        emit Withdrawal(msg.sender, assets, shares);
        (bool sent,) = msg.sender.call{value: assets}("");
        require(sent, "ether refused");
    }

    function approve(address spender, uint256 shares) external returns (bool) {
        allowance[msg.sender][spender] = shares;
        emit Approval(msg.sender, spender, shares);
        return true;
    }

    function transfer(address to, uint256 shares) external returns (bool) {
        return move(msg.sender, to, shares);
    }

    function transferFrom(address from, address to, uint256 shares) external returns (bool) {
        uint256 allowed = allowance[from][msg.sender];
        if (allowed != type(uint256).max) {
            require(allowed >= shares, "not allowed");
            unchecked {
                allowance[from][msg.sender] = allowed - shares;
            }
        }
        return move(from, to, shares);
    }

    function toShares(uint256 assets) external view returns (uint256) {
        uint256 supply = totalSupply;
        return supply == 0 ? assets : assets * supply / totalAssets;
    }

    function toAssets(uint256 shares) external view returns (uint256) {
        uint256 supply = totalSupply;
        return supply == 0 ? shares : shares * totalAssets / supply;
    }

    function move(address from, address to, uint256 shares) private returns (bool) {
        uint256 owned = balanceOf[from];
        require(owned >= shares, "too few shares");
        unchecked {
            balanceOf[from] = owned - shares;
            balanceOf[to] += shares;
        }
        emit Transfer(from, to, shares);
        return true;
    }
}
