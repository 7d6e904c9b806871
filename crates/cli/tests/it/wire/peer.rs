//! The limits on what a peer sends, which no well-behaved turn reaches.

use std::io::pipe;

use serde_json::json;
use tenon_wire::{Peer, SendError, SendLimits};
use tokio::task::JoinSet;

use super::MIB;

#[tokio::test]
async fn what_is_too_long_or_too_much_fails_at_the_sender() {
    let ((host_in, engine_out), (engine_in, host_out)) = (pipe().unwrap(), pipe().unwrap());
    let (_host, mut inbox) = Peer::start(host_in, host_out, SendLimits::HOST).unwrap();
    let (engine, mut responses) = Peer::start(engine_in, engine_out, SendLimits::ENGINE).unwrap();
    tokio::spawn(async move { responses.next().await.is_none() });
    let long = json!({"x": "x".repeat(MIB)});
    assert_eq!(engine.request("long", &long).await, Err(SendError::TooLong));

    let (mut requests, mut held) = (JoinSet::new(), Vec::new());
    for _ in 0..256 {
        let engine = engine.clone();
        requests.spawn(async move { engine.request("wait", &json!({})).await });
        held.push(inbox.next().await.unwrap().responder.unwrap());
    }
    assert_eq!(engine.request("more", &json!({})).await, Err(SendError::Congested));
    held.pop().unwrap().respond(Ok(long));
    let Err(SendError::Refused(refusal)) = requests.join_next().await.unwrap().unwrap() else { panic!() };
    assert_eq!(refusal.code, -32603);
}

#[tokio::test]
async fn a_peer_that_does_not_read_cannot_fill_the_memory() {
    for (size, most) in [(MIB - 100, 4), (1000, 500)] {
        let (_unread, output) = pipe().unwrap();
        let (host, _inbox) = Peer::start(std::io::empty(), output, SendLimits::HOST).unwrap();
        let params = json!({"x": "x".repeat(size)});
        assert_eq!((0..=most).find_map(|_| host.notify("note", &params).err()), Some(SendError::Congested));
    }
}
