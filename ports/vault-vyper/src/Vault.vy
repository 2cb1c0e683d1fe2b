# pragma version ^0.4.3
# pragma evm-version cancun
"""
@title The worked example's vault, in Vyper
@license MIT OR Apache-2.0
@dev Two habits of Solidity's storage have to be kept by hand. It packs the owner and the paused
     flag into one slot, and it hashes a mapping's key before its slot, where Vyper does the
     reverse. Vyper has no way to name a slot, so an array that spans all storage stands in.
"""

event Deposit:
    holder: indexed(address)
    assets: uint256
    shares: uint256

event Withdrawal:
    holder: indexed(address)
    assets: uint256
    shares: uint256

event Transfer:
    sender: indexed(address)
    receiver: indexed(address)
    shares: uint256

event Approval:
    holder: indexed(address)
    spender: indexed(address)
    shares: uint256

event Gift:
    giver: indexed(address)
    assets: uint256

event Paused:
    paused: bool

CONTROL: constant(uint256) = 0
SUPPLY: constant(uint256) = 1
ASSETS: constant(uint256) = 2
BALANCES: constant(uint256) = 3
ALLOWANCES: constant(uint256) = 4
PAUSED_BIT: constant(uint256) = 1 << 160
OVERFLOW: constant(uint256) = 17
DIVISION_BY_ZERO: constant(uint256) = 18

slots: uint256[max_value(uint256) - 1]


@external
@payable
def __default__():
    assert len(msg.data) == 0
    assert self.slots[SUPPLY] > 0, "no holders"
    self.slots[ASSETS] += msg.value
    log Gift(giver=msg.sender, assets=msg.value)


@external
def setPaused(pause: bool):
    holder: address = self._owner()
    assert msg.sender == holder, "not the owner"
    self.slots[CONTROL] = convert(holder, uint256) | (PAUSED_BIT if pause else 0)
    log Paused(paused=pause)


@external
@payable
def deposit() -> uint256:
    assert self.slots[CONTROL] & PAUSED_BIT == 0, "paused"
    shares: uint256 = self._to_shares(msg.value)
    assert shares > 0, "too little"
    self.slots[SUPPLY] += shares
    self.slots[ASSETS] += msg.value
    self.slots[self._entry(msg.sender, BALANCES)] += shares
    log Deposit(holder=msg.sender, assets=msg.value, shares=shares)
    return shares


@external
def withdraw(shares: uint256) -> uint256:
    self._take(msg.sender, shares)
    assets: uint256 = self._to_assets(shares)
    supply: uint256 = self.slots[SUPPLY]
    held: uint256 = self.slots[ASSETS]
    if supply < shares or held < assets:
        self._panic(OVERFLOW)
    self.slots[SUPPLY] = unsafe_sub(supply, shares)
    self.slots[ASSETS] = unsafe_sub(held, assets)
    log Withdrawal(holder=msg.sender, assets=assets, shares=shares)
    assert raw_call(msg.sender, b"", value=assets, revert_on_failure=False), "ether refused"
    return assets


@external
def approve(spender: address, shares: uint256) -> bool:
    self.slots[self._allowance(msg.sender, spender)] = shares
    log Approval(holder=msg.sender, spender=spender, shares=shares)
    return True


@external
def transfer(receiver: address, shares: uint256) -> bool:
    return self._move(msg.sender, receiver, shares)


@external
def transferFrom(sender: address, receiver: address, shares: uint256) -> bool:
    slot: uint256 = self._allowance(sender, msg.sender)
    allowed: uint256 = self.slots[slot]
    if allowed != max_value(uint256):
        assert allowed >= shares, "not allowed"
        self.slots[slot] = allowed - shares
    return self._move(sender, receiver, shares)


@external
@view
def owner() -> address:
    return self._owner()


@external
@view
def paused() -> bool:
    return self.slots[CONTROL] & PAUSED_BIT != 0


@external
@view
def totalSupply() -> uint256:
    return self.slots[SUPPLY]


@external
@view
def totalAssets() -> uint256:
    return self.slots[ASSETS]


@external
@view
def balanceOf(holder: address) -> uint256:
    return self.slots[self._entry(holder, BALANCES)]


@external
@view
def allowance(holder: address, spender: address) -> uint256:
    return self.slots[self._allowance(holder, spender)]


@external
@view
def toShares(assets: uint256) -> uint256:
    return self._to_shares(assets)


@external
@view
def toAssets(shares: uint256) -> uint256:
    return self._to_assets(shares)


@internal
def _move(sender: address, receiver: address, shares: uint256) -> bool:
    self._take(sender, shares)
    self.slots[self._entry(receiver, BALANCES)] += shares
    log Transfer(sender=sender, receiver=receiver, shares=shares)
    return True


@internal
def _take(holder: address, shares: uint256):
    slot: uint256 = self._entry(holder, BALANCES)
    owned: uint256 = self.slots[slot]
    assert owned >= shares, "too few shares"
    self.slots[slot] = owned - shares


@internal
@view
def _to_shares(assets: uint256) -> uint256:
    supply: uint256 = self.slots[SUPPLY]
    return assets if supply == 0 else self._scale(assets, supply, self.slots[ASSETS])


@internal
@view
def _to_assets(shares: uint256) -> uint256:
    supply: uint256 = self.slots[SUPPLY]
    return shares if supply == 0 else self._scale(shares, self.slots[ASSETS], supply)


@internal
@pure
def _scale(amount: uint256, times: uint256, over: uint256) -> uint256:
    product: uint256 = unsafe_mul(amount, times)
    if amount != 0 and product // amount != times:
        self._panic(OVERFLOW)
    if over == 0:
        self._panic(DIVISION_BY_ZERO)
    return unsafe_div(product, over)


# Vyper's own checks revert without data.
@internal
@pure
def _panic(code: uint256):
    raw_revert(abi_encode(code, method_id=method_id("Panic(uint256)")))


@internal
@view
def _owner() -> address:
    return convert(self.slots[CONTROL] % PAUSED_BIT, address)


@internal
@pure
def _allowance(holder: address, spender: address) -> uint256:
    return self._entry(spender, self._entry(holder, ALLOWANCES))


@internal
@pure
def _entry(key: address, slot: uint256) -> uint256:
    return convert(keccak256(abi_encode(key, slot)), uint256)
