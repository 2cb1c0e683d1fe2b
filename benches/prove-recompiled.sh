#!/usr/bin/env bash
# How many functions of well-known contracts are proved the same when they are built in other ways.
#   cargo run --bin with-tools -- benches/prove-recompiled.sh
# The sources come from npm. Immutables are zero in both codes.
set -- .
# shellcheck source=benches/prepare.sh
. "$(dirname "$0")/prepare.sh"
npm install --silent --ignore-scripts --legacy-peer-deps --prefix . \
    @openzeppelin/contracts@4.9.6 @safe-global/safe-contracts@1.4.1 @morpho-org/morpho-blue@1.0.0
sed -i 's/^pragma solidity 0/pragma solidity ^0/' node_modules/@morpho-org/morpho-blue/src/Morpho.sol

tokens=@openzeppelin/contracts/token
declare -A sources=(
    [ERC20]="import '$tokens/ERC20/ERC20.sol'; contract C is ERC20('', '') {}"
    [ERC721]="import '$tokens/ERC721/ERC721.sol'; contract C is ERC721('', '') {}"
    [ERC4626]="import '$tokens/ERC20/extensions/ERC4626.sol'; contract C is ERC4626(IERC20(msg.sender)) { constructor() ERC20('', '') {} }"
    [Safe]="import '@safe-global/safe-contracts/contracts/Safe.sol'; contract C is Safe {}"
    [Morpho]="import '@morpho-org/morpho-blue/src/Morpho.sol'; contract C is Morpho(msg.sender) {}"
)

# Prints the runtime code of a contract, given the npm package of a solc and its settings.
build() {
    printf '{"language": "Solidity", "sources": {"C.sol": {"content": "%s"}}, "settings": {%s,
        "outputSelection": {"C.sol": {"C": ["evm.deployedBytecode.object"]}}}}' "${sources[$1]}" "$3" > input.json
    node "$(dirname "$(command -v solcjs)")/../$2/solc.js" --standard-json --base-path . \
        --include-path node_modules < input.json > output.json
    grep -oP '"object":"\K[0-9a-f]+' output.json
}

optimised='"optimizer": {"enabled": true, "runs": 200}'
for contract in ERC20 ERC721 ERC4626 Safe Morpho; do
    build $contract solc-0.8.19 "$optimised" > deployed.hex
    for variant in runs ir solc; do
        case $variant in
            runs) build $contract solc-0.8.19 "${optimised/200/999999}" ;;
            ir) build $contract solc-0.8.19 "\"viaIR\": true, $optimised" ;;
            solc) build $contract solc "$optimised" ;;
        esac > port.hex || { echo "$contract, $variant: solc cannot build it" && continue; }
        start=$(date +%s%N)
        "$shadowtest" test prove:: --replaces deployed.hex --runtime port.hex > printed || true
        echo "$contract, $variant:$(grep 'functions proved' printed), $((($(date +%s%N) - start) / 1000000)) ms"
    done
done
