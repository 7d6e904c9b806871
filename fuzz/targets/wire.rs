//! The frames of the engine protocol, and the shapes in them.

#![no_main]

use std::io::{Cursor, Read};

use serde_json::Value;
use tenon_wire::shapes::{self, parse};
use tenon_wire::{Peer, RpcError, SendLimits, results, transcript};

fn read(params: &Value) -> Result<Value, RpcError> {
    let _ = (parse::<shapes::Initialize>(params), parse::<shapes::SubmitTurn>(params));
    let _ = (parse::<shapes::Event>(params), parse::<shapes::ExecuteTools>(params));
    results::from_wire(params).map(results::capped).as_ref().map(results::to_wire);
    let session = parse::<shapes::CreateSession>(params)?;
    transcript::to_messages(session.initial_messages.0.unwrap_or_default());
    Ok(params.clone())
}

// Whatever comes in, the connection ends, and each line that goes out is a response with one outcome.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut answers, output) = std::io::pipe().unwrap();
    let (peer, mut inbox) = Peer::start(Cursor::new(input.to_vec()), output, SendLimits::ENGINE).unwrap();
    let mut written = String::new();
    std::thread::scope(|threads| {
        threads.spawn(|| answers.read_to_string(&mut written).unwrap());
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            while let Some(message) = inbox.next().await {
                let answer = read(&message.params);
                message.responder.into_iter().for_each(|responder| responder.respond(answer.clone()));
            }
            peer.close().await;
        });
    });
    for line in written.split_terminator('\n') {
        let frame: Value = serde_json::from_str(line).unwrap();
        assert!(frame["id"].is_u64() && frame["result"].is_object() != frame["error"].is_object(), "{line}");
    }
});
