//! Real clients, which the scripts in `cli/tests/clients` drive.

use shadowtest_testkit::defi::{Tokens, Uniswap};
use shadowtest_testkit::{Anvil, tools};

use super::Fork;
use crate::common::{Sandbox, repository};

fn run(script: &str) {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&["--steps-tracing"]));
    let uniswap = Uniswap::deploy(&anvil, &Tokens::deploy(&anvil));
    let fork = Fork::following(&sandbox, &anvil.url.replace("http", "ws"), &["--relay-pending"]);
    tools::run(
        sandbox
            .command("tsx")
            .env("NODE_PATH", tools::FOLDER.join("node_modules"))
            .arg(repository(&format!("cli/tests/clients/{script}")))
            .args([&anvil.url, &fork.0, &uniswap.pair.to_string(), &uniswap.router.to_string()]),
    );
}

#[test]
fn viem_works_unmodified() {
    run("viem.test.ts");
}

#[test]
fn ethers_works_unmodified() {
    run("ethers.test.ts");
}

#[test]
fn cast_works_unmodified() {
    run("cast.test.ts");
}

#[test]
fn answers_have_the_shape_of_anvils() {
    run("shapes.test.ts");
}
