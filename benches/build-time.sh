#!/usr/bin/env bash
# The CPU time of the README's first command and of `cargo install`, each from an empty build folder,
# for this checkout and for another commit.
#   benches/build-time.sh COMMIT
set -euo pipefail
repository=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/other"
git -C "$repository" archive "${1:?name a commit}" | tar -xC "$work/other"

measure() {
    local TIMEFORMAT="%U s user, %S s system, %R s in all: $*"
    rm -rf "$work/target"
    time CARGO_TARGET_DIR=$work/target "$@" > "$work/log" 2>&1 || { cat "$work/log" && exit 1; }
}

for checkout in "$work/other" "$repository"; do
    cd "$checkout"
    pwd
    cargo fetch --locked --quiet
    read -ra first < <(grep -m 1 '^cargo ' README.md | sed 's/ *#.*//')
    measure "${first[@]}"
    measure cargo install --locked --force --root "$work/root" --path cli
done
