#!/usr/bin/env bash
# Mirage beside anvil: taking in a real block, `eth_call` throughput, and following two fast chains.
#   cargo run --bin with-tools -- benches/mirage-vs-anvil.sh RECORDINGS [intake|calls|pace]...
# RECORDINGS is a folder of mainnet recordings. `calls` needs wrk, and `pace` Linux. Settings:
#   SHADOWTEST  a built command, in place of a release build
#   BLOCKS      the blocks of `intake`, from Cancun on; `calls` forks before the first
#   LATENCIES   milliseconds that upstream adds to each answer in `intake`
#   RUNS        how many runs each median is taken from
#   DURATION    seconds of each run of `calls`, and of `pace`
set -euo pipefail
recordings=$(realpath "${1:?name the folder of recordings}")
repository=$(realpath "$(dirname "$0")/..")
if [ -z "${SHADOWTEST:-}" ]; then
    SHADOWTEST=$(cd "$repository" && cargo build --release --locked --package shadowtest-cli &&
        realpath "${CARGO_TARGET_DIR:-target}/release/shadowtest")
fi
SHADOWTEST=$(realpath "$SHADOWTEST")
NODE_PATH=$(dirname "$(command -v tsx)")/..
export SHADOWTEST NODE_PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

tsx "$repository/benches/node/main.ts" "$recordings" "${@:2}"
