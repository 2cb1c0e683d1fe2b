// One Mirage following two chains whose every swap it has to run again.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { printTable } from "./figures";
import {
  execute,
  freePort,
  type Node,
  type Status,
  serve,
  startAnvil,
  startMirage,
  urlOf,
} from "./nodes";
import { Client } from "./rpc";
import { PACE_SECONDS, SHADOWTEST } from "./settings";
import { BLOCKS_A_SECOND, Market, SWAPS_A_BLOCK } from "./swaps";
import { Upstream } from "./upstream";

type Chain = {
  name: string;
  market: Market;
  upstream: Upstream;
  start: number;
  port: number;
  nodes: Node[];
};

const BLOCKS = PACE_SECONDS * BLOCKS_A_SECOND;
/** The gas limit keeps the base fee from rising, and the time fixes Base's rules. */
const ANVIL = ["--gas-limit", "60000000", "--timestamp", "1790000000"];
const BASE = ["--network", "optimism", "--chain-id", "8453"];

async function make(name: string, words: string[]): Promise<Chain> {
  const anvil = await startAnvil([...ANVIL, ...words]);
  const market = await Market.open(anvil);
  const start = Number(await anvil.call("eth_blockNumber"));
  await market.mine(BLOCKS, name === "base");

  // Anvil takes seconds to trace such a block, so the traces come from a recording of it.
  const range = [`${start + 1}`, `${BLOCKS}`];
  await execute(SHADOWTEST, [
    "fetch",
    "blocks",
    ...range,
    "--no-trace",
    "--rpc-url",
    anvil.url,
    "--out",
    name,
  ]);
  const traces = await serve(name);
  const upstream = await Upstream.start((call) =>
    (call.method.startsWith("debug_") ? traces : anvil).ask(call),
  );
  return { nodes: [anvil, traces], name, market, upstream, start, port: await freePort() };
}

/** Lag is how many released blocks the fork lacks at the moment when the next is due. */
async function follow({ name, market, upstream, start, port }: Chain) {
  const fork = new Client(urlOf(port));
  const status = () => fork.call<Status>("mirage_status");
  await fork.call("eth_sendTransaction", market.localSwap());

  const lagAfter = async (_: unknown, at: number) => {
    await sleep((1000 * at) / BLOCKS_A_SECOND);
    const head = ++upstream.head;
    await sleep(1000 / BLOCKS_A_SECOND);
    return head - (await status()).block;
  };
  const lags = await Promise.all(Array.from({ length: BLOCKS }, lagAfter));
  let last = await status();
  for (; last.block < start + BLOCKS; last = await status()) {
    assert(!last.stats.paused, `${name} has paused: ${last.stats.paused}`);
    await sleep(100);
  }

  const { localTransactions, replayed, divergences, latencyMs } = last.stats;
  assert.equal(localTransactions, 1);
  assert.equal(replayed, BLOCKS * SWAPS_A_BLOCK, `${name} did not run each swap again`);
  const latencies = (["p50", "p90", "p99", "max"] as const).map((it) => [
    `${it} ms`,
    latencyMs[it],
  ]);
  return {
    chain: name,
    "greatest lag": Math.max(0, ...lags),
    ...Object.fromEntries(latencies),
    replayed,
    divergences,
  };
}

async function run(chains: Chain[]) {
  const tables = chains.map(
    ({ name, upstream, port }) =>
      `[mirage.chains.${name}]\nrpc_url = "${upstream.url}"\nport = ${port}\npoll_ms = 100\n`,
  );
  writeFileSync("pace.toml", tables.join(""));
  for (const { upstream, start } of chains) upstream.head = start;
  const mirage = await startMirage(["--config", "pace.toml"], chains.at(-1)?.port);
  return mirage.use(async ({ child }) => {
    const rows = await Promise.all(chains.map(follow));
    const kibibytes = readFileSync(`/proc/${child.pid}/status`, "utf8").match(
      /VmHWM:\s*(\d+)/,
    )?.[1];
    return { rows, megabytes: Math.round((Number(kibibytes) * 1024) / 1e6) };
  });
}

export async function pace() {
  const chains = await Promise.all([make("ethereum", []), make("base", BASE)]);
  const upstreams = chains.map((chain) => chain.upstream);
  const { rows, megabytes } = await Upstream.warm(upstreams, () => run(chains));
  for (const node of chains.flatMap((chain) => chain.nodes)) await node.stop();
  const load = `${BLOCKS} blocks of ${SWAPS_A_BLOCK} swaps, ${BLOCKS_A_SECOND} a second on each chain`;
  printTable(`pace: ${load} (peak memory: ${megabytes} MB)`, rows);
}
