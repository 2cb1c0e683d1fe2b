// What the environment can override.

import assert from "node:assert/strict";

function numbers(name: string, usual: string): [number, ...number[]] {
  const [first, ...rest] = (process.env[name] || usual)
    .trim()
    .split(/[\s,]+/)
    .map(Number);
  assert(first !== undefined && [first, ...rest].every(Number.isInteger), `${name}: whole numbers`);
  return [first, ...rest];
}

export const SHADOWTEST = process.env.SHADOWTEST ?? "shadowtest";
/**
 * A block must trade with a Uniswap V2 pair. It cannot have a blob transaction, which anvil refuses
 * without its blobs, or read the hash of its parent, which is made up.
 */
export const BLOCKS = numbers("BLOCKS", "19929064 19932148 19933612 24628608");
export const LATENCIES = numbers("LATENCIES", "0 1");
export const [RUNS] = numbers("RUNS", "3");
export const [CALLS_SECONDS] = numbers("DURATION", "5");
export const [PACE_SECONDS] = numbers("DURATION", "20");
