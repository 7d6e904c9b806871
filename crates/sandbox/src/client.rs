//! The owner's side of a sandbox. It needs no thread but for a witness, and no task but for leftover processes.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rustix::net::{RecvFlags, Shutdown};
use tenon_types::log::OrWarn;
use tenon_types::log::{debug, warn};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::message::{FromKeeper, Inbox, ToKeeper, ToSupervisor, send_async};
use crate::platform::Covers;
use crate::terminal::{self, Terminal};
use crate::{
    Activity, Context, Error, Exit, HELPER_FLAG, Level, Policy, Refusal, Report, Request, Witness, platform,
};

/// How long the helper may take to start, or to end a command after its grace.
const PATIENCE: Duration = Duration::from_secs(30);

/// A place where commands run. Dropping it ends every process in it.
pub struct Sandbox(Arc<Shared>);

struct Shared {
    socket: UnixStream,
    supervisor: Mutex<Supervisor>,
    report: Report,
    covers: Option<Covers>,
    /// It shows no covers, because it had none at its start.
    could_cover: bool,
    idle: Mutex<Option<Keeper>>,
    /// Commands that run, or whose leftover processes do.
    busy: AtomicUsize,
    ended: AtomicBool,
}

struct Supervisor {
    process: Child,
    inbox: Inbox,
    unanswered: usize,
    /// Not yet reported to the caller.
    restored: Vec<PathBuf>,
}

struct Keeper {
    socket: UnixStream,
    inbox: Inbox,
}

/// What a command reads from.
enum Input {
    None,
    Pipe(OwnedFd),
    /// It writes there too.
    Terminal {
        screen: pipe::Receiver,
        device: OwnedFd,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Debug)]
pub struct Finished {
    pub exit: Exit,
    /// Git hooks and configuration that had been changed, and were put back.
    pub restored: Vec<PathBuf>,
}

