//! The transport: one message a line, in bounded memory.

use std::io;

use agent_client_protocol::Lines;
use futures_util::{Sink, Stream, sink, stream};
use tenon_types::text;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::watch;

/// Room for a prompt with several images.
const LINE_LIMIT: u64 = 32 << 20;
/// Stands in for a line that cannot be read. It is no JSON, and so is answered with a parse error.
const UNREADABLE: &str = "a line that is too large, or not UTF-8";
/// The library queues whatever it is given. So after this many lines, the next waits until all is written.
const READ_AHEAD: usize = 256;

pub fn transport(
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
) -> Lines<impl Sink<String, Error = io::Error> + Send, impl Stream<Item = io::Result<String>> + Send> {
    let (outgoing, incoming) = halves(input, output);
    Lines::new(outgoing, incoming)
}

fn halves(
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
) -> (impl Sink<String, Error = io::Error> + Send, impl Stream<Item = io::Result<String>> + Send) {
    let (is_writing, writer) = watch::channel(false);
    let outgoing = sink::unfold((output, is_writing), |(mut output, is_writing), line: String| async move {
        is_writing.send_replace(true);
        output.write_all((line + "\n").as_bytes()).await?;
        output.flush().await?;
        is_writing.send_replace(false);
        Ok((output, is_writing))
    });
    let start = (BufReader::with_capacity(64 * 1024, input), writer, 1_usize);
    let incoming = stream::try_unfold(start, |(mut input, mut writer, number)| async move {
        if number.is_multiple_of(READ_AHEAD) {
            tokio::task::yield_now().await;
            let _ = writer.wait_for(|is_writing| !is_writing).await;
        }
        Ok(next(&mut input).await?.map(|line| (line, (input, writer, number + 1))))
    });
    (outgoing, incoming)
}

async fn next(input: &mut BufReader<impl AsyncRead + Unpin>) -> io::Result<Option<String>> {
    let mut is_too_long = false;
    loop {
        let mut line = Vec::new();
        let length = (&mut *input).take(LINE_LIMIT).read_until(b'\n', &mut line).await?;
        if length as u64 == LINE_LIMIT && !line.ends_with(b"\n") {
            is_too_long = true;
            continue;
        }
        match str::from_utf8(&line).map(|line| line.trim_start_matches('\u{feff}').trim_ascii()) {
            _ if length == 0 => return Ok(None),
            Ok("") if !is_too_long => {}
            Ok(line) if !is_too_long && !text::has_too_many_values(line.as_bytes()) => {
                return Ok(Some(line.into()));
            }
            _ => return Ok(Some(UNREADABLE.into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::{FutureExt, SinkExt, StreamExt};

    use super::*;

    #[tokio::test]
    async fn a_client_that_does_not_read_is_read_only_so_far() {
        let (output, mut client) = tokio::io::duplex(1);
        let (outgoing, incoming) = halves(io::Cursor::new("{}\n".repeat(1000)), output);
        let (mut outgoing, mut incoming) = (pin!(outgoing), pin!(incoming));
        let mut answer = outgoing.send("answer".into());
        assert!((&mut answer).now_or_never().is_none());
        let read = (0..2000).filter_map(|_| incoming.next().now_or_never()).count();
        assert_eq!(read, READ_AHEAD - 1);

        let mut heard = [0; 7];
        tokio::try_join!(answer, client.read_exact(&mut heard)).unwrap();
        assert_eq!(read + incoming.count().await, 1000);
    }
}
