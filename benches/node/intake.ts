// Taking in one real block: Mirage follows it, and anvil is sent its transactions again.

import assert from "node:assert/strict";
import {
  formatTransaction,
  type Hex,
  keccak256,
  type RpcTransaction,
  type RpcTransactionReceipt,
  serializeTransaction,
  type TransactionSerializable,
  toHex,
} from "viem";
import { median, printTable, type Row, times } from "./figures";
import { type Node, type Status, serve } from "./nodes";
import { RESERVES_SLOT, Recorded } from "./recorded";
import { BLOCKS, LATENCIES } from "./settings";
import { Upstream } from "./upstream";

/** Anvil does not keep the order of a longer batch. */
const BATCH = 60;

function signed(tx: RpcTransaction) {
  const formatted = formatTransaction(tx);
  const raw = serializeTransaction(
    { ...formatted, data: tx.input } as TransactionSerializable,
    formatted,
  );
  assert.equal(keccak256(raw), tx.hash);
  return raw;
}

/** Times `work`, which leaves `node` with the block, and compares the receipts with the real ones. */
async function measure(
  real: Recorded,
  upstream: Upstream,
  node: Node,
  work: () => Promise<unknown>,
) {
  const [began, before] = [performance.now(), upstream.requests];
  await work();
  const [ms, requests] = [performance.now() - began, upstream.requests - before];

  assert.equal(await node.call("eth_blockNumber"), real.block.number);
  const receipts = await node.call<RpcTransactionReceipt[]>(
    "eth_getBlockReceipts",
    real.block.number,
  );
  const statuses = new Map(receipts.map((receipt) => [receipt.transactionHash, receipt.status]));
  const alike = real.receipts.filter((it) => statuses.get(it.transactionHash) === it.status).length;
  return { ms, requests, alike };
}

/** Plainly, it is sent one transaction at a time, and its upstream has geth's methods only. */
async function onAnvil(real: Recorded, upstream: Upstream, isTuned: boolean) {
  upstream.lacking = isTuned ? undefined : "eth_getAccountInfo";
  const batch = isTuned ? BATCH : 1;
  const { transactions, miner, timestamp, baseFeePerGas } = real.block;
  const sends = transactions.map((tx) => ({
    method: "eth_sendRawTransaction",
    params: [signed(tx)],
  }));
  const senders = [...new Set(transactions.map((tx) => tx.from))];
  return (await real.startAnvil(upstream)).use(async (anvil) => {
    await anvil.call("anvil_setCoinbase", miner);
    await anvil.call("anvil_setNextBlockBaseFeePerGas", baseFeePerGas);
    await anvil.call("evm_setNextBlockTimestamp", timestamp);
    const run = await measure(real, upstream, anvil, async () => {
      // This has it fetch the senders side by side, where sending would fetch them in turn.
      const reads = senders.map((it) => ({ method: "eth_getBalance", params: [it, "latest"] }));
      if (isTuned) await anvil.batch(reads);
      for (let at = 0; at < sends.length; at += batch)
        await anvil.batch(sends.slice(at, at + batch));
      await anvil.call("evm_mine");
    });
    const mined = await anvil.call<{ transactions: Hex[] }>(
      "eth_getBlockByNumber",
      "latest",
      false,
    );
    assert.deepEqual(
      mined.transactions,
      transactions.map((tx) => tx.hash),
      "anvil mined another list of transactions",
    );
    return run;
  });
}

async function onMirage(real: Recorded, upstream: Upstream, changesPool: boolean) {
  return (await real.startMirage(upstream)).use(async (mirage) => {
    if (changesPool) {
      const pair = real.busiestPair();
      const word = BigInt(await real.storage(pair, RESERVES_SLOT));
      const lower = word - BigInt.asUintN(112, word) / 1000n;
      await mirage.call("anvil_setStorageAt", pair, RESERVES_SLOT, toHex(lower, { size: 32 }));
    }
    const run = await measure(real, upstream, mirage, () => {
      upstream.head++;
      return mirage.call("evm_mine");
    });
    const { transactions, replayed } = (await mirage.call<Status>("mirage_status")).stats;
    assert.equal(transactions, real.receipts.length);
    assert.equal(replayed > 0, changesPool, `Mirage ran ${replayed} transactions again`);
    assert(run.alike >= transactions - replayed, "a transaction that was kept has another status");
    return { ...run, replayed };
  });
}

async function compare(real: Recorded): Promise<Row[]> {
  const upstream = await real.upstream();
  const typical = <T extends { ms: number }>(run: () => Promise<T>) =>
    median(
      () => Upstream.warm([upstream], run),
      ({ ms }) => ms,
    );
  const rows = [];
  for (const latency of LATENCIES) {
    upstream.latencyMs = latency;
    const anvil = await typical(() => onAnvil(real, upstream, false));
    const tuned = await typical(() => onAnvil(real, upstream, true));
    const sides = {
      anvil: { ...anvil, replayed: "" },
      "anvil, tuned": { ...tuned, replayed: "" },
      mirage: await typical(() => onMirage(real, upstream, false)),
      "mirage, pool changed": await typical(() => onMirage(real, upstream, true)),
    };
    for (const [fork, run] of Object.entries(sides)) {
      rows.push({
        block: real.parent + 1,
        "latency ms": latency,
        fork,
        ms: run.ms.toFixed(1),
        requests: run.requests,
        "real status": `${run.alike}/${real.receipts.length}`,
        replayed: run.replayed,
        speed: times(anvil.ms / run.ms),
        "to tuned": times(tuned.ms / run.ms),
      });
    }
  }
  return rows;
}

export async function intake(recordings: string) {
  const rows: Row[] = [];
  await (await serve(recordings)).use(async (served) => {
    for (const number of BLOCKS) rows.push(...(await compare(await Recorded.open(served, number))));
  });
  printTable("intake (targets: 20x, and 10 requests with nothing changed)", rows);
}
