//! What commands reach outside the project, which the file tools then reach too.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tenon_sandbox::{Access, Credentials, Level, Report};
use tenon_types::Grant;

use super::{Commands, PreparedCommand};
use crate::lock;

/// Commands have their own of these. Tenon's would show its keys.
const KERNEL: [&str; 2] = ["/dev", "/proc"];

/// Every path that it takes is absolute, with links resolved.
pub(crate) struct CommandReach {
    pub report: Report,
    pub home: Option<PathBuf>,
    /// Whether the model could run any command unasked. If not, only `$TMPDIR` is shared.
    is_wide: bool,
    hidden: Vec<PathBuf>,
}

impl CommandReach {
    pub fn temporary(&self) -> Option<&Path> {
        self.report.temporary.as_deref()
    }

    pub fn is_temporary(&self, path: &Path) -> bool {
        self.temporary().is_some_and(|temporary| path.starts_with(temporary))
    }

    pub fn can_read(&self, path: &Path, is_dir: bool) -> bool {
        let needed = if is_dir { Access::List } else { Access::Read };
        self.is_temporary(path)
            || self.is_wide
                && self.report.access_to_content(path) >= needed
                && !self.hidden.iter().any(|hidden| path.starts_with(hidden))
    }
}

impl Commands {
    /// That of the shared sandbox, which is started if a command could start it. `has_shell` says whether the
    /// model has `Bash`. `None` where no command can run.
    pub(crate) async fn reach(&self, has_shell: bool) -> Option<CommandReach> {
        let common = self.scope.for_commands();
        let started = if has_shell && common.contains(&Grant::Command) {
            self.sandbox(&mut PreparedCommand::bash("", PathBuf::new(), Duration::ZERO)).await.ok()?
        } else {
            let all = lock(&self.sandboxes);
            all.iter().rfind(|started| started.shared.is_some() && started.sandbox.is_alive())?.clone()
        };
        let report = started.sandbox.report().clone();
        let env = &self.settings.env;
        let mut hidden: Vec<_> = KERNEL.iter().map(PathBuf::from).chain(self.scope.private.clone()).collect();
        if report.level == Level::Off {
            hidden.extend(Credentials { env, folders: &["/".into()] }.in_project());
        }
        let home = env.iter().find(|(name, _)| name == "HOME").map(|(_, home)| home.into());
        Some(CommandReach { report, home, is_wide: has_shell && self.scope.runs_commands_unasked(), hidden })
    }
}
