//! Running an extension's program once, in a sandbox of its own: bytes in, bytes out.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tenon_sandbox::{Exit, Request, Stream};
use tenon_types::{CancellationToken, Grants};

use super::capture::Capture;
use super::outcome::CommandEnding;
use super::{Commands, GRACE};
use crate::lock;
use crate::scope::resolved;
use crate::tool::blocking;

const STDERR_LIMIT: usize = 4096;

/// Runs programs with a session's folders and secrets.
#[derive(Clone)]
pub struct Programs(pub(crate) Arc<Commands>);

pub struct Exchange<'a> {
    /// A path, or a name to find in Tenon's `PATH`.
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// Where it starts. It can read that, and the project.
    pub folder: PathBuf,
    /// The names of the only variables that it gets.
    pub variables: &'a [String],
    /// All that it gets. The host must have allowed the call with them.
    pub grants: &'a Grants,
    pub input: Vec<u8>,
    pub timeout: Duration,
    /// With more on its standard output, it is killed.
    pub output_limit: usize,
}

/// None of its processes is left. The texts are masked.
pub struct Exchanged {
    pub end: ExchangeEnd,
    pub stdout: String,
    /// Only its two ends.
    pub stderr: String,
}

pub enum ExchangeEnd {
    Succeeded,
    Failed(String),
    NotStarted(String),
    TimedOut,
    TooMuchOutput,
    Cancelled,
}

impl Programs {
    /// Otherwise a program can do all that the user can, whatever its grants.
    pub fn are_confined(&self) -> bool {
        self.0.settings.confined
    }

    pub fn cwd(&self) -> &Path {
        &self.0.scope.cwd
    }

    pub async fn exchange(&self, exchange: Exchange<'_>, cancel: &CancellationToken) -> Exchanged {
        let secrets = &self.0.scope.secrets;
        let mut stdout = Vec::new();
        let mut stderr = Capture::new(secrets.clone(), None);
        let limit = exchange.output_limit;
        let stop = cancel.child_token();
        let output = |stream, bytes: &[u8]| match stream {
            Stream::Stderr => stderr.push(stream, bytes),
            Stream::Stdout => {
                stdout.extend_from_slice(&bytes[..bytes.len().min(limit + 1 - stdout.len())]);
                if stdout.len() > limit {
                    stop.cancel();
                }
            }
        };
        let end = match self.run(exchange, &stop, output).await {
            _ if stdout.len() > limit => ExchangeEnd::TooMuchOutput,
            Ok(CommandEnding::Ran { finished, timed_out }) => match finished.exit {
                Exit::Code(0) => ExchangeEnd::Succeeded,
                Exit::Code(code) => ExchangeEnd::Failed(format!("exit code {code}")),
                Exit::Signal(signal) => ExchangeEnd::Failed(format!("killed by signal {signal}")),
                Exit::Stopped if timed_out => ExchangeEnd::TimedOut,
                Exit::Stopped => ExchangeEnd::Cancelled,
            },
            Ok(CommandEnding::Broken(tenon_sandbox::Error::Spawn(why))) | Err(why) => {
                ExchangeEnd::NotStarted(why)
            }
            Ok(CommandEnding::Broken(error)) => ExchangeEnd::Failed(error.to_string()),
        };
        let stdout = secrets.mask(&String::from_utf8_lossy(&stdout)).into_owned();
        Exchanged { end, stdout, stderr: stderr.take(STDERR_LIMIT, true).stderr }
    }

    async fn run(
        &self,
        Exchange { program, arguments, folder, variables, grants, input, timeout, .. }: Exchange<'_>,
        stop: &CancellationToken,
        output: impl FnMut(Stream, &[u8]),
    ) -> Result<CommandEnding, String> {
        let Commands { scope, settings, restored, .. } = &*self.0;
        let this = self.clone();
        let (program, libraries) =
            blocking(move || this.find(program)).await.map_err(|fault| fault.message)??;
        self.0.find_secret_files().await.map_err(|fault| fault.message)?;
        let mut policy = self.0.policy(grants).await.map_err(|fault| fault.message)?;
        policy.read.extend([folder.clone(), program.clone()].into_iter().chain(libraries));
        let sandbox = self.0.start_sandbox(&policy, grants).await.map_err(|error| error.to_string())?;
        let texts = settings.env.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        let given = texts.filter(|(name, value)| {
            let is_among = |names: &[String]| names.iter().any(|it| it == name);
            is_among(variables)
                && !is_among(&settings.key_variables)
                && !scope.secrets.holds_provider_key(value)
        });
        let env = Some(given.map(|(name, value)| (name.into(), value.into())).collect());
        let request = Request { program, arguments, cwd: folder, env, grace: GRACE, ..Request::default() };
        let ending = match sandbox.spawn_fed(&request, input).await {
            Ok(running) => CommandEnding::of(running, timeout, stop, output).await,
            Err(error) => CommandEnding::Broken(error),
        };
        let ending = ending.closing(Some(&sandbox)).await;
        lock(restored).extend_from_slice(ending.restored());
        Ok(ending)
    }

    /// The program, and the `lib` folder of its installation. Never one in the project, which an agent could
    /// have put there.
    fn find(&self, program: PathBuf) -> Result<(PathBuf, Option<PathBuf>), String> {
        if program.is_absolute() {
            return Ok((program, None));
        }
        let Commands { scope, settings, .. } = &*self.0;
        let search = settings.env.iter().filter(|(name, _)| name == "PATH");
        let folders =
            search.flat_map(|(_, value)| std::env::split_paths(value)).filter(|it| it.is_absolute());
        let is_program = |file: &PathBuf| {
            file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        let mut found = folders.map(|folder| folder.join(&program)).filter(is_program);
        let is_outside =
            |file: &PathBuf| scope.folders().all(|folder| !resolved(file.clone()).starts_with(folder));
        let missing = || format!("`{}` is not on PATH, outside the project", program.display());
        let program = found.find(is_outside).ok_or_else(missing)?;
        let libraries = resolved(program.clone()).ancestors().nth(2).map(|top| top.join("lib"));
        Ok((program, libraries.filter(|folder| folder.is_dir())))
    }
}
