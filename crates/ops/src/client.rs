//! Calling the Controller, which is started if it is not running.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::Value;
use tenon_types::{Code, Fault, TurnId, layout, text};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::Command;

use crate::protocol::{self, Answer, Call, CallerContext, Connection, Greeting, Request, VERSION};
use crate::{ControllerStatus, Effect, Operation};

/// The error of a Controller that finds another in its place.
pub const CONTROLLER_RUNNING: Code = Code::new("controller_running");
pub const CONTROLLER_OUTDATED: Code = Code::new("controller_outdated");
/// The answer to what was still waiting when the Controller was told to stop.
pub const CONTROLLER_STOPPED: Code = Code::new("controller_stopped");

/// How long a Controller may take to greet, or the one before it to end.
const TIMEOUT: Duration = Duration::from_secs(45);
/// How often a call is made again after the Controller died in it.
const RESTARTS: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
enum StartPolicy {
    Always,
    AfterCrash,
}

#[derive(Clone)]
pub struct Client {
    pub state_dir: PathBuf,
    pub caller: CallerContext,
    /// The program and arguments that start a Controller. It prints one line of JSON: an error, or
    /// anything else once it listens.
    pub starter: (PathBuf, Vec<std::ffi::OsString>),
}

impl Client {
    pub async fn call<O: Operation>(&self, input: &O, request_id: Option<&str>) -> Result<O::Output, Fault> {
        self.call_typed(input, request_id, StartPolicy::Always).await
    }

    /// For a view that keeps itself current. It starts a Controller only in place of one that has died.
    pub async fn call_unless_stopped<O: Operation>(&self, input: &O) -> Result<O::Output, Fault> {
        self.call_typed(input, None, StartPolicy::AfterCrash).await
    }

    async fn call_typed<O: Operation>(
        &self,
        input: &O,
        request_id: Option<&str>,
        start: StartPolicy,
    ) -> Result<O::Output, Fault> {
        let input = serde_json::to_value(input).map_err(|error| unreachable(&error))?;
        serde_json::from_value(self.send(O::PATH, input, request_id, start).await?)
            .map_err(|error| unreachable(&error))
    }

    /// A change always gets a request id, so that it can be sent again if the Controller dies in it.
    pub async fn call_path(&self, path: &str, input: Value, request_id: Option<&str>) -> Answer {
        self.send(path, input, request_id, StartPolicy::Always).await
    }

    async fn send(&self, path: &str, input: Value, request_id: Option<&str>, start: StartPolicy) -> Answer {
        let is_change = crate::spec(path)?.effect != Effect::Read;
        let request_id =
            is_change.then(|| request_id.map_or_else(|| format!("auto-{}", TurnId::random()), String::from));
        let input = input.as_object().cloned().unwrap_or_default();
        let request =
            Request::Call(Call { path: path.into(), input, request_id, caller: self.caller.clone() }.into());
        protocol::require_short(&request)?;
        let mut restarts = 0;
        loop {
            let mut connection = self.connect_or_start(start).await?;
            let sent = connection.send(&request).await;
            match sent.and(connection.receive(u64::MAX).await) {
                Err(error) if restarts == RESTARTS || error.kind() == ErrorKind::InvalidData => {
                    return Err(unreachable(&error));
                }
                Err(_) => restarts += 1,
                Ok(answer) => return answer,
            }
        }
    }

    /// Starts none.
    pub async fn status(&self) -> Result<ControllerStatus, Fault> {
        let pid = self.connect().await?.map(|(_, greeting)| greeting.pid);
        Ok(ControllerStatus { running: pid.is_some(), pid })
    }

    /// Returns once it has ended, with the id that its process had. Its work goes on with the next one.
    pub async fn stop(&self) -> Result<Option<u32>, Fault> {
        let Some((mut connection, greeting)) = self.connect().await? else { return Ok(None) };
        if connection.send(&Request::Stop).await.is_ok() {
            connection.closed().await;
        }
        Ok(Some(greeting.pid))
    }

    fn socket(&self) -> PathBuf {
        self.state_dir.join(layout::CONTROLLER_SOCKET)
    }

    async fn connect(&self) -> Result<Option<(Connection, Greeting)>, Fault> {
        let greeted = async {
            let (address, _folder) = protocol::address_of(&self.socket())?;
            let mut connection = Connection::new(UnixStream::connect(address).await?);
            let greeting = tokio::time::timeout(TIMEOUT, connection.receive(4096)).await??;
            io::Result::Ok((connection, greeting))
        };
        use ErrorKind::{ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
        let is_gone = |kind| matches!(kind, NotFound | ConnectionRefused | ConnectionReset | UnexpectedEof);
        match greeted.await {
            Ok(found) => Ok(Some(found)),
            Err(error) if is_gone(error.kind()) => Ok(None),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Err(unreachable(&format!("{}: {error}", self.socket().display()))
                    .hint("Check the permissions of that socket and its folder."))
            }
            Err(error) => Err(unreachable(&error)),
        }
    }

    async fn connect_or_start(&self, start: StartPolicy) -> Result<Connection, Fault> {
        let started = Instant::now();
        loop {
            match self.connect().await? {
                Some((connection, greeting)) if greeting.version == VERSION => return Ok(connection),
                Some((_, Greeting { version, .. })) => {
                    let message = format!("The running Controller is Tenon {version}, and this is {VERSION}");
                    return Err(Fault::new(CONTROLLER_OUTDATED, message)
                        .hint("Run `tenon controller stop`; its tasks go on with the next."));
                }
                // Only one that has died leaves its socket behind.
                None if start == StartPolicy::AfterCrash && !self.socket().exists() => {
                    return Err(stopped());
                }
                None if started.elapsed() > TIMEOUT => return Err(unreachable(&"it does not listen")),
                None => match self.start().await {
                    // Another is about to listen or to end, and gives no sign of either.
                    Err(fault) if fault.code == CONTROLLER_RUNNING => {
                        tokio::time::sleep(Duration::from_millis(20)).await
                    }
                    other => other?,
                },
            }
        }
    }

    async fn start(&self) -> Result<(), Fault> {
        let (program, arguments) = &self.starter;
        let mut command = Command::new(program);
        command
            .arg0("tenon")
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| unreachable(&error))?;
        let mut line = String::new();
        if let Some(output) = child.stdout.take() {
            BufReader::new(output).read_line(&mut line).await.map_err(|error| unreachable(&error))?;
        }
        if line.is_empty() {
            let ended = child.wait_with_output().await.map_err(|error| unreachable(&error))?;
            let errors = text::line(&String::from_utf8_lossy(&ended.stderr), 1000);
            return Err(unreachable(&format!("it ended as it started, with {}. {errors}", ended.status)));
        }
        let mut said: Value = serde_json::from_str(&line).map_err(|error| unreachable(&error))?;
        serde_json::from_value(said["error"].take()).map_or(Ok(()), Err)
    }
}

pub fn stopped() -> Fault {
    Fault::new(CONTROLLER_STOPPED, "The Controller was stopped")
        .hint("The next command starts one, and the tasks go on.")
}

fn unreachable(cause: &dyn std::fmt::Display) -> Fault {
    Fault::new(Code::CONTROLLER_UNAVAILABLE, format!("The Controller cannot be reached: {cause}"))
        .hint("Run `tenon controller run` to see why, or `tenon doctor --report` for its log.")
}
