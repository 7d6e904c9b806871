//! Starting a server's process.

use std::time::Duration;

use tenon_sandbox::{Companion, Error, Request};
use tenon_types::layout;
use tokio::net::unix::pipe;

use super::target::{ServerCommand, ServerEnvironment};

/// Between `SIGTERM` and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(1);

/// Also gives its output and its input.
pub(super) async fn start(
    command: &ServerCommand,
    around: &ServerEnvironment,
) -> Result<(Companion, pipe::Receiver, pipe::Sender), Error> {
    if command.cwd.starts_with(&around.folder) {
        let cwd = command.cwd.clone();
        // A failure shows when the folder is entered.
        let _ = tokio::task::spawn_blocking(move || layout::create_private_folder(&cwd)).await;
    }
    let request = Request {
        program: command.program.clone(),
        arguments: command.arguments.clone(),
        cwd: command.cwd.clone(),
        env: Some(command.env.clone()),
        grace: GRACE,
        ..Request::default()
    };
    Companion::start(&around.helper, &request, Vec::new()).await
}
