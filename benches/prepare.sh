# shellcheck shell=bash
# Sourced by each benchmark: takes the folder of recordings from its first argument, builds the
# command unless SHADOWTEST names a built one, and moves to a scratch folder.
# shellcheck disable=SC2034 # The benchmarks use these.
set -euo pipefail
recordings=$(realpath "${1:?name the folder of recordings}")
repository=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
target=$(cd "$repository" && realpath -m "${CARGO_TARGET_DIR:-target}")
[ -n "${SHADOWTEST:-}" ] || (cd "$repository" && cargo build --release --locked --package shadowtest-cli)
shadowtest=$(realpath "${SHADOWTEST:-$target/release/shadowtest}")
work=$(mktemp -d)
trap 'jobs -pr | xargs -r kill; rm -rf "$work"' EXIT
cd "$work"
unset ETH_RPC_URL ETHERSCAN_API_KEY "${!SHADOWTEST_@}"
export SHADOWTEST=$shadowtest SHADOWTEST_CACHE=$work/cache
fail() { echo "$*" >&2 && exit 1; }

# Serves the recordings at $url.
serve() {
    "$shadowtest" serve --fixtures "$recordings" --port 0 > serve.log 2>&1 &
    until url=$(grep -soE 'http://[0-9.:]+' serve.log); do
        kill -0 $! || fail "$(< serve.log)"
        sleep 0.1
    done
}

# Makes this folder a Foundry project with one of the tests in benches/forge.
foundry_project() {
    mkdir test
    cp "$repository/benches/forge/$1" test/
    # forge wants a native solc, so solcjs stands in for one.
    cat > solc << 'END'
#!/bin/sh
[ "$1" = --version ] && exec echo 'Version: 0.8.39+commit.00000000.Linux.g++'
cat > solc.in && solcjs --standard-json < solc.in > solc.out && grep -v '^>>>' solc.out
END
    chmod +x solc
    cat > foundry.toml << 'END'
[profile.default]
solc = "./solc"
offline = true
optimizer = true
evm_version = "cancun"
invariant = { runs = 4000, depth = 25 }
lint = { lint_on_build = false }
END
}
