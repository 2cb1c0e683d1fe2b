//! The trials that shadowtest.toml describes.

fn main() -> std::process::ExitCode {
    shadowtest_harness::Harness::new().run()
}
