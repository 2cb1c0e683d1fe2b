//! Setting a folder up.

use crate::common::{EXAMPLE_NODE, Sandbox};

#[test]
fn it_adds_to_a_crate_and_overwrites_nothing() {
    let sandbox = Sandbox::new();
    let (root, member) = (
        "# Mine.\n[workspace]\nmembers = ['app']\n",
        "[package]\nname = 'app' # Mine.\n\n[dev-dependencies]\nserde = '1'\n",
    );
    sandbox.write("Cargo.toml", root);
    sandbox.write("app/Cargo.toml", member);
    sandbox.write("app/shadowtest.toml", "# Mine.");
    sandbox.run(&["init"]).fails().says("run this in a member's folder");
    assert!(!sandbox.path("shadowtest.toml").exists());

    sandbox.run(&["init", "app"]).passes().says("kept shadowtest.toml").says("extended Cargo.toml");
    let files =
        || ["Cargo.toml", "app/Cargo.toml", "app/shadowtest.toml"].map(|file| sandbox.read(file));
    let [new_root, new_member, manifest] = &files();
    assert!(
        new_root.starts_with(root)
            && new_root.contains("[profile.dev.package.\"*\"]\nopt-level = 3"),
        "{new_root}"
    );
    assert!(
        new_member.starts_with(member)
            && new_member.contains("harness = false")
            && !new_member.contains("profile"),
        "{new_member}"
    );
    assert_eq!(manifest, "# Mine.");
    let once = files();
    sandbox.run(&["init", "app"]).passes().omits("extended").omits("created");
    assert_eq!(files(), once);
}

#[test]
fn without_a_port_the_manifest_still_replays() {
    let sandbox = Sandbox::new();
    sandbox.run(&["init"]).passes();
    sandbox.run(&["test"]).fails().says("shadowtest fetch blocks");
    sandbox.run(&["fetch", "blocks", "6", "--rpc-url", &EXAMPLE_NODE.url()]).passes();
    sandbox.run(&["test"]).passes().says("chain::6");
}
