//! A program that outlives the process that starts it, and that any later one can stop.
//!
//! A detached *holder* runs the program in a sandbox of level `off`, so nothing that the program starts
//! outlives the holder. They are found through the files of one folder, never by a process id:
//!
//! | File | |
//! |---|---|
//! | `lock` | Locked for as long as the holder lives. It holds the label |
//! | `stop` | A FIFO. One byte asks the holder to end |
//! | `log` | The program's output |
//! | `turn` | Locked during a start or a stop |

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::fs::{CWD, Mode, mkfifoat};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};

use crate::{Context, Exit, Policy, Request, Sandbox, default_helper};

/// The holder's first argument. The program and its arguments follow.
pub(crate) const HOLDER_FLAG: &str = "--tenon-service-holder";

const GRACE: Duration = Duration::from_secs(10);
/// A log that grows beyond this starts again.
const LOG_LIMIT: u64 = 16 << 20;

/// Its methods block.
#[derive(Clone, Debug)]
pub struct Service {
    folder: PathBuf,
}

/// How to start a [`Service`].
#[derive(Clone)]
pub struct ServiceSpec {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub cwd: PathBuf,
    /// Its whole environment.
    pub env: Vec<(OsString, OsString)>,
}

impl Service {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn log(&self) -> PathBuf {
        self.folder.join("log")
    }

    /// The label that it was started with, if it is running.
    pub fn label(&self) -> io::Result<Option<String>> {
        let lock = match File::open(self.folder.join("lock")) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            lock => lock?,
        };
        match lock.try_lock_shared() {
            Ok(()) => Ok(None),
            Err(TryLockError::WouldBlock) => io::read_to_string(lock).map(Some),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Starts it unless it is running, and tells whether it did. The running executable must call
    /// [`run_if_helper`](crate::run_if_helper) first in its `main`.
    pub fn start(&self, launch: &ServiceSpec, label: &str) -> io::Result<bool> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let _turn = self.take_turn()?;
        if self.label()?.is_some() {
            return Ok(false);
        }
        let mut lock = create(&self.folder.join("lock"))?;
        lock.write_all(label.as_bytes())?;
        lock.lock()?;
        let stop = self.folder.join("stop");
        if !stop.exists() {
            mkfifoat(CWD, &stop, Mode::RUSR | Mode::WUSR)?;
        }
        // The holder inherits all three, so that it counts as running and can be stopped from the start.
        let mut holder = Command::new(default_helper())
            .arg0("tenon")
            .arg(HOLDER_FLAG)
            .arg(&launch.program)
            .args(&launch.arguments)
            .current_dir(&launch.cwd)
            .env_clear()
            .envs(launch.env.iter().cloned())
            .stdin(open_fifo(&stop)?)
            .stdout(lock)
            .stderr(create(&self.log())?)
            .spawn()
            .context(launch.cwd.display())?;
        std::thread::Builder::new().spawn(move || holder.wait())?;
        Ok(true)
    }

    /// Ends it and all that it started, waits for that, and tells whether it was running.
    pub fn stop(&self) -> io::Result<bool> {
        if !fs::exists(&self.folder)? {
            return Ok(false);
        }
        let _turn = self.take_turn()?;
        if self.label()?.is_none() {
            return Ok(false);
        }
        open_fifo(&self.folder.join("stop"))?.write_all(b"\n")?;
        File::open(self.folder.join("lock"))?.lock_shared()?;
        Ok(true)
    }

    fn take_turn(&self) -> io::Result<File> {
        let turn = create(&self.folder.join("turn"))?;
        turn.lock().map(|()| turn)
    }
}

fn create(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path).context(path.display())
}

/// With both ends, so that it neither waits for the other nor comes to an end.
fn open_fifo(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).open(path).context(path.display())
}

/// The holder's whole life. The last line of the log says how the program ended.
pub(crate) fn hold() {
    let held = || {
        let mut arguments = std::env::args_os().skip(2);
        let request = Request {
            program: arguments.next().unwrap_or_default().into(),
            arguments: arguments.map(|argument| argument.to_string_lossy().into()).collect(),
            cwd: std::env::current_dir()?,
            grace: GRACE,
            ..Request::default()
        };
        crate::helper::process::detach()?;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run(&request))
    };
    let ending = match held() {
        Ok(Exit::Code(code)) => format!("It exited with code {code}"),
        Ok(Exit::Signal(signal)) => format!("It was ended by signal {signal}"),
        Ok(Exit::Stopped) => "It was stopped".into(),
        Err(error) => error.to_string(),
    };
    let _ = writeln!(io::stderr(), "\n[tenon] {ending}");
}

async fn run(request: &Request) -> io::Result<Exit> {
    let mut orders = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    let mut log = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async {
        tokio::select! {
            _ = orders.read_u8() => {}
            _ = terminate.recv() => {}
        }
    };
    let keep = |_, output: &[u8]| {
        if log.stream_position().is_ok_and(|size| size > LOG_LIMIT) {
            let _ = log.set_len(0).and_then(|()| log.rewind());
        }
        let _ = log.write_all(output);
    };
    let policy = Policy { unconfined: true, ..Policy::default() };
    let sandbox =
        Sandbox::start(&default_helper(), &policy, std::env::vars_os()).await.map_err(io::Error::other)?;
    let finished = async { sandbox.spawn(request).await?.wait(stop, keep).await }.await;
    sandbox.close().await;
    finished.map(|finished| finished.exit).map_err(io::Error::other)
}
