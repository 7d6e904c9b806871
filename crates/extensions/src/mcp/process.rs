//! Starting a server's process.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::time::Duration;

use tenon_sandbox::{Companion, Error, Request};
use tokio::net::unix::pipe;

use super::target::{ServerCommand, ServerEnvironment};

/// Between `SIGTERM` and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(1);

/// Also gives its output and its input.
pub(super) async fn start(
    launch: &ServerCommand,
    around: &ServerEnvironment,
) -> Result<(Companion, pipe::Receiver, pipe::Sender), Error> {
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
    Companion::start(&around.helper, &request, Vec::new()).await
}
