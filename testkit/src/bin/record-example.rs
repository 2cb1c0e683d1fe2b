//! Records `fixtures/recordings` anew: `cargo run --bin record-example`.

use shadowtest::node::{Node, Recorder};
use shadowtest::recording::PackWriter;
use shadowtest_testkit::example::Example;
use shadowtest_testkit::{Anvil, tools};

fn main() -> shadowtest::Result<()> {
    let anvil = Anvil::start(&[]);
    let last = Example::deploy(&anvil).trade(&anvil, 30);
    let recorder = Recorder::new(Node::new(&anvil.url)?, Default::default(), true);
    let mut writer = PackWriter::small();
    for number in 1..=last {
        writer.add(&recorder.block(number)?)?;
    }
    let path =
        tools::repository().join("fixtures/recordings").join(PackWriter::name_for(&(1..=last)));
    let _ = std::fs::remove_file(&path);
    let bytes = writer.write(&path)?;
    println!("recorded {last} blocks in {} ({bytes} bytes)", path.display());
    Ok(())
}
