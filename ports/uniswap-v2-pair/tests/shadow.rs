//! The trials that shadowtest.toml describes.

fn main() -> std::process::ExitCode {
    shadowtest_harness::Harness::new()
        .extend("uniswap-v2-pair", shadowtest_port_uniswap_v2_pair::extension())
        .run()
}
