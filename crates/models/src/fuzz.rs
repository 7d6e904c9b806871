//! What the fuzzer asserts of any answer.

use crate::api::dialect;
use crate::reader::ReplyReader;
use crate::{Adapter, Endpoint};

/// On each API, the pieces in which a body arrives change neither its text nor whether it is a reply.
pub fn stream(body: &[u8]) {
    for adapter in [Adapter::ChatCompletions, Adapter::Responses, Adapter::Messages] {
        let endpoint = Endpoint { adapter, ..Endpoint::fake() };
        let read = |size: usize| {
            let mut reader = ReplyReader::new(&endpoint, dialect(adapter)?.decoder(&endpoint));
            let mut text = String::new();
            let mut on_text = |more: &str| text += more;
            body.chunks(size).try_for_each(|piece| reader.push(piece, &mut on_text).map(drop)).ok()?;
            reader.finish(&mut on_text).ok().map(|_| text)
        };
        assert_eq!(read(usize::MAX), read(1 + body.len() % 7), "{adapter:?}");
    }
}

#[test]
fn the_claim_holds_of_a_usual_stream() {
    stream(b"data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"},\"finish_reason\":\"stop\"}]}\r\n\r\ndata: [DONE]");
}
