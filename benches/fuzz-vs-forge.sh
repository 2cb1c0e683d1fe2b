#!/usr/bin/env bash
# Compared WETH9 calls a second on one thread, by shadowtest and by a forge invariant test.
#   cargo run --bin with-tools -- benches/fuzz-vs-forge.sh RECORDINGS
# RECORDINGS is a folder of mainnet recordings, in which the last block uses WETH9.
# shellcheck source=benches/prepare.sh
. "$(dirname "$0")/prepare.sh"
serve
deployed=$work/weth9.hex
"$shadowtest" fetch code 0xC02aaA39b223FE8D0A0e5C4F27eAD9083C756Cc2 --rpc-url "$url" --out "$deployed"

foundry_project Weth9.t.sol
DEPLOYED_CODE=$(tr -d '[:space:]' < "$deployed")
PORT_CODE=0x$(node -p "require('$repository/ports/weth9/artifact.json').deployedBytecode.object")
export DEPLOYED_CODE PORT_CODE
forge build > /dev/null

# The calls a second of the best of three whole runs of a command, which prints its calls thus.
rate() {
    local pattern=$1 best=0 start printed calls
    shift
    for _ in 1 2 3; do
        start=$(date +%s%N)
        printed=$("$@")
        calls=$(grep -oE "$pattern" <<< "$printed" | head -1 | tr -cd 0-9)
        best=$(printf '%s\n' "$best" $((calls * 1000000000 / ($(date +%s%N) - start))) | sort -n | tail -1)
    done
    echo "$best"
}
theirs=$(rate 'calls: [0-9]+' forge test --threads 1)
ours=$(rate '[0-9,]+ generated calls' "$shadowtest" test fuzz:: --seeds 1 --test-threads 1 \
    --config "$repository/ports/weth9/shadowtest.toml" --replaces "$deployed")
echo "forge: $theirs a second"
echo "shadowtest: $ours a second, $((ours / theirs)).$((10 * ours / theirs % 10))x"
