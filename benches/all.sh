#!/usr/bin/env bash
# Every comparison in docs/performance.md.
#   cargo run --bin with-tools -- benches/all.sh RECORDINGS
# RECORDINGS is a folder of mainnet recordings. Each script says what else it needs.
# shellcheck source=benches/prepare.sh
. "$(dirname "$0")/prepare.sh"
"$shadowtest" pack "$recordings" packs
(cd "$repository" && SHADOWTEST_FIXTURES=$work/packs cargo bench --locked --bench replay --bench mirage)
for script in fuzz-vs-forge prove-vs-halmos replay-vs-cast mirage-vs-anvil; do
    "$repository/benches/$script.sh" packs
done
"$repository/benches/prove-recompiled.sh"
"$repository/benches/scale.sh" "$recordings"
