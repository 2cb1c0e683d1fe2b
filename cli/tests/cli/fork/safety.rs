//! What a fork refuses, and what it never shows.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use shadowtest_testkit::{Anvil, post, tools};

use super::{Flaky, Fork, event, hex};
use crate::common::Sandbox;

/// The status line of the answer to a request with these headers.
fn status_line(fork: &Fork, headers: &str, body: &str) -> String {
    let mut stream = TcpStream::connect(fork.0.trim_start_matches("http://")).unwrap();
    let length = body.len();
    let _ = write!(
        stream,
        "{headers}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n{body}"
    );
    let mut line = [0; 12];
    stream.read_exact(&mut line).unwrap();
    String::from_utf8_lossy(&line[9..]).into()
}

#[test]
fn foreign_pages_and_oversized_requests_are_refused() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let fork = Fork::following(
        &sandbox,
        &anvil.url,
        &["--mode", "none", "--allow-origin", "https://app.example"],
    );
    assert!(fork.0.starts_with("http://127.0.0.1:"));
    let request = json!({ "jsonrpc": "2.0", "id": 1, "method": "eth_chainId" });
    let upgrade = "GET / HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: websocket\r\n\
                   sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==";
    for (origin, allowed) in [
        ("http://localhost:3000", true),
        ("http://[::1]", true),
        ("chrome-extension://wallet", true),
        ("https://app.example", true),
        ("https://other.example", false),
        ("http://localhost.other.example", false),
        ("http://10.1.2.3", false),
        ("null", false),
    ] {
        let plain = format!("POST / HTTP/1.1\r\nhost: localhost\r\norigin: {origin}");
        assert_eq!(
            status_line(&fork, &plain, &request.to_string()),
            if allowed { "200" } else { "403" },
            "{origin}"
        );
        assert_eq!(
            status_line(&fork, &format!("{upgrade}\r\norigin: {origin}"), ""),
            if allowed { "101" } else { "403" }
        );
    }
    assert_eq!(
        status_line(&fork, "POST / HTTP/1.1\r\nhost: rebound.example", &request.to_string()),
        "403"
    );
    assert_eq!(
        status_line(&fork, "POST / HTTP/1.1\r\nhost: localhost", &" ".repeat((8 << 20) + 1)),
        "413"
    );

    let batch = |size| post(&fork.0, &Value::Array(vec![request.clone(); size]));
    assert!(batch(1000)[999]["result"].is_string() && batch(1001)["error"].is_object());
    fork.refuses("anvil_mine", json!([hex(1 << 40)]), "the limit is");
    let long = Anvil::start(&["--number", "20000"]);
    let fork = Fork::following(&Sandbox::new(), &long.url, &[]);
    fork.refuses("eth_getLogs", json!([{ "fromBlock": "0x1" }]), "the limit is 10000 blocks");
}

#[test]
fn a_key_in_the_url_is_in_no_error_log_or_file() {
    const KEY: &str = "Zx81kQp0secretKey";
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let flaky = Flaky::before(&anvil.url);
    let fork = Fork::following(
        &sandbox,
        &format!("{}/v2/{KEY}", flaky.proxy.url),
        &["--log-level", "debug"],
    );
    fork.step(&anvil);
    flaky.set_down(true);
    let error = fork.refuses(
        "eth_getBalance",
        json!([alloy_primitives::Address::repeat_byte(9)]),
        "no such key in",
    );
    event(&sandbox, "following_paused");
    let said = format!(
        "{error} {} {} {}",
        fork.status(),
        fork.greeting,
        sandbox.run(&["mirage", "stats"]).says("paused").text
    );
    assert!(!said.contains(KEY), "{said}");
    let found = tools::command("grep").args(["-r", KEY]).arg(sandbox.path("")).output().unwrap();
    assert_eq!(found.status.code(), Some(1), "{found:?}");
}
