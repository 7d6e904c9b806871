//! Starting a server's process.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::time::Duration;

use tenon_sandbox::{Companion, Error, Request};
use tenon_types::text;
use tokio::io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::net::unix::pipe;

use super::MESSAGE_LIMIT;
use super::plan::{Launch, Surroundings};

/// Between `SIGTERM` and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(1);

/// Also gives its output and its input.
pub(super) async fn start(
    launch: &Launch,
    around: &Surroundings,
) -> Result<(Companion, DuplexStream, pipe::Sender), Error> {
    if launch.cwd.starts_with(&around.folder) {
        let cwd = launch.cwd.clone();
        // A failure shows when the folder is entered.
        let _ =
            tokio::task::spawn_blocking(|| DirBuilder::new().recursive(true).mode(0o700).create(cwd)).await;
    }
    let request = Request {
        program: launch.program.clone(),
        arguments: launch.arguments.clone(),
        cwd: launch.cwd.clone(),
        env: Some(launch.env.clone()),
        grace: GRACE,
        ..Request::default()
    };
    let (process, output, input) = Companion::start(&around.helper, &request, Vec::new()).await?;
    let (mended, writer) = tokio::io::duplex(64 << 10);
    tokio::spawn(mend(output, writer));
    Ok((process, mended, input))
}

/// A line that cannot be parsed would leave its request waiting.
async fn mend(output: pipe::Receiver, mut mended: DuplexStream) -> io::Result<()> {
    let mut output = BufReader::new(output);
    loop {
        let mut line = Vec::new();
        if (&mut output).take(MESSAGE_LIMIT as u64).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        text::mend_surrogates(&mut line);
        mended.write_all(&line).await?;
        // A flood of lines must not hold up the session.
        tokio::task::coop::consume_budget().await;
    }
}
