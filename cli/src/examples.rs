//! The examples at the end of each command's help. The tests run them all.

pub(crate) const TEST: &str = "Examples:
  shadowtest test                     every trial of shadowtest.toml
  shadowtest test shadow:: --list     the names of those of one kind
  shadowtest test ::24::2::           those of one transaction
  shadowtest test --replaces deployed.hex --runtime port.hex";

pub(crate) const CERTIFY: &str = "Examples:
  shadowtest certify --out vault.html
  shadowtest certify --results gathered     from what workers have found";

pub(crate) const TRACE: &str = "Examples:
  shadowtest trace 24::2
  shadowtest trace 24::2 --json";

pub(crate) const GAS: &str = "Examples:
  shadowtest gas
  shadowtest gas --selector deposit";

pub(crate) const INIT: &str = "Examples:
  shadowtest init --replaces ADDRESS --runtime src/Port.sol";

pub(crate) const FETCH: &str = "Examples:
  shadowtest fetch blocks latest 100 --touching ADDRESS --rpc-url URL
  shadowtest fetch tx HASH --out tx.json --rpc-url URL
  shadowtest fetch code ADDRESS --rpc-url URL";

pub(crate) const SERVE: &str = "Examples:
  shadowtest serve --fixtures fixtures/recordings";

pub(crate) const MIRAGE: &str = "Examples:
  shadowtest mirage --rpc-url URL                      follow from the head
  shadowtest mirage --rpc-url URL --from-block N       play history, a block at each evm_mine
  shadowtest mirage --fixtures fixtures/recordings     play recordings, with no network
  shadowtest mirage --rpc-url URL --strategy STRATEGY.md --dry-run";

pub(crate) const PACK: &str = "Examples:
  shadowtest pack fixtures all.pack";

pub(crate) const COMPLETIONS: &str = "Examples:
  shadowtest completions bash > ~/.local/share/bash-completion/completions/shadowtest
  shadowtest completions fish > ~/.config/fish/completions/shadowtest.fish";
