// What the tests share. Each runs as `tsx FILE UPSTREAM FORK PAIR ROUTER`, where UPSTREAM is an anvil
// that mines only when told to, and `NODE_PATH` is the folder that holds viem and ethers.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { concat, encodeFunctionData, getAddress, parseAbi, parseEther, toHex } from "viem";
import { mnemonicToAccount } from "viem/accounts";

export const [UPSTREAM, FORK] = process.argv.slice(2);
export const [PAIR, ROUTER] = process.argv.slice(4).map((address) => getAddress(address));
export const MNEMONIC = "test test test test test test test test test test test junk";
/** Acts on the fork. */
export const ME = mnemonicToAccount(MNEMONIC);
/** Acts upstream. */
export const OTHER = mnemonicToAccount(MNEMONIC, { addressIndex: 1 }).address;
/** Has no key, and nothing else. */
export const STRANGER = "0x7777777777777777777777777777777777777777";
export const POLL_MS = 20;
/** Only there to end a test that has failed. */
export const DEADLINE_MS = 60_000;

export const ABI = parseAbi([
  "function swapV2(address pair, bool zeroForOne, uint256 amount, uint256 least) returns (uint256)",
  "function getReserves() view returns (uint112, uint112)",
  "function sync()",
  "event Sync(uint112 reserve0, uint112 reserve1)",
]);
export const AMOUNT = parseEther("1000");
/** The arguments of a swap that succeeds, and of one that reverts with `REASON`. */
export const SWAP = [PAIR, true, AMOUNT, 0n] as const;
export const GREEDY_SWAP = [PAIR, true, AMOUNT, 2n * AMOUNT] as const;
export const REASON = "price moved";

/** Answers every call with 42. */
export const RUNTIME = "0x602a5f5260205ff3";
export const CREATION = concat(["0x67", RUNTIME, "0x5f5260086018f3"]);
export const ANSWER = toHex(42, { size: 32 });

export const TYPED_DATA = {
  domain: { name: "Exchange" },
  types: { Order: [{ name: "amount", type: "uint256" }] },
  primaryType: "Order" as const,
  message: { amount: 7 },
};

type Response = { result?: unknown; error?: { code: number; message: string } };

export const overWebSocket = (url: string) => url.replace("http", "ws");

export async function respond(url: string, method: string, params: unknown[]): Promise<Response> {
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params });
  const headers = { "content-type": "application/json" };
  const response = await fetch(url, { method: "POST", headers, body });
  const { jsonrpc, id, ...rest } = (await response.json()) as Record<string, unknown>;
  assert.deepEqual([jsonrpc, id], ["2.0", 1]);
  return rest;
}

export async function rpc<T = string>(url: string, method: string, ...params: unknown[]) {
  const { result, error } = await respond(url, method, params);
  assert(!error, `${method}: ${error?.message}`);
  return result as T;
}

export const mineUpstream = () => rpc(UPSTREAM, "evm_mine");

export function swapFrom(
  from: string,
  args: readonly [typeof PAIR, boolean, bigint, bigint] = SWAP,
) {
  return { from, to: ROUTER, data: encodeFunctionData({ abi: ABI, functionName: "swapV2", args }) };
}

/** The gas is given, since an estimate holds only for upstream's state. */
export function sendUpstream(transaction: object) {
  return rpc(UPSTREAM, "eth_sendTransaction", { from: OTHER, gas: toHex(500_000), ...transaction });
}

/** Does `step` again and again until `holds`. */
export async function until(holds: () => unknown, step?: () => Promise<unknown>) {
  const deadline = Date.now() + DEADLINE_MS;
  while (!(await holds())) {
    assert(Date.now() < deadline, `it never came to hold: ${holds}`);
    await step?.();
    await sleep(POLL_MS);
  }
}

/** Keeps upstream mining until `promise` is settled. */
export async function whileMining<T>(promise: Promise<T>): Promise<T> {
  let settled = false;
  Promise.allSettled([promise]).then(() => {
    settled = true;
  });
  await until(() => settled, mineUpstream);
  return promise;
}

/** Waits until the fork has upstream's head, and gives its number. */
export async function catchUp(): Promise<number> {
  const head = await rpc(UPSTREAM, "eth_blockNumber");
  await until(async () => (await rpc(FORK, "eth_blockNumber")) === head);
  return Number(head);
}
