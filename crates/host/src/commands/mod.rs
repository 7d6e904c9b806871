//! The tools that run commands, and the session's sandbox.

mod bash;
mod capture;
mod cleaner;
mod denied;
mod environment;
mod exchange;
mod hints;
mod job_tool;
mod jobs;
mod keyboard;
mod line;
mod live;
mod outcome;
mod reach;
mod reviewed;
mod sandboxes;
mod stand_ins;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

pub(crate) use denied::{check_command, check_revisions};
pub use exchange::{Exchange, ExchangeEnd, Exchanged, Programs};
pub(crate) use reach::CommandReach;
pub use reviewed::{Reviewed, ReviewedEffect, ReviewedSpec};
pub use tenon_sandbox::Level;
use tenon_sandbox::{Request, SecretFiles, Witness};
use tenon_types::{Action, CancellationToken, Code, Fault, Grants, Intent, ToolResult, text};

use self::capture::Capture;
use self::outcome::{CommandEnding, CommandOutcome};
use crate::lock;
use crate::saved_outputs::SavedOutputs;
use crate::scope::Scope;
use crate::tool::{Proposal, Tool};

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
const CHECK_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// Between `SIGTERM` and `SIGKILL`: enough for Git or a compiler to remove its lock files.
const GRACE: Duration = Duration::from_millis(500);

/// It holds the environment's secrets, so it cannot be printed.
#[derive(Clone)]
pub struct CommandSettings {
    /// An executable that calls `tenon_sandbox::run_if_helper`.
    pub helper: PathBuf,
    /// As in `tenon_sandbox::Policy`.
    pub lifetime_lock: Option<PathBuf>,
    pub limits: tenon_sandbox::Limits,
    /// False for `--no-sandbox`.
    pub confined: bool,
    /// Tenon's whole environment.
    pub env: Vec<(OsString, OsString)>,
    /// The names of the variables that hold provider keys.
    pub key_variables: Vec<String>,
    /// The names of the variables that the user lets commands have, secret or not.
    pub passed: Vec<String>,
    /// Further paths that commands may read.
    pub read: Vec<PathBuf>,
    /// Replaces `Bash` and `Job` with `Command`.
    pub reviewed: Option<Reviewed>,
}

/// A session's commands. Dropping it, and the tools that it gave, ends all their processes.
pub struct Commands {
    scope: Arc<Scope>,
    settings: CommandSettings,
    reviewed: Option<Arc<reviewed::Pinned>>,
    sandboxes: Mutex<Vec<sandboxes::Started>>,
    /// Git files that were restored when processes were ended, of which the user has yet to learn.
    restored: Mutex<Vec<PathBuf>>,
    /// Held while a sandbox starts or closes.
    changing: tokio::sync::Mutex<()>,
    jobs: jobs::Jobs,
    secret_files: Arc<SecretFiles>,
    witness: OnceLock<Arc<dyn Witness>>,
    pub(crate) live: live::LiveOutput,
    pub(crate) saved: Arc<SavedOutputs>,
}

/// A command that may run.
struct PreparedCommand {
    /// As people would write it.
    shown: String,
    request: Request,
    timeout: Duration,
    /// What to do if that was too short.
    timeout_hint: &'static str,
    output_limit: usize,
    /// Those that it asks for. Once it has a sandbox, all that it has.
    grants: Grants,
    /// The user typed it, so nobody is asked for what it lacks.
    is_typed: bool,
    /// Only a job can have one.
    has_terminal: bool,
}

impl PreparedCommand {
    fn bash(command: &str, cwd: PathBuf, timeout: Duration) -> Self {
        let arguments = vec!["-c".into(), "--".into(), command.into()];
        let request = Request { program: "bash".into(), arguments, cwd, grace: GRACE, ..Request::default() };
        let timeout_hint = "Raise timeout_ms, or set background if it is meant to keep running.";
        Self {
            shown: command.into(),
            request,
            timeout,
            timeout_hint,
            output_limit: text::RESULT_LIMIT,
            grants: Grants::new(),
            is_typed: false,
            has_terminal: false,
        }
    }
}

impl Commands {
    /// Starts nothing. It validates the reviewed specs and notes which files they name.
    pub fn new(
        scope: Arc<Scope>,
        mut settings: CommandSettings,
        secret_files: Arc<SecretFiles>,
    ) -> Result<Arc<Self>, Fault> {
        let reviewed = settings.reviewed.take().map(reviewed::Pinned::new).transpose()?.map(Arc::new);
        Ok(Arc::new(Self {
            secret_files,
            scope,
            settings,
            reviewed,
            sandboxes: Default::default(),
            restored: Default::default(),
            changing: Default::default(),
            jobs: Default::default(),
            witness: OnceLock::new(),
            live: live::LiveOutput::default(),
            saved: Arc::default(),
        }))
    }

