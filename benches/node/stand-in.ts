// Recordings lack a block's parent, and Mirage checks the hash of every header. So the parent is
// made up, and the block is given the hash that it would have as that parent's child.

import assert from "node:assert/strict";
import { type Hex, keccak256, pad, type RpcBlock, toHex, toRlp } from "viem";

export type Block = RpcBlock<"latest", true>;

const EMPTY_ROOT = keccak256(toRlp("0x"));
/** A header's fields in order, with `#` before each that is a number. */
const FIELDS = `parentHash sha3Uncles miner stateRoot transactionsRoot receiptsRoot logsBloom
  #difficulty #number #gasLimit #gasUsed #timestamp extraData mixHash nonce #baseFeePerGas
  withdrawalsRoot #blobGasUsed #excessBlobGas parentBeaconBlockRoot requestsHash`.split(/\s+/);

function sealed(block: Block): Block {
  const values = FIELDS.flatMap((field) => {
    const value = block[field.replace("#", "") as keyof Block] as Hex | undefined;
    if (value === undefined) return [];
    return field.startsWith("#") && value === "0x0" ? "0x" : value;
  });
  return { ...block, hash: keccak256(toRlp(values)) };
}

export function standIn(real: Block): { parent: Block; child: Block } {
  assert.equal(sealed(real).hash, real.hash, "the header has a field that is not known here");
  const parent = sealed({
    ...real,
    number: toHex(Number(real.number) - 1),
    timestamp: toHex(Number(real.timestamp) - 12),
    transactions: [],
    transactionsRoot: EMPTY_ROOT,
    receiptsRoot: EMPTY_ROOT,
    logsBloom: pad("0x", { size: 256 }),
    gasUsed: "0x0",
    blobGasUsed: "0x0",
  });
  return { parent, child: sealed({ ...real, parentHash: parent.hash }) };
}
