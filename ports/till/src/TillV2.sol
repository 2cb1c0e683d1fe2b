// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

interface IShares {
    function transfer(address to, uint256 shares) external returns (bool);
    function transferFrom(address from, address to, uint256 shares) external returns (bool);
}

/// @notice The till's next implementation: the fee moves to storage and is announced, and payments
/// are counted.
contract TillV2 {
    IShares private immutable VAULT;

    uint256 public fees;
    mapping(address seller => uint256) public owed;
    uint256 public feeRate;
    mapping(address buyer => uint256) public payments;

    event Paid(address indexed buyer, address indexed seller, uint256 shares);
    event FeeKept(uint256 shares);

    error AlreadyMigrated();
    error NothingOwed();

    constructor(IShares vault) {
        VAULT = vault;
    }

    /// @notice To be called in the transaction that upgrades the proxy.
    /// @param rate The fee in hundredths of a percent.
    function migrate(uint256 rate) external {
        require(feeRate == 0, AlreadyMigrated());
        feeRate = rate;
    }

    function pay(address seller, uint256 shares) external {
        require(VAULT.transferFrom(msg.sender, address(this), shares));
        uint256 fee = shares * feeRate / 10_000;
        fees += fee;
        owed[seller] += shares - fee;
        payments[msg.sender] += 1;
        emit FeeKept(fee);
        emit Paid(msg.sender, seller, shares);
    }

    function collect() external returns (uint256 shares) {
        shares = owed[msg.sender];
        require(shares > 0, NothingOwed());
        owed[msg.sender] = 0;
        require(VAULT.transfer(msg.sender, shares));
    }
}
