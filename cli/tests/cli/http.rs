//! The client's HTTP, against a server that answers with given bytes.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::time::{Duration, Instant};

use shadowtest::node::Node;

const RESULT: &[u8] = br#"{"jsonrpc":"2.0","id":1,"result":"0x7"}"#;

/// A node that answers each request in turn with a head, and a result after so many spaces.
fn answering(answers: &'static [(&'static str, u64)]) -> Node {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let node = Node::new(&listener.local_addr().unwrap().to_string()).unwrap();
    std::thread::spawn(move || -> io::Result<()> {
        for &(head, spaces) in answers {
            let mut stream = listener.accept()?.0;
            stream.peek(&mut [0])?;
            let length = spaces + RESULT.len() as u64;
            write!(
                stream,
                "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n"
            )?;
            io::copy(&mut io::repeat(b' ').take(spaces).chain(RESULT), &mut stream)?;
            // Closing with the request unread would reset the connection.
            let _ = stream.read_to_end(&mut Vec::new());
        }
        Ok(())
    });
    node
}

#[test]
fn a_busy_node_is_left_alone_for_as_long_as_it_asks() {
    let (node, began) =
        (answering(&[("429 -\r\nretry-after: 1", 0), ("200 -", 0)]), Instant::now());
    assert_eq!(node.chain_id().unwrap(), 7);
    assert!(began.elapsed() >= Duration::from_secs(1));
}

#[test]
fn an_answer_over_the_limit_is_refused() {
    let error = answering(&[("200 -", 512 << 20)]).chain_id().unwrap_err();
    assert!(error.to_string().contains("the answer is over the limit of 512 MiB"), "{error}");
}
