#!/usr/bin/env bash
# How time and peak memory grow when the input is ten times as large.
#   cargo run --bin with-tools -- benches/scale.sh RECORDINGS
# RECORDINGS is a folder of mainnet recordings. Needs GNU time and curl. The first run takes two
# minutes more, to record 100,000 transactions from an anvil, and keeps them in target/scale.
# shellcheck source=benches/prepare.sh
. "$(dirname "$0")/prepare.sh"

blocks=400 per_block=250 generated=$target/scale
counter=0x000000000000000000000000000000000000c0de code=0x60015f54015f55

# Records blocks of calls to a counter: a tenth of them in 1/, and all in 10/.
generate() {
    local sender=0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266 url send nonce
    HOME=$work anvil --port 0 --no-mining > anvil.log &
    until url=http://$(grep -soP 'Listening on \K.+' anvil.log); do kill -0 $! && sleep 0.1 || exit; done
    cast rpc --rpc-url "$url" anvil_setCode "$counter" "$code" > /dev/null
    cast rpc --rpc-url "$url" evm_mine > /dev/null
    send='{"jsonrpc":"2.0","id":1,"method":"eth_sendTransaction","params":[{"from":"'$sender'",'
    send+='"to":"'$counter'","gas":"0xc350","gasPrice":"0x77359400","nonce":"0x%x"}]}\n'
    for ((nonce = 0; nonce < blocks * per_block; nonce += per_block)); do
        # shellcheck disable=SC2046,SC2059 # One request for each nonce.
        echo "[$(printf "$send" $(seq "$nonce" $((nonce + per_block - 1))) | paste -sd,)]" |
            curl -fsS -H content-type:application/json -d @- "$url" > /dev/null
        cast rpc --rpc-url "$url" evm_mine > /dev/null
    done
    # anvil's tracer is far slower than executing the blocks here.
    "$shadowtest" fetch blocks 2 $((blocks / 10)) --no-trace --rpc-url "$url" --out new/1 >&2
    cp -r new/1 new/10
    "$shadowtest" fetch blocks 2 "$blocks" --no-trace --rpc-url "$url" --out new/10 >&2
    kill $!
    wait $! || true
    mkdir -p "$target" && mv new "$generated"
}

# row LABEL PATTERN ONCE TENFOLD ARGUMENT... runs the command at each size, which stands for @ in
# the arguments. Its output must match PATTERN, with ONCE or TENFOLD for the @ there.
row() {
    local label=$1 pattern=$2 size start figures=()
    local -A expected=([1]=$3 [10]=$4)
    shift 4
    for size in 1 10; do
        rm -rf cache
        start=$(date +%s%N)
        command time -f %M -o peak "$shadowtest" "${@//@/$size}" > printed 2>&1 || fail "$label: $(tail printed)"
        figures+=($(($(date +%s%N) - start)) "$(< peak)")
        { tr -d , < printed && echo "$(grep -c '^replay::' printed) listed"; } > facts
        grep -qE "\b${pattern//@/${expected[$size]}}\b" facts ||
            fail "$label: expected ${pattern//@/${expected[$size]}}, after: $(tail printed)"
    done
    echo "${figures[@]}" | awk -v label="$label" '{
        printf "%-22s %8.3f s %5.0f MB %8.3f s %5.0f MB %6.1fx %6.1fx\n",
            label, $1 / 1e9, $2 * 1024 / 1e6, $3 / 1e9, $4 * 1024 / 1e6, $3 / $1, $4 / $2 }'
}
heading() { printf '\n%-22s %19s %19s %7s %7s\n' "$@" time memory; }
trials() { "$shadowtest" test --list "$@" | sed -n 's/: test$//p'; }

[ -d "$generated" ] || generate
ln -s "$generated" generated
all=$((blocks * per_block))
[ "$(trials replay:: --fixtures generated/10 | cut -d: -f7 | sort -u | wc -l)" = "$all" ] ||
    fail "$generated does not hold $all distinct transactions; remove it"
heading Transactions $((all / 10)) "$all"
row 'test --list' '@ listed' $((all / 10)) "$all" test --list --fixtures generated/@
row 'test replay::' '@ passed' $((all / 10)) "$all" test replay:: --fixtures generated/@
row 'test, every trial' '@ passed' "$(trials --fixtures generated/1 | wc -l)" \
    "$(trials --fixtures generated/10 | wc -l)" test --fixtures generated/@
row 'test --exact' '@ passed' 1 1 \
    test --exact "$(trials replay:: --fixtures generated/1 | tail -1)" --fixtures generated/@
echo "${code}00" > port.hex
port=(--replaces "$counter" --runtime port.hex --fixtures generated/@)
row 'test shadow::' '@ passed' $((all / 10)) "$all" test shadow:: "${port[@]}"
row gas '@ of @ transactions' $((all / 10)) "$all" gas "${port[@]}"
row 'certify --mutants 0' '@ identical' $((all / 10)) "$all" certify --mutants 0 "${port[@]}"

# The copies of a transaction share one trial, which checks them all. `gas` and `certify` shadow only
# one of them, so the rows above are the ones that show how those two grow.
mkdir -p given/{1,10} copies/10
ln -s "$recordings" given/1/1
for copy in {1..10}; do ln -s "$recordings" "given/10/$copy"; done
transactions=$(trials replay:: --fixtures given/1 | wc -l)
heading Recordings once 'ten times'
row pack 'with @ transactions' "$transactions" $((10 * transactions)) pack given/@ packed/@
cp -r packed/1 copies/1
for copy in {1..10}; do cp -r packed/1 "copies/10/$copy"; done
ln -s "$repository/ports/weth9" weth9
port=(--config weth9/shadowtest.toml --fixtures copies/@)
whole=$(trials chain:: --fixtures copies/1 | wc -l)
loading=$(trials shadow:: "${port[@]//@/1}" | wc -l)
row 'test replay::' '@ passed' "$transactions" "$transactions" test replay:: --fixtures copies/@
row 'test chain::' '@ passed' "$whole" "$whole" test chain:: --fixtures copies/@
row gas 'of @ transactions' "$loading" "$loading" gas "${port[@]}"
row 'certify --mutants 0' '@ ran the port' "$loading" "$loading" certify --mutants 0 "${port[@]}"