impl Sandbox {
    /// Starts a sandbox at the best level that the machine gives. `env` is the commands' environment,
    /// and says where the home folder, the toolchains and the temporary folder are.
    pub async fn start(
        helper: &Path,
        policy: &Policy,
        env: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self, Error> {
        Self::start_witnessed(helper, policy, env, None).await
    }

    /// [`Sandbox::start`], with someone to tell of each write where the machine allows that.
    pub async fn start_witnessed(
        helper: &Path,
        policy: &Policy,
        env: impl IntoIterator<Item = (OsString, OsString)>,
        witness: Option<Arc<dyn Witness>>,
    ) -> Result<Self, Error> {
        let mut command = Command::new(helper);
        let covers = Covers::new(policy, witness.clone());
        let env = Vec::from_iter(env);
        let added = covers.as_ref().and_then(|covers| covers.variable(&env));
        command.arg0("sandbox").arg(HELPER_FLAG).env_clear().envs(env).envs(added);
        let has_covers = covers.as_ref().is_some_and(|covers| !covers.are_idle());
        let started = async {
            let (socket, theirs) = socket_pair()?;
            let process = command.stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
            drop(command);
            let process = process.context(helper.display())?;
            let mut inbox = Inbox::default();
            let to_broker = (witness.is_some() || covers.is_some()).then(|| {
                let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
                platform::start_broker_for(witness.clone(), covers.clone(), ours).map(|()| theirs)
            });
            let to_broker = to_broker.transpose()?;
            let attached = Vec::from_iter(to_broker.iter().map(AsFd::as_fd));
            send_async(&socket, &(policy, has_covers), &attached).await.context("instructing the helper")?;
            let answer = timeout(PATIENCE, inbox.receive::<Result<Report, String>>(&socket)).await?;
            let mut report = answer.context("the helper did not answer")?.map_err(io::Error::other)?;
            covers.iter().for_each(|covers| covers.attach(&report));
            let could_cover = report.level == Level::Basic && report.is_witnessed && !report.stops_opens;
            report.is_witnessed &= witness.is_some();
            let Report { level, reason, is_witnessed, .. } = &report;
            debug!(
                "Started a sandbox at level {level} ({reason:?}), witnessed: {is_witnessed}, for {:?}",
                policy.folders
            );
            let supervisor = Mutex::new(Supervisor { process, inbox, unanswered: 0, restored: Vec::new() });
            io::Result::Ok(Shared {
                socket,
                supervisor,
                report,
                covers,
                could_cover,
                idle: None.into(),
                busy: 0.into(),
                ended: false.into(),
            })
        };
        started
            .await
            .map(|shared| Self(Arc::new(shared)))
            .map_err(|error| Error::Unavailable(error.to_string()))
    }

    pub fn report(&self) -> &Report {
        &self.0.report
    }

    /// Whether a secrets file has turned up that only a new sandbox can keep from commands.
    pub async fn is_outdated(&self) -> bool {
        self.0.could_cover && self.0.with_covers(Covers::exist).await == Some(true)
    }

    /// The files that have stand-ins, and the changes to them that were refused since the last time.
    pub fn covered(&self) -> (Vec<PathBuf>, Vec<Refusal>) {
        self.0.covers.as_ref().map(Covers::news).unwrap_or_default()
    }

    /// False once it has been closed or its helper has died.
    pub fn is_alive(&self) -> bool {
        !self.0.ended.load(SeqCst) && is_open(&self.0.socket)
    }

    /// Whether a command, or a process that one left behind, may be running.
    pub fn is_busy(&self) -> bool {
        self.0.activity() == Activity::Busy
    }

    /// To be called before a command that will run while the user works on. A secrets file that they make
    /// is then covered at once, and not only before the next command.
    pub async fn watch_for_secrets(&self) {
        self.0.watch_for_secrets().await;
    }

    /// Starts a command. Any number can run at once.
    pub async fn spawn(&self, request: &Request) -> Result<Running, Error> {
        self.spawn_with(request, Input::None).await
    }

    /// [`Sandbox::spawn`] with these bytes as the whole standard input, which it need not read.
    pub async fn spawn_fed(&self, request: &Request, input: Vec<u8>) -> Result<Running, Error> {
        let pipe =
            io::pipe().and_then(|(reader, writer)| Ok((reader, pipe::Sender::from_owned_fd(writer.into())?)));
        let (stdin, mut writer) = pipe.map_err(|error| Error::Spawn(error.to_string()))?;
        tokio::spawn(async move { writer.write_all(&input).await });
        self.spawn_with(request, Input::Pipe(stdin.into())).await
    }

    /// Starts a command whose output the caller reads and whose input it writes, in that order.
    /// [`Running::wait`] passes on only its standard error.
    pub async fn spawn_piped(
        &self,
        request: &Request,
    ) -> Result<(Running, pipe::Receiver, pipe::Sender), Error> {
        let pipes = || {
            let (theirs, input) = io::pipe()?;
            io::Result::Ok((pipe::Sender::from_owned_fd(input.into())?, theirs, output_pipe()?.0))
        };
        let (input, theirs, closed) = pipes().map_err(|error| Error::Spawn(error.to_string()))?;
        let mut running = self.spawn_with(request, Input::Pipe(theirs.into())).await?;
        let output = std::mem::replace(&mut running.stdout, closed);
        Ok((running, output, input))
    }

    /// Starts a command on a terminal of its own, and gives the keyboard. [`Running::wait`] passes on all that
    /// the terminal shows as standard output.
    pub async fn spawn_on_terminal(&self, request: &Request) -> Result<(Running, pipe::Sender), Error> {
        let Terminal { screen, keyboard, device } =
            Terminal::open().map_err(|error| Error::Spawn(format!("opening a terminal: {error}")))?;
        Ok((self.spawn_with(request, Input::Terminal { screen, device }).await?, keyboard))
    }

    async fn spawn_with(&self, request: &Request, input: Input) -> Result<Running, Error> {
        // Escaped, a secret in an argument would get past its mask.
        debug!(
            "Running {} {} in {}",
            request.program.display(),
            request.arguments.join(" "),
            request.cwd.display()
        );
        let others = self.0.activity();
        let busy = Busy::new(&self.0);
        let started = async {
            self.0.guard().await?;
            self.0.with_covers(move |covers| covers.refresh(others)).await.transpose()?;
            let keeper = self.0.keeper().await?;
            let ((mut stdout, their_stdout), (stderr, their_stderr)) = (output_pipe()?, output_pipe()?);
            let has_terminal = matches!(input, Input::Terminal { .. });
            let theirs = match input {
                Input::None => vec![their_stdout, their_stderr],
                Input::Pipe(stdin) => vec![their_stdout, their_stderr, stdin],
                Input::Terminal { screen, device } => {
                    stdout = screen;
                    vec![device.try_clone()?, device.try_clone()?, device]
                }
            };
            let run = if has_terminal { ToKeeper::RunOnTerminal } else { ToKeeper::Run };
            let theirs = Vec::from_iter(theirs.iter().map(AsFd::as_fd));
            send_async(&keeper.socket, &run(request.clone()), &theirs).await?;
            io::Result::Ok(Running { busy, keeper, stdout, stderr, has_terminal, grace: request.grace })
        };
        started.await.map_err(|error| Error::Spawn(error.to_string()))
    }

    /// Ends every process, and waits until they and the private folders are gone. Gives the Git hooks
    /// and configuration that were put back since the last command ended.
    pub async fn close(&self) -> Vec<PathBuf> {
        self.0.close().await
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.0.end();
    }
}

impl Shared {
    async fn keeper(&self) -> io::Result<Keeper> {
        if let Some(keeper) = self.idle.lock().await.take().filter(|keeper| is_open(&keeper.socket)) {
            return Ok(keeper);
        }
        let (socket, theirs) = socket_pair()?;
        let _turn = self.supervisor.lock().await;
        send_async(&self.socket, &ToSupervisor::Keeper, &[theirs.as_fd()]).await?;
        Ok(Keeper { socket, inbox: Inbox::default() })
    }

