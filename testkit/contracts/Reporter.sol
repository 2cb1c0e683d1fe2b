// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

interface IAggregator {
    function submit(uint256 round, int256 answer) external;
    function latestRound() external view returns (uint256);
}

/// @notice An oracle of a Chainlink aggregator, which submits any answer it is given to the next round.
contract Reporter {
    IAggregator private immutable AGGREGATOR;

    constructor(IAggregator aggregator) {
        AGGREGATOR = aggregator;
    }

    function report(int256 answer) external {
        AGGREGATOR.submit(AGGREGATOR.latestRound() + 1, answer);
    }
}
