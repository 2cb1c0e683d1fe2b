// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

/// @notice The part of an ERC-8004 identity registry that numbers agents and keeps their URIs.
contract Identity {
    uint256 private agents;
    mapping(uint256 agent => address) private owners;
    mapping(uint256 agent => string) public tokenURI;
    mapping(address owner => uint256) public balanceOf;

    event Transfer(address indexed from, address indexed to, uint256 indexed agent);
    event Registered(uint256 indexed agent, string uri, address indexed owner);

    function register(string calldata uri) external returns (uint256 agent) {
        agent = agents++;
        owners[agent] = msg.sender;
        tokenURI[agent] = uri;
        balanceOf[msg.sender] += 1;
        emit Transfer(address(0), msg.sender, agent);
        emit Registered(agent, uri, msg.sender);
    }

    function ownerOf(uint256 agent) external view returns (address) {
        require(agent < agents, "no such agent");
        return owners[agent];
    }
}

/// @notice The part of an ERC-8004 reputation registry that takes feedback and reads it back.
contract Reputation {
    struct Entry {
        int128 value;
        uint8 decimals;
        string tag1;
        string tag2;
    }

    Identity private immutable IDENTITY;
    mapping(uint256 agent => address[]) private clients;
    mapping(uint256 agent => mapping(address client => Entry[])) private entries;

    event NewFeedback(
        uint256 indexed agent,
        address indexed client,
        uint64 index,
        int128 value,
        uint8 decimals,
        string indexed indexedTag1,
        string tag1,
        string tag2,
        string endpoint,
        string uri,
        bytes32 digest
    );

    constructor(Identity identity) {
        IDENTITY = identity;
    }

    function giveFeedback(
        uint256 agent,
        int128 value,
        uint8 decimals,
        string memory tag1,
        string memory tag2,
        string memory endpoint,
        string memory uri,
        bytes32 digest
    ) public {
        uint64 index = _add(agent, Entry(value, decimals, tag1, tag2));
        emit NewFeedback(agent, msg.sender, index, value, decimals, tag1, tag1, tag2, endpoint, uri, digest);
    }

    function getClients(uint256 agent) public view returns (address[] memory) {
        return clients[agent];
    }

    function getLastIndex(uint256 agent, address client) public view returns (uint64) {
        return uint64(entries[agent][client].length);
    }

    /// @dev The last value says whether it was revoked, which nothing here can be.
    function readFeedback(uint256 agent, address client, uint64 index)
        public
        view
        returns (int128, uint8, string memory, string memory, bool)
    {
        Entry storage entry = entries[agent][client][index - 1];
        return (entry.value, entry.decimals, entry.tag1, entry.tag2, false);
    }

    function _add(uint256 agent, Entry memory entry) private returns (uint64 index) {
        require(IDENTITY.ownerOf(agent) != msg.sender, "own agent");
        entries[agent][msg.sender].push(entry);
        index = getLastIndex(agent, msg.sender);
        if (index == 1) clients[agent].push(msg.sender);
    }
}
