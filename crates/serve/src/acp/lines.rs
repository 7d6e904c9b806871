//! The transport: one message a line, in bounded memory.

use std::io;

use agent_client_protocol::Lines;
use futures_util::{Sink, Stream, sink, stream};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

/// Room for a prompt with several images.
const LINE_LIMIT: u64 = 32 << 20;
/// Stands in for a line that cannot be read. It is no JSON, and so is answered with a parse error.
const UNREADABLE: &str = "a line that is over 32 MiB, or not UTF-8";

pub fn transport(
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
) -> Lines<impl Sink<String, Error = io::Error> + Send, impl Stream<Item = io::Result<String>> + Send> {
    let outgoing = sink::unfold(output, |mut output, line: String| async move {
        output.write_all((line + "\n").as_bytes()).await?;
        output.flush().await.map(|()| output)
    });
    let incoming = stream::try_unfold(BufReader::with_capacity(64 * 1024, input), |mut input| async move {
        Ok(next(&mut input).await?.map(|line| (line, input)))
    });
    Lines::new(outgoing, incoming)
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
            Ok(line) if !is_too_long => return Ok(Some(line.into())),
            _ => return Ok(Some(UNREADABLE.into())),
        }
    }
}
