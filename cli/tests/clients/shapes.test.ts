// Sends the same requests to anvil and to its fork, and compares the shape of the answers. The
// tests build on each other.

import assert from "node:assert/strict";
import { test } from "node:test";
import { toHex, webSocket, zeroHash } from "viem";
import {
  ANSWER,
  CREATION,
  catchUp,
  FORK,
  GREEDY_SWAP,
  ME,
  mineUpstream,
  OTHER,
  overWebSocket,
  PAIR,
  ROUTER,
  RUNTIME,
  respond,
  rpc,
  STRANGER,
  sendUpstream,
  swapFrom,
  TYPED_DATA,
  UPSTREAM,
  until,
} from "./chain";
import { compare } from "./shape";

/** A parameter that each node has its own value for. */
class Each {
  constructor(readonly values: unknown[]) {}
}

const NODES = [UPSTREAM, FORK];
const FAR = "0xffffff";
const [swap, greedy] = [swapFrom(ME.address), swapFrom(ME.address, GREEDY_SWAP)];
const transfer = { from: ME.address, to: STRANGER, value: "0x1" };
const TRACERS = [
  {},
  { enableMemory: true, enableReturnData: true },
  { tracer: "callTracer" },
  { tracer: "callTracer", tracerConfig: { withLog: true } },
  { tracer: "prestateTracer" },
  { tracer: "prestateTracer", tracerConfig: { diffMode: true } },
];
let faults: string[] = [];

function check(name: string, body: () => Promise<void>) {
  test(name, async () => {
    faults = [];
    await body();
    assert(faults.length === 0, [...new Set(faults)].join("\n"));
  });
}

async function ask(fails: boolean, method: string, params: unknown[]) {
  const own = (at: number) => params.map((one) => (one instanceof Each ? one.values[at] : one));
  const [anvil, fork] = await Promise.all(NODES.map((url, at) => respond(url, method, own(at))));
  const found = compare(method, anvil, fork);
  if ("error" in fork !== fails) found.push(`unexpected ${JSON.stringify(fork).slice(0, 200)}`);
  faults.push(...found.map((fault) => `${fault}, for ${JSON.stringify(own(1)).slice(0, 300)}`));
  return new Each([anvil.result, fork.result]);
}

const answer = (method: string, ...params: unknown[]) => ask(false, method, params);
const refuse = (method: string, ...params: unknown[]) => ask(true, method, params);

async function each(value: (url: string) => Promise<unknown>) {
  return new Each(await Promise.all(NODES.map(value)));
}

/** Anvil answers a send before it has mined it. */
function settled() {
  return until(
    async () => (await rpc<{ pending: string }>(UPSTREAM, "txpool_status")).pending === "0x0",
  );
}

/** One of each type but blobs, a creation and a failure. */
async function transactions(url: string, from: string): Promise<object[]> {
  const [chainId, gasPrice] = [await rpc(url, "eth_chainId"), toHex(10n ** 10n)];
  const authorization = {
    chainId,
    address: PAIR,
    nonce: "0x0",
    yParity: "0x0",
    r: ANSWER,
    s: ANSWER,
  };
  return [
    swap,
    greedy,
    { ...transfer, gasPrice },
    { ...transfer, gasPrice, accessList: [{ address: PAIR, storageKeys: [zeroHash] }] },
    { ...transfer, authorizationList: [authorization] },
    { data: CREATION },
  ].map((transaction) => ({ ...transaction, from, gas: toHex(500_000) }));
}

async function readTransaction(hash: unknown) {
  await answer("eth_getTransactionByHash", hash);
  await answer("eth_getRawTransactionByHash", hash);
  await answer("eth_getTransactionReceipt", hash);
}

async function readBlock(number: string) {
  const hash = await each(async (url) => {
    const block = await rpc<{ hash: string } | null>(url, "eth_getBlockByNumber", number, false);
    return block?.hash ?? zeroHash;
  });
  for (const [by, id] of [
    ["Number", number],
    ["Hash", hash],
  ] as const) {
    await answer(`eth_getBlockBy${by}`, id, false);
    await answer(`eth_getBlockBy${by}`, id, true);
    await answer(`eth_getBlockTransactionCountBy${by}`, id);
    await answer(`eth_getUncleCountByBlock${by}`, id);
    await answer(`eth_getTransactionByBlock${by}AndIndex`, id, "0x0");
    await answer("eth_getBlockReceipts", id);
  }
}

async function readMined(hashes: unknown[]) {
  await readBlock("latest");
  await answer("eth_getLogs", { address: PAIR });
  await answer("eth_feeHistory", "0x2", "latest", [25, 75]);
  for (const hash of hashes) {
    await readTransaction(hash);
    for (const tracer of TRACERS) await answer("debug_traceTransaction", hash, tracer);
  }
}