    /// Has Git's hooks and configuration compared, before and after a command.
    async fn guard(&self) -> io::Result<()> {
        if !self.report.guards_git {
            return Ok(());
        }
        let mut supervisor = self.supervisor.lock().await;
        send_async(&self.socket, &ToSupervisor::Guard { busy: self.busy.load(SeqCst) > 0 }, &[]).await?;
        supervisor.unanswered += 1;
        while supervisor.unanswered > 0 {
            let restored: Vec<PathBuf> = supervisor.inbox.receive(&self.socket).await?;
            supervisor.restored.extend(restored);
            supervisor.unanswered -= 1;
        }
        Ok(())
    }

    fn activity(&self) -> Activity {
        if self.busy.load(SeqCst) > 0 { Activity::Busy } else { Activity::Idle }
    }

    async fn save_covers(&self) {
        let others = self.activity();
        self.with_covers(move |covers| covers.save(others)).await;
    }

    async fn watch_for_secrets(&self) {
        if let Some(covers) = self.covers.clone() {
            let _ = tokio::task::spawn_blocking(move || covers.watch_for_new_files()).await;
        }
    }

    async fn with_covers<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Covers) -> T + Send + 'static,
    ) -> Option<T> {
        let covers = self.covers.clone().filter(|covers| !covers.are_idle())?;
        tokio::task::spawn_blocking(move || work(&covers)).await.ok()
    }

    fn end(&self) {
        self.ended.store(true, SeqCst);
        let _ = rustix::net::shutdown(&self.socket, Shutdown::Write);
    }

    async fn close(&self) -> Vec<PathBuf> {
        // The copies go with the sandbox.
        if !self.ended.load(SeqCst) {
            self.save_covers().await;
        }
        self.end();
        let mut supervisor = self.supervisor.lock().await;
        let ending = async {
            while let Ok(restored) = supervisor.inbox.receive::<Vec<PathBuf>>(&self.socket).await {
                supervisor.restored.extend(restored);
            }
            supervisor.process.wait().await
        };
        // A process that hangs in the kernel must not hang the owner. The supervisor goes on waiting.
        let _ = timeout(PATIENCE, ending).await;
        std::mem::take(&mut supervisor.restored)
    }
}

/// Counts a command for as long as any of its processes may run.
struct Busy(Arc<Shared>);

