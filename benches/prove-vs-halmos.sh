#!/usr/bin/env bash
# The time to prove the ERC-20 functions of two ports, by shadowtest and by Halmos 0.3.3.
#   cargo run --bin with-tools -- benches/prove-vs-halmos.sh RECORDINGS
# RECORDINGS is a folder of mainnet recordings, in which the last block uses WETH9 and USDT.
# Halmos is installed from PyPI, unless it is on the path.
# shellcheck source=benches/prepare.sh
. "$(dirname "$0")/prepare.sh"
serve
if ! command -v halmos > /dev/null; then
    python3 -m venv halmos && halmos/bin/pip install --quiet halmos==0.3.3
    PATH=$PATH:$work/halmos/bin
fi
foundry_project Equivalence.t.sol

# The milliseconds of the best of three whole runs of a command, each with an empty cache.
best() {
    local start
    for _ in 1 2 3; do
        rm -rf "$SHADOWTEST_CACHE/proofs"
        start=$(date +%s%N)
        timeout 60 "$@" > printed 2>&1 || fail "$(grep -m1 -E 'FAIL|TIMEOUT|ERROR' printed)"
        echo $((($(date +%s%N) - start) / 1000000))
    done | sort -n | head -1
}

for port in weth9:0xC02aaA39b223FE8D0A0e5C4F27eAD9083C756Cc2 \
    usdt:0xdAC17F958D2ee523a2206206994597C13D831ec7; do
    name=${port%:*} deployed=$work/${port%:*}.hex
    "$shadowtest" fetch code "${port#*:}" --rpc-url "$url" --out "$deployed" > /dev/null
    code=$(node -p "require('$repository/ports/$name/artifact.json').deployedBytecode.object")
    printf 'DEPLOYED_CODE=%s\nPORT_CODE=0x%s\n' "$(tr -d '[:space:]' < "$deployed")" "$code" > .env
    for function in 'balanceOf(address)' 'allowance(address,address)' 'approve(address,uint256)' \
        'transfer(address,uint256)' 'transferFrom(address,address,uint256)'; do
        check=${function%%(*}
        ours=$(best "$shadowtest" test --exact "prove::$name::$function" \
            --config "$repository/ports/$name/shadowtest.toml" --replaces "$deployed")
        grep -q '1 of 1 functions proved' printed || fail "$(< printed)"
        if theirs=$(best halmos --function "check${check^}\("); then
            own=$(grep -oE 'time: [0-9.]+s' printed | head -1)
            echo "$name $check: Halmos $theirs ms (its own $own), shadowtest $ours ms, $((theirs / ours))x"
        else
            echo "$name $check: Halmos gives no pass in 60 s, as shown above, shadowtest $ours ms"
        fi
    done
done
