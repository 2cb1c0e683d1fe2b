#!/usr/bin/env bash
# One real transaction with a warm cache, by shadowtest and by `cast run`, from process start.
#   cargo run --bin with-tools -- benches/replay-vs-cast.sh RECORDINGS
# RECORDINGS is a folder of mainnet recordings. Needs curl and hyperfine. Settings:
#   BLOCK       a block that is recorded along with its parent, whose header cast asks for
#   RUNS        how many runs each best time is taken from
#
# cast's node is `shadowtest serve`. Even with a warm cache cast asks it for the block, so the time
# of those answers is taken off cast's. `cast run` also executes the block's earlier transactions;
# `--quick` does not, and is timed only where its trace is the same. cast prints that trace, while
# shadowtest compares the outcome with the recording.
# shellcheck source=benches/prepare.sh
. "$(dirname "$0")/prepare.sh"
block=${BLOCK:-24628608} runs=${RUNS:-20}
# Offline, cast does not wait for a web service to name selectors.
export HOME=$work FOUNDRY_OFFLINE=true

mapfile -t trials < <("$shadowtest" test --list "replay::$block::" --fixtures "$recordings" | sed -n 's/: test$//p')
((${#trials[@]})) || fail "no transaction of block $block is recorded"
serve

# best PATTERN COMMAND... is the least microseconds of the runs after a first, which fills the cache.
# The first and the last must print PATTERN.
best() {
    local pattern=$1
    shift
    "$@" > first 2>&1 || fail "$(tail first)"
    hyperfine --shell none --runs "$runs" --output ./printed --export-csv times "${*@Q}" > timed 2>&1 || fail "$(< timed)"
    [ "$(grep -lE "$pattern" first printed | wc -l)" = 2 ] || fail "expected $pattern, after: $(tail printed)"
    awk -F, 'END { printf "%d\n", $(NF - 1) * 1e6 }' times
}

# answer METHOD PARAMS is the least microseconds that the node takes to answer.
answer() {
    for ((run = 0; run < runs; run++)); do
        curl -fsS -o /dev/null -w '%{time_connect} %{time_total}\n' -H content-type:application/json \
            -d '{"jsonrpc":"2.0","id":1,"method":"'"$1"'","params":['"$2"']}' "$url"
    done | awk '{ printf "%d\n", ($2 - $1) * 1e6 }' | sort -n | sed -n 1p
}

printf 'Block %s, with %s transactions; milliseconds\n' "$block" "${#trials[@]}"
format='%5s %8s %10s %9s %6s %8s %6s %10s\n'
# shellcheck disable=SC2059
printf "$format" index gas shadowtest 'cast run' ratio --quick ratio 'taken off'
for index in 1 $((${#trials[@]} / 2)) $((${#trials[@]} - 1)); do
    trial=${trials[index]} hash=${trials[index]##*:}
    cast=(cast run "$hash" --rpc-url "$url" --no-rpc-rate-limit --no-proxy --disable-labels)
    gas=$(cast receipt "$hash" gasUsed --rpc-url "$url")
    ours=$(best 'ok\. 1 passed' "$shadowtest" test --exact "$trial" --fixtures "$recordings")
    full=$(best "^Gas used: $gas$" "${cast[@]}")
    [ -e ".foundry/cache/rpc/mainnet/$((block - 1))" ] || fail "cast has kept no cache"
    trace=$(sed -n '/^Traces:/,$p' printed) quick=0
    if [ "$("${cast[@]}" --quick 2>&1 | sed -n '/^Traces:/,$p')" = "${trace:?}" ]; then
        quick=$(best "^Gas used: $gas$" "${cast[@]}" --quick)
    fi
    # The nine requests of a warm run. The gas price is as cheap as the chain's id.
    node=$(($(answer eth_getTransactionByHash "\"$hash\"") + 5 * $(answer eth_chainId '') +
        $(answer eth_getBlockByNumber "$(printf '"%#x",true' "$block")") +
        2 * $(answer eth_getBlockByNumber "$(printf '"%#x",false' $((block - 1)))")))
    echo "$index $gas $ours $full $quick $node" | awk -v format="$format" '
        function ms(time) { return sprintf("%.1f", time / 1000) }
        function ratio(time) { return sprintf("%.1fx", time / $3) }
        { printf format, $1, $2, ms($3), ms($4 - $6), ratio($4 - $6),
            $5 ? ms($5 - $6) : "differs", $5 ? ratio($5 - $6) : "", ms($6) }'
done
