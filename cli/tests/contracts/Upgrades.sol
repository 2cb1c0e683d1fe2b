// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.30;

/// All that real traffic calls. The contracts below have more, which only fuzzing can reach.
contract Pinged {
    uint256 private pings;

    function ping() external {
        pings++;
    }
}

contract Airdrop is Pinged {
    mapping(address holder => uint256) private paid;

    function claim(bytes32 secret) external {
        require(keccak256(abi.encode(secret)) == bytes32(uint256(0x5ec2e7)));
        paid[msg.sender] += 1;
    }
}

contract Backdoor is Pinged {
    address private owner;

    fallback() external {
        require(keccak256(msg.data) == bytes32(uint256(0x5ec2e7)));
        owner = msg.sender;
    }
}

/// Its functions succeed only on empty storage, only without a proxy, and only for itself.
contract Upgradeable is Pinged {
    address private immutable SELF = address(this);
    address private owner;
    address private heir;

    function initialize() external {
        require(owner == address(0));
        owner = first();
    }

    function identify() external view returns (uint256) {
        require(address(this) == SELF);
        return version();
    }

    function hand(address next) external {
        require(msg.sender == address(this));
        heir = next;
    }

    function first() internal view virtual returns (address) {
        return msg.sender;
    }

    function version() internal pure virtual returns (uint256) {
        return 1;
    }
}

contract WrongFirstOwner is Upgradeable {
    function first() internal pure override returns (address) {
        return address(0xbad);
    }
}

contract WrongIdentity is Upgradeable {
    function version() internal pure override returns (uint256) {
        return 2;
    }
}

/// Refuses the function that its implementation has switched off, or all of them, and may be pointed elsewhere.
contract Forwarder {
    uint256 private constant TARGET = 0x7a29e7;
    uint256 private constant STOPPED = 0x570b;

    constructor(address target) {
        assembly {
            sstore(TARGET, target)
        }
    }

    function point(address target) external {
        assembly {
            sstore(TARGET, target)
        }
    }

    fallback(bytes calldata input) external returns (bytes memory) {
        address target;
        bytes4 stopped;
        assembly {
            stopped := sload(STOPPED)
            target := sload(TARGET)
        }
        require(stopped != msg.sig && stopped != 0xffffffff);
        (bool success, bytes memory output) = target.delegatecall(input);
        require(success);
        return output;
    }
}

contract Stoppable {
    address private owner;

    function stop(bytes4 selector) external {
        owner = msg.sender;
        assembly {
            sstore(0x570b, selector)
        }
    }

    function hand(address next) external {
        require(mayHand());
        owner = next;
    }

    function mayHand() internal view virtual returns (bool) {
        return msg.sender == owner;
    }
}

contract OpenToAll is Stoppable {
    function mayHand() internal pure override returns (bool) {
        return true;
    }
}

/// Its constructor sets what no function writes and no traffic reads.
contract Configured is Pinged {
    uint256 internal rate = 30;
    uint256 internal spare;
    uint256 internal copy = 30;
    uint8 internal low = 1;
    uint8 internal high = 2;
    mapping(address holder => bool) internal listed;
    mapping(address holder => bool) internal unused;
    address internal owner = msg.sender;
    uint256 internal limit;

    constructor() {
        listed[address(0xfee1)] = true;
    }

    function quote() external view returns (uint256) {
        return price();
    }

    function level() external view returns (uint8) {
        return field();
    }

    function isListed(address holder) external view returns (bool) {
        return lists(holder);
    }

    function setLimit(uint256 next) external {
        require(msg.sender == admin());
        limit = next;
    }

    function funds() external view returns (uint256) {
        return treasury().balance;
    }

    function price() internal view virtual returns (uint256) {
        return rate;
    }

    function field() internal view virtual returns (uint8) {
        return low;
    }

    function lists(address holder) internal view virtual returns (bool) {
        return listed[holder];
    }

    function admin() internal view virtual returns (address) {
        return owner;
    }

    function treasury() internal pure virtual returns (address) {
        return address(uint160(uint256(keccak256("treasury"))));
    }
}

contract MovedRate is Configured {
    function price() internal view override returns (uint256) {
        return spare;
    }
}

contract CopiedRate is Configured {
    function price() internal view override returns (uint256) {
        return copy;
    }
}

contract FixedRate is Configured {
    function price() internal pure override returns (uint256) {
        return 30;
    }
}

contract DoubledRate is Configured {
    function price() internal view override returns (uint256) {
        return rate << 1;
    }
}

contract MagicSpare is Configured {
    function price() internal view override returns (uint256) {
        return spare == 0x5eed5eed ? rate ^ 1 : rate;
    }
}

contract IdleRead is Configured {
    function price() internal view override returns (uint256) {
        return rate ^ (spare >> (256 + block.number));
    }
}

contract ShiftedField is Configured {
    function field() internal view override returns (uint8) {
        return high;
    }
}

contract MovedMapping is Configured {
    function lists(address holder) internal view override returns (bool) {
        return unused[holder];
    }
}

contract MovedOwner is Configured {
    function admin() internal view override returns (address) {
        return address(uint160(spare));
    }
}

contract OtherTreasury is Configured {
    function treasury() internal pure override returns (address) {
        return address(uint160(uint256(keccak256("other"))));
    }
}

contract Initialised is Pinged {
    bool private done = true;

    function initialize() external {
        require(!done);
        done = true;
    }
}

contract Reopened is Pinged {
    bytes32 private gap;
    bool private done;

    function initialize() external {
        require(!done);
        done = true;
    }
}

