// Runs the parts of ../mirage-vs-anvil.sh: `tsx main.ts RECORDINGS [PART...]`.

import assert from "node:assert/strict";
import { calls } from "./calls";
import { intake } from "./intake";
import { pace } from "./pace";

const PARTS = new Map(Object.entries({ intake, calls, pace }));

async function main([recordings = "", ...names]: string[]) {
  for (const name of names.length > 0 ? names : PARTS.keys()) {
    const part = PARTS.get(name);
    assert(part, `${name} is none of ${[...PARTS.keys()].join(", ")}`);
    await part(recordings);
  }
}

main(process.argv.slice(2)).catch((error) => {
  console.error(error);
  process.exit(1);
});
