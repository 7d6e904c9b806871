//! Programs that act outside this machine as the user: unconfined, and with the user's environment.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tenon_types::log::OrWarn;
use tenon_types::{CancellationToken, Code, Fault, text};
use tokio::process::Command;

use crate::error::{At, Result};
use crate::run::lossy;

/// The most that is read of an answer, and of the end of the errors.
const ANSWER_LIMIT: u64 = 16 << 20;
const ERRORS_LIMIT: u64 = 64 << 10;
/// They would aim Git at another repository, or have `gh` print for a terminal.
const DROPPED: &[&str] = &[
    "CLICOLOR_FORCE",
    "GH_FORCE_TTY",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_WORK_TREE",
];
const UNATTENDED: [(&str, &str); 3] =
    [("GIT_TERMINAL_PROMPT", "0"), ("GH_PROMPT_DISABLED", "1"), ("GH_NO_UPDATE_NOTIFIER", "1")];

/// A locked file that becomes a program's standard error. So the lock lasts while that program or a child of
/// it lives, even if Tenon does not.
pub struct ProcessLock(File);

impl ProcessLock {
    /// `None` while an earlier program holds it.
    pub fn take(path: &Path) -> Result<Option<Self>> {
        path.parent().map_or(Ok(()), std::fs::create_dir_all).at(path)?;
        let file = File::options().read(true).append(true).create(true).open(path).at(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).at(path),
        }
    }
}

/// How a program is run.
#[derive(Clone, Copy)]
pub struct ProgramRunner<'a> {
    /// Its whole environment.
    pub env: &'a [(String, String)],
    /// After this long, it is ended with its process group.
    pub timeout: Duration,
    /// So it is when this is cancelled.
    pub cancel: &'a CancellationToken,
    pub lock: Option<&'a ProcessLock>,
}

pub struct ProgramOutput {
    pub code: Option<i32>,
    pub out: String,
    pub errors: String,
}

impl ProgramOutput {
    /// Its output, if it succeeded.
    pub fn success(self, what: &str) -> Result<String> {
        if self.code == Some(0) {
            return Ok(self.out.trim_end().into());
        }
        let how = self.code.map_or("was killed".into(), |code| format!("exited with {code}"));
        let reason =
            [&self.errors, &self.out].map(|words| words.trim()).into_iter().find(|words| !words.is_empty());
        let reason = reason.map(|words| format!(":\n{}", text::plain(words))).unwrap_or_default();
        Err(Fault::new(Code::new("step_failed"), format!("{what} {how}{reason}")))
    }
}

impl ProgramRunner<'_> {
    /// It has files and no pipes, so that it can run to its end if Tenon dies.
    pub async fn run(
        &self,
        program: &str,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
        folder: &Path,
        input: &str,
    ) -> Result<ProgramOutput> {
        let mut command = Command::new(program);
        let env = self.env.iter().filter(|(name, _)| !DROPPED.contains(&name.as_str())).cloned();
        command.args(arguments).current_dir(folder).env_clear().envs(env).envs(UNATTENDED).process_group(0);
        let [out, errors] = self.streams(&mut command, input).at(std::env::temp_dir())?;
        let mut child = command.spawn().map_err(|error| {
            Fault::new(Code::new("program_missing"), format!("Cannot start {program}: {error}"))
                .hint("Install it, in a folder on the PATH.")
                .or_shortage()
        })?;
        drop(command);
        let ended = self.cancel.run_until_cancelled(tokio::time::timeout(self.timeout, child.wait())).await;
        let Some(Ok(status)) = ended else {
            if let Some(group) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
                kill_process_group(group, Signal::KILL).or_warn("end a program");
            }
            child.wait().await.or_warn("wait for a program");
            let why =
                if ended.is_some() { format!("after {} s", self.timeout.as_secs()) } else { "early".into() };
            return Err(Fault::new(Code::UNKNOWN_OUTCOME, format!("{program} was ended {why}")));
        };
        let out = last(out, ANSWER_LIMIT).at(program)?;
        let errors = last(errors, ERRORS_LIMIT).at(program)?;
        Ok(ProgramOutput { code: status.at(program)?.code(), out, errors })
    }

    fn streams(&self, command: &mut Command, input: &str) -> io::Result<[File; 2]> {
        let mut given = tempfile::tempfile()?;
        let out = tempfile::tempfile()?;
        given.write_all(input.as_bytes()).and_then(|()| given.rewind())?;
        let errors = self.lock.map_or_else(tempfile::tempfile, |lock| lock.0.try_clone())?;
        errors.set_len(0)?;
        command.stdin(Stdio::from(given)).stdout(out.try_clone()?).stderr(errors.try_clone()?);
        Ok([out, errors])
    }
}

/// The end of a file, which is then emptied, since it may hold secrets.
fn last(mut file: File, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(limit)))?;
    (&file).take(limit).read_to_end(&mut bytes)?;
    file.set_len(0).map(|()| lossy(bytes))
}