    /// `Bash` and `Job`, or `Command`.
    pub fn tools(self: &Arc<Self>) -> Vec<Arc<dyn Tool>> {
        match &self.reviewed {
            Some(pinned) => {
                vec![Arc::new(reviewed::Command { commands: self.clone(), pinned: pinned.clone() })]
            }
            None => vec![Arc::new(bash::Bash(self.clone())), Arc::new(job_tool::JobTool(self.clone()))],
        }
    }

    /// The tool for the commands that the user types, whichever tools the model has.
    pub(crate) fn for_user(self: &Arc<Self>) -> Arc<dyn Tool> {
        Arc::new(bash::UserCommand(bash::Bash(self.clone())))
    }

    /// Runs one of the user's checks, which needs no grant.
    pub async fn check(&self, command: &str, cancel: &CancellationToken) -> ToolResult {
        let prepared = PreparedCommand::bash(command, self.scope.cwd.clone(), CHECK_TIMEOUT);
        self.run(PreparedCommand { timeout_hint: "Find out what makes the check hang.", ..prepared }, cancel)
            .await
    }

    fn propose(&self, PreparedCommand { shown, request, grants, .. }: PreparedCommand) -> Proposal {
        let confined = self.settings.confined;
        let background = request.whole_tree;
        let action = Action::Command { command: shown, cwd: request.cwd, confined, background };
        Proposal { intent: Intent::Opaque, needs: grants, action: Some(action) }
    }

    /// A limit that the user set on a command's output holds for files too.
    fn capture(&self, prepared: &PreparedCommand) -> Capture {
        let saved = (prepared.output_limit >= text::RESULT_LIMIT).then(|| Arc::clone(&self.saved));
        Capture::new(self.scope.secrets.clone(), saved)
    }

    /// Runs a command to its end.
    async fn run(&self, mut prepared: PreparedCommand, cancel: &CancellationToken) -> ToolResult {
        let started = match self.sandbox(&mut prepared).await {
            Ok(started) => started,
            Err(fault) => return outcome::not_started(&prepared, fault),
        };
        let sandbox = &started.sandbox;
        if cancel.is_cancelled() {
            return started.abandon(cancelled()).await.into();
        }
        let mut capture = self.capture(&prepared);
        let ending = match sandbox.spawn(&prepared.request).await {
            Ok(running) => {
                let output = |stream, bytes: &[u8]| {
                    capture.push(stream, bytes);
                    self.live.push(&self.scope.secrets, stream, bytes);
                };
                CommandEnding::of(running, prepared.timeout, cancel, output).await
            }
            Err(error) => CommandEnding::Broken(error),
        };
        self.live.clear();
        let ending = ending.closing(started.own()).await;
        let output = capture.take(prepared.output_limit, true);
        CommandOutcome { prepared: &prepared, ending: Some(&ending), output }
            .into_result(self, Some(sandbox))
            .await
    }
}

fn cancelled() -> Fault {
    Fault::new(Code::TOOL_CANCELLED, "Cancelled before the command started")
}

fn unavailable(error: tenon_sandbox::Error) -> Fault {
    Fault::new(Code::SANDBOX_UNAVAILABLE, error.to_string())
        .hint("The user can run `tenon doctor`, or pass --no-sandbox inside a container.")
        .or_shortage()
}

/// Reads a `timeout_ms` argument. One over a day means a day.
fn timeout(milliseconds: Option<f64>, default: Duration) -> Duration {
    milliseconds.map_or(default, |given| Duration::from_millis(given as u64).min(LONGEST_TIMEOUT))
}

#[cfg(test)]
fn test_scope(root: &std::path::Path) -> Scope {
    let mut secrets = tenon_types::Secrets::default();
    secrets.add_provider_key("MODEL", &tenon_types::Secret::new("sk-QWERTYUIOP0123456789"));
    let root = root.canonicalize().unwrap();
    Scope {
        cwd: root.clone(),
        backup_dir: root.join("backup"),
        root,
        extra_dirs: Vec::new(),
        private: Vec::new(),
        grants: [tenon_types::Grant::Command].into(),
        gate: None,
        in_team: false,
        denied_paths: Vec::new(),
        denied_commands: vec!["git push".into()],
        secrets: Arc::new(secrets),
    }
}

#[cfg(test)]
fn test_commands(scope: Scope, settings: CommandSettings) -> Result<Arc<Commands>, Fault> {
    let secret_files = SecretFiles::new(Vec::new(), &[], Arc::default(), tenon_git::read_object);
    Commands::new(Arc::new(scope), settings, secret_files)
}

/// Its helper does not exist, so nothing can run.
#[cfg(test)]
fn test_settings() -> CommandSettings {
    CommandSettings {
        helper: "/absent/helper".into(),
        lifetime_lock: None,
        limits: Default::default(),
        confined: true,
        env: Vec::new(),
        key_variables: Vec::new(),
        passed: Vec::new(),
        read: Vec::new(),
        reviewed: None,
    }
}
