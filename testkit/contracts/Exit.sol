// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

struct Market {
    address lent;
    address collateral;
    address oracle;
    address rates;
    uint256 limit;
}

interface IMorpho {
    function withdraw(Market calldata market, uint256 assets, uint256 shares, address owner, address to) external;
    function position(bytes32 id, address owner) external view returns (uint256 supplyShares);
}

/// @notice Withdraws all that its caller has supplied to a Morpho market, which Morpho has no one call for.
contract Exit {
    function withdrawAll(IMorpho morpho, Market calldata market) external {
        uint256 shares = morpho.position(keccak256(abi.encode(market)), msg.sender);
        morpho.withdraw(market, 0, shares, msg.sender, msg.sender);
    }
}
