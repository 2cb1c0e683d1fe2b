// Warm `eth_call`s a second, on forks from before the same block.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { concat, type Hex, keccak256, pad, toEventSelector, toFunctionSelector, toHex } from "viem";
import { median, printTable, type Row, times } from "./figures";
import { execute, type Node, serve } from "./nodes";
import { RESERVES_SLOT, Recorded } from "./recorded";
import { envelope } from "./rpc";
import { BLOCKS, CALLS_SECONDS } from "./settings";

type Question = { to: Hex; data: Hex; expected: Hex };

const WETH = "0xc02aaa39b223fe8d0a0e5c4f27ead9083c756cc2";
const TRANSFER = toEventSelector("Transfer(address,address,uint256)");
const WETH_BALANCES_SLOT = "0x3";

/** Each with the answer that the recorded storage implies. */
async function questions(real: Recorded): Promise<Record<string, Question>> {
  const pair = real.busiestPair();
  const word = BigInt(await real.storage(pair, RESERVES_SLOT));
  const reserves = [0n, 112n, 224n].map((shift) => pad(toHex(BigInt.asUintN(112, word >> shift))));
  const logs = real.receipts.flatMap((receipt) => receipt.logs);
  const holder = logs.find((log) => log.address === WETH && log.topics[0] === TRANSFER)?.topics[1];
  assert(holder, "the block transfers no WETH");
  return {
    "WETH balanceOf": {
      to: WETH,
      data: concat([toFunctionSelector("balanceOf(address)"), holder]),
      expected: await real.storage(WETH, keccak256(concat([holder, pad(WETH_BALANCES_SLOT)]))),
    },
    "V2 getReserves": {
      to: pair,
      data: toFunctionSelector("getReserves()"),
      expected: concat(reserves),
    },
  };
}

/** A JSON-RPC error comes with status 200, so wrk reads every answer. */
const script = (body: unknown, expected: Hex) => `
  wrk.method, wrk.body = "POST", '${JSON.stringify(body)}'
  wrk.headers["Content-Type"] = "application/json"
  function response(status, _, body)
    if status ~= 200 or not body:find('"${expected}"', 1, true) then
      io.stderr:write(status, " ", body)
      os.exit(1)
    end
  end`;

async function rate(node: Node, { expected, ...tx }: Question): Promise<number> {
  const params = [tx, "latest"];
  assert.equal(await node.call("eth_call", ...params), expected);
  writeFileSync("call.lua", script(envelope({ method: "eth_call", params }), expected));
  const words = ["-t1", "-c32", `-d${CALLS_SECONDS}s`, "-s", "call.lua", node.url];
  const { stdout } = await execute("wrk", words);
  const rate = Number(stdout.match(/Requests\/sec:\s*(\d+)/)?.[1]);
  assert(rate > 0 && !stdout.includes("Socket errors"), stdout);
  return rate;
}

export async function calls(recordings: string) {
  const rows: Row[] = [];
  await (await serve(recordings)).use(async (served) => {
    const real = await Recorded.open(served, BLOCKS[0]);
    const upstream = await real.upstream();
    for (const [call, question] of Object.entries(await questions(real))) {
      const typical = (node: Node) => median(() => rate(node, question), Number);
      const anvil = await (await real.startAnvil(upstream)).use(typical);
      const mirage = await (await real.startMirage(upstream)).use(typical);
      rows.push({ call, anvil, mirage, speed: times(mirage / anvil) });
    }
  });
  printTable("calls a second, on 32 connections (target: 1.5x)", rows);
}
