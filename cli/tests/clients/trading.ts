// The story that every client must be able to play.

import assert from "node:assert/strict";
import { encodeFunctionData } from "viem";
import {
  ABI,
  AMOUNT,
  catchUp,
  mineUpstream,
  OTHER,
  PAIR,
  sendUpstream,
  swapFrom,
  until,
  whileMining,
} from "./chain";

export type Reserves = readonly bigint[];

export interface Trader {
  reserves(): Promise<Reserves>;
  /** Signs and sends `SWAP`, with the client's own gas and fees, and waits for it to succeed. */
  swap(): Promise<void>;
}

/** What subscriptions to the pair's `Sync` and to new heads have brought. */
export type Heard = { syncs: Reserves[]; heads: number[] };

function afterSwap([sold, bought]: Reserves): Reserves {
  const afterFee = (AMOUNT * 997n) / 1000n;
  return [sold + AMOUNT, bought - (bought * afterFee) / (sold + afterFee)];
}

/** Swaps on the fork and then twice upstream, and gives the reserves after each. */
export async function trade(trader: Trader): Promise<Reserves[]> {
  await catchUp();
  const expected = [afterSwap(await trader.reserves())];
  await whileMining(trader.swap());
  assert.deepEqual(await trader.reserves(), expected[0]);
  for (const at of [1, 2]) {
    await sendUpstream(swapFrom(OTHER));
    await mineUpstream();
    await catchUp();
    expected.push(afterSwap(expected[at - 1]));
    assert.deepEqual(await trader.reserves(), expected[at]);
  }
  return expected;
}

export async function tradeAndListen(trader: Trader, { syncs, heads }: Heard) {
  // Clients subscribe in the background, and only news tells that they have.
  const sync = { to: PAIR, data: encodeFunctionData({ abi: ABI, functionName: "sync" }) };
  await until(
    () => syncs.length > 0 && heads.length > 0,
    () => sendUpstream(sync).then(mineUpstream),
  );
  const expected = await trade(trader);
  const head = await catchUp();
  await until(() => heads.includes(head) && syncs.at(-1)?.[0] === expected[2][0]);
  assert.deepEqual(syncs.slice(-3), expected);
  assert.deepEqual(
    heads,
    Array.from({ length: head - heads[0] + 1 }, (_, at) => heads[0] + at),
  );
}