impl Busy {
    fn new(shared: &Arc<Shared>) -> Self {
        shared.busy.fetch_add(1, SeqCst);
        Self(shared.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.busy.fetch_sub(1, SeqCst);
    }
}

/// A command that has been started. Dropping it kills all its processes.
pub struct Running {
    busy: Busy,
    keeper: Keeper,
    stdout: pipe::Receiver,
    stderr: pipe::Receiver,
    has_terminal: bool,
    grace: Duration,
}

impl Running {
    /// Passes on the command's output until it ends. When `stop` completes first, the command and all
    /// that it started are ended.
    pub async fn wait(
        mut self,
        stop: impl Future<Output = ()>,
        mut output: impl FnMut(Stream, &[u8]),
    ) -> Result<Finished, Error> {
        let shared = self.busy.0.clone();
        let answer = {
            let Self { keeper: Keeper { socket, inbox }, stdout, stderr, grace, .. } = &mut self;
            let give_up = pin!(async {
                stop.await;
                let _ = send_async(socket, &ToKeeper::Stop, &[]).await;
                tokio::time::sleep(grace.saturating_add(PATIENCE / 6)).await;
            });
            tokio::select! {
                biased;
                answer = inbox.receive(socket) => answer.ok(),
                () = give_up => None,
                () = copy(stdout, stderr, &mut output) => None,
            }
        };
        if self.has_terminal {
            output(Stream::Stdout, &terminal::rest(&self.stdout));
        }
        for (stream, pipe) in [(Stream::Stdout, &self.stdout), (Stream::Stderr, &self.stderr)] {
            // Only what is there now: a leftover process may write for ever.
            let mut rest = vec![0; rustix::io::ioctl_fionread(pipe).unwrap_or(0) as usize];
            if !rest.is_empty()
                && let Ok(length) = rustix::io::read(pipe, &mut rest)
            {
                output(stream, &rest[..length]);
            }
        }
        let exit = match answer {
            Some(FromKeeper::Ended { exit, leftovers: true }) => {
                tokio::spawn(self.discard_output());
                shared.watch_for_secrets().await;
                exit
            }
            Some(FromKeeper::Ended { exit, leftovers: false }) => {
                self.release().await;
                exit
            }
            Some(FromKeeper::NotStarted(reason)) => {
                self.release().await;
                return Err(Error::Spawn(reason));
            }
            Some(FromKeeper::Empty) | None => {
                warn!("{}", Error::Lost);
                drop(self);
                shared.close().await;
                return Err(Error::Lost);
            }
        };
        debug!("A command has ended: {exit:?}");
        shared.save_covers().await;
        // If the supervisor is gone, the outcome is still known.
        shared.guard().await.or_warn("compare the hooks of Git after a command");
        Ok(Finished { exit, restored: std::mem::take(&mut shared.supervisor.lock().await.restored) })
    }

    async fn release(self) {
        *self.busy.0.idle.lock().await = Some(self.keeper);
    }

    /// Keeps the pipes of leftover processes open and empty.
    async fn discard_output(mut self) {
        let mut discard = |_, _: &[u8]| {};
        tokio::select! {
            answer = self.keeper.inbox.receive::<FromKeeper>(&self.keeper.socket) => {
                // Without their keeper, nobody could tell when they end.
                if answer.is_err() {
                    self.busy.0.end();
                }
            }
            () = copy(&mut self.stdout, &mut self.stderr, &mut discard) => {}
        }
    }
}

/// Never returns: pipes that close say nothing about the command.
async fn copy(
    stdout: &mut pipe::Receiver,
    stderr: &mut pipe::Receiver,
    output: &mut impl FnMut(Stream, &[u8]),
) {
    const CHUNK: usize = 64 * 1024;
    let mut out = Vec::with_capacity(CHUNK);
    let mut err = Vec::with_capacity(CHUNK);
    let mut out_open = true;
    let mut err_open = true;
    loop {
        let (stream, read, buffer, open) = tokio::select! {
            read = stdout.read_buf(&mut out), if out_open => (Stream::Stdout, read, &mut out, &mut out_open),
            read = stderr.read_buf(&mut err), if err_open => (Stream::Stderr, read, &mut err, &mut err_open),
            else => std::future::pending().await,
        };
        *open = read.is_ok_and(|length| length > 0);
        if *open {
            output(stream, buffer);
            buffer.clear();
        }
    }
}

fn socket_pair() -> io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs.into()))
}

fn output_pipe() -> io::Result<(pipe::Receiver, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&reader, true)?;
    Ok((pipe::Receiver::from_owned_fd_unchecked(reader.into())?, writer.into()))
}

fn is_open(socket: &UnixStream) -> bool {
    match rustix::net::recv(socket, &mut [0], RecvFlags::PEEK) {
        Ok((length, _)) => length > 0,
        Err(error) => error == rustix::io::Errno::AGAIN,
    }
}