check("the node", async () => {
  for (const method of [
    "web3_clientVersion",
    "net_version",
    "net_listening",
    "eth_chainId",
    "eth_syncing",
    "eth_accounts",
    "eth_requestAccounts",
    "eth_coinbase",
    "eth_blockNumber",
    "eth_gasPrice",
    "eth_maxPriorityFeePerGas",
    "eth_blobBaseFee",
  ]) {
    await answer(method);
  }
  await answer("web3_sha3", "0x00");
  await refuse("eth_noSuchMethod");
});

check("blocks from before the fork, and what does not exist", async () => {
  for (const number of ["latest", "earliest", "0x1", FAR]) await readBlock(number);
  await readTransaction(zeroHash);
  await answer("eth_getLogs", { address: PAIR, fromBlock: "0x0" });
  await answer("eth_feeHistory", "0x2", "latest", []);
  await refuse("eth_feeHistory", "0x2", FAR, []);
  await refuse("eth_feeHistory", "0x2", "latest", [75, 25]);
  await refuse("eth_getLogs", { blockHash: zeroHash });
  await refuse("eth_getLogs", { fromBlock: "0x2", toBlock: "0x1" });
  await refuse("eth_getBlockByNumber", "newest", false);
  await refuse("debug_traceTransaction", zeroHash);
});

check("safe and finalized blocks", async () => {
  await rpc(UPSTREAM, "anvil_mine", 65);
  await catchUp();
  for (const number of ["safe", "finalized"]) await readBlock(number);
});

check("state", async () => {
  for (const [method, ...slot] of [
    ["eth_getBalance"],
    ["eth_getTransactionCount"],
    ["eth_getCode"],
    ["eth_getStorageAt", "0x0"],
  ]) {
    for (const block of ["latest", "pending", "0x1"]) {
      for (const address of [PAIR, STRANGER]) await answer(method, address, ...slot, block);
    }
    await refuse(method, PAIR, ...slot, FAR);
    await refuse(method, "0x12", ...slot, "latest");
    await refuse(method);
  }
});

check("calls", async () => {
  for (const method of ["eth_call", "eth_estimateGas", "eth_createAccessList"]) {
    for (const call of [swap, transfer, { data: CREATION }]) await answer(method, call, "latest");
    await refuse(method, swap, FAR);
  }
  await answer("eth_createAccessList", greedy, "latest");
  for (const method of ["eth_call", "eth_estimateGas"]) {
    const account = {
      code: RUNTIME,
      balance: "0x1",
      nonce: "0x1",
      stateDiff: { [zeroHash]: ANSWER },
    };
    await answer(method, transfer, "latest", { [STRANGER]: account }, { time: "0xffffffff" });
    await refuse(method, transfer, "latest", { [STRANGER]: { ...account, state: {} } });
    await refuse(method, greedy, "latest");
    await refuse(method, { to: ROUTER }, "latest");
    await refuse(method, { data: "0xfe" }, "latest");
    await refuse(method, { ...swap, gas: toHex(30_000) }, "latest");
    await refuse(method, { ...transfer, from: STRANGER }, "latest");
  }
  for (const tracer of TRACERS) {
    for (const call of [swap, greedy]) await answer("debug_traceCall", call, "latest", tracer);
  }
});

check("real transactions", async () => {
  const hashes = [];
  for (const one of await transactions(UPSTREAM, OTHER)) hashes.push(await sendUpstream(one));
  await mineUpstream();
  await catchUp();
  await readMined(hashes);
});

check("local transactions, pending and then mined, with filters", async () => {
  const logs = await answer("eth_newFilter", { address: PAIR });
  const filters = [
    logs,
    await answer("eth_newBlockFilter"),
    await answer("eth_newPendingTransactionFilter"),
  ];
  const hashes = [];
  const lists = await Promise.all(NODES.map((url) => transactions(url, ME.address)));
  for (const at of lists[0].keys()) {
    hashes.push(await answer("eth_sendTransaction", new Each(lists.map((list) => list[at]))));
    await readTransaction(hashes[at]);
  }
  await answer("txpool_status");
  await answer("txpool_content");
  await answer("eth_getBlockByNumber", "pending", true);
  // From here on the two are chains of their own.
  await rpc(FORK, "evm_setAutomine", false);
  await rpc(FORK, "mirage_detach");
  await answer("evm_mine");
  await readMined(hashes);
  await answer("eth_getFilterLogs", logs);
  for (const filter of filters) {
    await answer("eth_getFilterChanges", filter);
    await answer("eth_uninstallFilter", filter);
    await answer("eth_uninstallFilter", filter);
    await refuse("eth_getFilterChanges", filter);
  }
  await refuse("eth_getFilterLogs", logs);
});

