// Summing up runs, and printing them.

import assert from "node:assert/strict";
import { RUNS } from "./settings";

/** Of several runs, the one with the middle `figure`. */
export async function median<T>(run: () => Promise<T>, figure: (run: T) => number): Promise<T> {
  const runs: T[] = [];
  while (runs.length < RUNS) runs.push(await run());
  const middle = runs.sort((a, b) => figure(a) - figure(b))[RUNS >> 1];
  assert(middle !== undefined, "RUNS must be at least 1");
  return middle;
}

export const times = (ratio: number) => `${ratio.toFixed(1)}x`;

export type Row = Record<string, string | number>;

export function printTable(title: string, rows: Row[]) {
  const columns = Object.keys(rows[0] ?? {}).map((name) => {
    const cells = [name, ...rows.map((row) => String(row[name]))];
    return cells.map((cell) => cell.padStart(Math.max(...cells.map((it) => it.length))));
  });
  console.log(`\n${title}`);
  for (let line = 0; line <= rows.length; line++) {
    console.log(columns.map((cells) => cells[line]).join("  "));
  }
}