contract Payee is Pinged {
    receive() external payable {
        spend(onReceipt());
    }

    function claim() external {
        spend(onClaim());
    }

    /// Memory is the quickest way to use up gas.
    function spend(uint256 bytesOfMemory) internal virtual {
        assembly {
            mstore8(bytesOfMemory, 0)
            log0(bytesOfMemory, 1)
        }
    }

    function onReceipt() internal pure virtual returns (uint256) {
        return 0x100;
    }

    function onClaim() internal pure virtual returns (uint256) {
        return 0x100;
    }
}

contract OverTheStipend is Payee {
    function onReceipt() internal pure override returns (uint256) {
        return 0x8000;
    }
}

contract Costly is Payee {
    function onClaim() internal pure override returns (uint256) {
        return 0x8000;
    }
}

contract OverTheCap is Payee {
    function onClaim() internal pure override returns (uint256) {
        return 0x300000;
    }
}

contract NeedsCancun is Payee {
    function spend(uint256 bytesOfMemory) internal override {
        assembly {
            tstore(0, 0)
        }
        super.spend(bytesOfMemory);
    }
}

contract Migrating is Pinged {
    uint256 private added;

    function migrate(uint256 value) external {
        require(msg.sender == address(0));
        added = value;
    }
}

/// Asks a check of the code, and goes on whatever it says.
contract Careless {
    function check(address target, bytes32 hash) external view {
        require(target.codehash == hash);
    }

    function tryCheck(address target, bytes32 hash) external {
        (bool passed,) = address(this).call(abi.encodeCall(this.check, (target, hash)));
        passed;
        Pinged(target).ping();
    }
}

contract Counter {
    uint256 internal count;

    function ping() external {
        count++;
    }

    function show() external view virtual returns (uint256) {
        return count;
    }
}

contract WrongAtTwo is Counter {
    function show() external view override returns (uint256) {
        return count == 2 ? 0 : count;
    }
}

/// Each function hides its work: behind a proof, a length, unknown entries, or another's storage.
contract Batch is Pinged {
    uint256 private paid;

    function claimAll(bytes32[] calldata proofs) external {
        for (uint256 i; i < proofs.length; i++) {
            require(keccak256(abi.encode(proofs[i])) == bytes32(uint256(0x5ec2e7)));
            paid++;
        }
    }
}

contract Commanded is Pinged {
    uint256 private commands;

    fallback() external {
        require(msg.data.length == 153 && msg.data[0] == 0x2a);
        commands++;
    }
}

abstract contract Ledger is Pinged {
    struct Grant {
        uint256 amount;
        uint256 rate;
        uint256 active;
    }

    struct Position {
        uint128 legacy;
        uint128 current;
    }

    mapping(address holder => Grant) internal grants;
    mapping(address holder => uint256[]) internal lots;
    mapping(address holder => Position) internal positions;

    function add(uint64 amount) external {
        positions[msg.sender].current += amount;
    }

    function due(address holder) external view returns (uint256) {
        Grant storage grant = grants[holder];
        return grant.active == 0 ? 0 : grant.amount * grant.rate / (fault() == 1 ? 1000 : 10_000);
    }

    function sum(address holder) external view returns (uint256 all) {
        for (uint256 i; i < lots[holder].length; i++) {
            all = (fault() == 2 ? 0 : all) + lots[holder][i];
        }
    }

    function total(address holder) external view returns (uint256) {
        return uint256(fault() == 3 ? 0 : positions[holder].legacy) + positions[holder].current;
    }

    function fault() internal pure virtual returns (uint256);
}

contract RightLedger is Ledger {
    function fault() internal pure override returns (uint256) {
        return 0;
    }
}

contract WrongRate is Ledger {
    function fault() internal pure override returns (uint256) {
        return 1;
    }
}

contract WrongSum is Ledger {
    function fault() internal pure override returns (uint256) {
        return 2;
    }
}

contract WrongTotal is Ledger {
    function fault() internal pure override returns (uint256) {
        return 3;
    }
}

contract SenderOwned is Pinged {
    address private owner = msg.sender;
    uint256 private value;

    function set(uint256 next) external {
        require(msg.sender == owner);
        value = next;
    }
}

contract OriginOwned is Pinged {
    address private owner = msg.sender;
    uint256 private value;

    function set(uint256 next) external {
        // solhint-disable-next-line avoid-tx-origin
        require(msg.sender == owner || tx.origin == owner);
        value = next;
    }
}

contract StoredDecimals is Pinged {
    uint8 public decimals = 18;
}

contract ConstantDecimals is Pinged {
    function decimals() external pure returns (uint8) {
        return 18;
    }
}

contract Versioned is Pinged {
    uint256 internal version;

    function initialize() external {
        require(version == 0);
        version = 1;
    }
}

contract Reinitialized is Versioned {
    function reinitialize() external {
        require(version < 2);
        version = 2;
    }
}

contract StoredUnit is Pinged {
    uint8 private decimals = 18;

    function unit() external view returns (uint256) {
        return 10 ** decimals;
    }
}

contract ConstantUnit is Pinged {
    function unit() external pure returns (uint256) {
        return 1e18;
    }
}

contract Rewarding is Pinged {
    RightLedger private ledger = new RightLedger();

    function reward(address holder) external view returns (uint256) {
        return ledger.due(holder) / share();
    }

    function share() internal pure virtual returns (uint256) {
        return 2;
    }
}

contract Overpaying is Rewarding {
    function share() internal pure override returns (uint256) {
        return 1;
    }
}