check("signing and sending", async () => {
  await answer("evm_setAutomine", true);
  const typedData = {
    ...TYPED_DATA,
    types: { ...TYPED_DATA.types, EIP712Domain: [{ name: "name", type: "string" }] },
  };
  for (const [expect, account] of [
    [answer, ME.address],
    [refuse, STRANGER],
  ] as const) {
    await expect("eth_sign", account, ANSWER);
    await expect("personal_sign", ANSWER, account);
    await expect("eth_signTypedData_v4", account, typedData);
    await expect("eth_sendTransaction", { from: account, to: OTHER });
  }
  for (const method of ["eth_sendRawTransaction", "eth_sendRawTransactionSync"]) {
    const raw = await answer("eth_signTransaction", swap);
    await answer(method, raw);
    await settled();
    await refuse(method, raw);
    await refuse(method, "0x02ff");
  }
  await answer("eth_sendUnsignedTransaction", transfer);
  await settled();
  for (const wrong of [
    { nonce: "0x0" },
    { gas: "0x1" },
    { gas: "0xffffffff" },
    { gasPrice: "0x1" },
    { value: toHex(1n << 200n) },
    { chainId: "0x1" },
  ]) {
    await refuse("eth_sendTransaction", { ...transfer, gas: toHex(21_000), ...wrong });
  }
});

check("subscriptions", async () => {
  for (const params of [
    ["newHeads"],
    ["logs", { address: PAIR }],
    ["newPendingTransactions"],
    ["newPendingTransactions", true],
  ]) {
    const { values } = await each(async (url) => {
      const { value } = webSocket(overWebSocket(url), { reconnect: false })({});
      assert(value);
      let notification: unknown;
      const onData = (data: unknown) => {
        notification ??= data;
      };
      const { unsubscribe } = await value.subscribe({ params: params as ["newHeads"], onData });
      // anvil looks a transaction up when it notifies, and may have mined it by then.
      const isPending = params[0] === "newPendingTransactions";
      await rpc(url, "evm_setAutomine", !isPending);
      await rpc(url, "eth_sendTransaction", swap);
      await until(() => notification);
      await rpc(url, "evm_mine");
      await rpc(url, "evm_setAutomine", true);
      const ended = await unsubscribe();
      (await value.getRpcClient()).close();
      return { notification, ended: ended.result };
    });
    faults.push(...compare(String(params[0]), values[0], values[1]));
  }
});

check("controls", async () => {
  const token = `0x${(await rpc(FORK, "eth_call", { to: PAIR, data: "0x0dfe1681" })).slice(-40)}`;
  const time = 4_000_000_000;
  const controls: [prefixes: string, name: string, ...params: unknown[]][] = [
    ["anvil hardhat", "impersonateAccount", STRANGER],
    ["anvil hardhat", "stopImpersonatingAccount", STRANGER],
    ["anvil hardhat", "autoImpersonateAccount", false],
    ["anvil hardhat", "setBalance", STRANGER, "0x1"],
    ["anvil hardhat", "addBalance", STRANGER, "0x1"],
    ["anvil hardhat", "setNonce", STRANGER, "0x1"],
    ["anvil hardhat", "setCode", STRANGER, RUNTIME],
    ["anvil hardhat", "setStorageAt", STRANGER, "0x1", ANSWER],
    ["anvil hardhat", "dealERC20", STRANGER, token, "0x1"],
    ["anvil", "setERC20Balance", STRANGER, token, "0x2"],
    ["anvil hardhat", "setNextBlockBaseFeePerGas", "0x1"],
    ["anvil hardhat", "setCoinbase", STRANGER],
    ["anvil hardhat", "getAutomine"],
    ["anvil hardhat", "dropTransaction", zeroHash],
    ["anvil hardhat", "dropAllTransactions"],
    ["anvil hardhat", "mine", "0x2", "0x1"],
    ["anvil hardhat evm", "mine"],
    ["evm", "mine", { blocks: 2, timestamp: time - 100 }],
    ["evm", "mine", time],
    ["evm", "setAccountNonce", STRANGER, "0x2"],
    ["anvil evm", "setAutomine", false],
    ["anvil evm", "setIntervalMining", 0],
    ["anvil evm", "increaseTime", 60],
    ["anvil evm", "setTime", time + 1000],
    ["anvil evm", "setNextBlockTimestamp", time + 2000],
    ["anvil", "setBlockTimestampInterval", 12],
    ["anvil", "removeBlockTimestampInterval"],
    ["anvil evm", "setBlockGasLimit", toHex(30_000_000)],
  ];
  for (const [prefixes, name, ...params] of controls) {
    for (const prefix of prefixes.split(" ")) await answer(`${prefix}_${name}`, ...params);
  }
  for (const prefix of ["anvil", "evm"]) {
    const id = await answer(`${prefix}_snapshot`);
    await answer(`${prefix}_revert`, id);
    await answer(`${prefix}_revert`, id);
  }
  await answer("anvil_dropTransaction", await answer("eth_sendTransaction", swap));
  await refuse("evm_setNextBlockTimestamp", 1);
  await refuse("anvil_setBalance", STRANGER, "much");
  await refuse("anvil_dealERC20", STRANGER, ROUTER, "0x1");
  for (const prefix of ["anvil", "hardhat"]) await answer(`${prefix}_reset`);
});
