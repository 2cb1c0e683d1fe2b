import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { promisify } from "node:util";
import { decodeAbiParameters, type Hex, parseAbiParameters } from "viem";
import {
  catchUp,
  DEADLINE_MS,
  FORK,
  GREEDY_SWAP,
  ME,
  MNEMONIC,
  PAIR,
  REASON,
  ROUTER,
  SWAP,
} from "./chain";
import { trade } from "./trading";

const swap = [ROUTER, "swapV2(address,bool,uint256,uint256)"];
const words = (data: string) => decodeAbiParameters(parseAbiParameters("uint, uint"), data as Hex);

async function cast(...args: unknown[]) {
  const options = { env: { ...process.env, ETH_RPC_URL: FORK }, timeout: DEADLINE_MS };
  return (await promisify(execFile)("cast", args.map(String), options)).stdout.trim();
}

test("trades, and finds the logs of upstream's trades after its own", async () => {
  const first = (await catchUp()) + 1;
  const expected = await trade({
    reserves: async () => words(await cast("call", PAIR, "getReserves()")),
    async swap() {
      const receipt = await cast("send", "--json", "--mnemonic", MNEMONIC, ...swap, ...SWAP);
      assert.equal(JSON.parse(receipt).status, "0x1");
    },
  });
  const logs = await cast("logs", "--json", "--from-block", first, "Sync(uint112,uint112)");
  assert.deepEqual(
    JSON.parse(logs).map(({ data }: { data: string }) => words(data)),
    expected,
  );
});

test("decodes a revert", async () => {
  for (const command of ["call", "estimate"]) {
    await assert.rejects(
      cast(command, "--from", ME.address, ...swap, ...GREEDY_SWAP),
      RegExp(REASON),
    );
  }
});
