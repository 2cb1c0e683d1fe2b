#!/usr/bin/env bash
# Mirage beside anvil: taking in a real block, `eth_call` throughput, and following two fast chains.
#   cargo run --bin with-tools -- benches/mirage-vs-anvil.sh RECORDINGS [intake|calls|pace]...
# RECORDINGS is a folder of mainnet recordings. `calls` needs wrk, and `pace` Linux. Settings:
#   BLOCKS      the blocks of `intake`, from Cancun on; `calls` forks before the first
#   LATENCIES   milliseconds that upstream adds to each answer in `intake`
#   RUNS        how many runs each median is taken from
#   DURATION    seconds of each run of `calls`, and of `pace`
# shellcheck source=benches/prepare.sh
. "$(dirname "$0")/prepare.sh"
NODE_PATH=$(dirname "$(command -v tsx)")/..
export NODE_PATH

tsx "$repository/benches/node/main.ts" "$recordings" "${@:2}"
