"""Uses a detached fork through web3.py. Runs as `python FILE FORK KEY REAL_TRANSACTION`."""

import sys

from eth_typing import HexStr
from web3 import Web3
from web3.middleware import SignAndSendRawMiddlewareBuilder
from web3.types import Wei

FRIEND = Web3.to_checksum_address("0x" + "77" * 20)
# It logs once, and deploys code that answers every call with 42.
CREATION = HexStr("0x5f5fa067602a5f5260205ff35f5260086018f3")


def main(url: str, key: str, real: str) -> None:
    web3 = Web3(Web3.HTTPProvider(url))
    eth, account = web3.eth, web3.eth.account.from_key(key)
    web3.middleware_onion.inject(
        SignAndSendRawMiddlewareBuilder.build(account), layer=0
    )
    assert web3.is_connected() and eth.chain_id == 1
    assert eth.get_transaction(HexStr(real))["chainId"] == 1

    logs = eth.filter({"fromBlock": "latest"})
    sent = eth.send_transaction({"from": account.address, "data": CREATION})
    contract = eth.wait_for_transaction_receipt(sent)["contractAddress"]
    assert contract and Web3.to_int(eth.call({"to": contract})) == 42
    assert [log["address"] for log in logs.get_new_entries()] == [contract]

    eth.send_transaction({"from": account.address, "to": FRIEND, "value": Wei(4)})
    assert [eth.get_balance(FRIEND, block) for block in (25_000_000, 25_000_001)] == [
        0,
        3,
    ]
    assert eth.get_balance(FRIEND) == 7
    assert len(eth.fee_history(2, "latest", [50])["reward"]) == 2
    assert Web3.to_int(eth.get_storage_at(FRIEND, 1)) == 0
    assert eth.get_block("latest", full_transactions=True)["gasUsed"] == 21_000
    simulated = eth.simulate_v1(
        {"blockStateCalls": [{"calls": [{"to": contract}]}]}, "latest"
    )
    assert Web3.to_int(simulated[0]["calls"][0]["returnData"]) == 42


if __name__ == "__main__":
    main(*sys.argv[1:])
