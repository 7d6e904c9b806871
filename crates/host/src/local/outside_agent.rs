//! The host's rules, for an agent that runs its own tools.

use std::ffi::OsString;
use std::path::Path;

use tenon_sandbox::Policy;
use tenon_types::{Code, Fault, Grant};

use super::LocalHost;
use crate::commands::{check_command, check_revisions};
use crate::files::Access;
use crate::scope::resolved;

impl LocalHost {
    /// The sandbox and the environment that its own commands get.
    pub async fn terms(&self) -> Result<(Policy, Vec<(OsString, OsString)>), Fault> {
        self.commands.terms().await
    }

    pub fn vet_command(&self, line: &str) -> Result<(), Fault> {
        if !self.scope.grants.contains(&Grant::Command) {
            return Err(Fault::new(Code::PERMISSION_DENIED, "Your role may not run commands"));
        }
        check_revisions(&self.scope, &self.scope.cwd, line)?;
        check_command(&self.scope.denied_commands, line)
    }

    /// Outside the project, reading is left to the sandbox, as it is for commands. It blocks.
    pub fn vet_read(&self, path: &Path) -> Result<(), Fault> {
        let real = resolved(self.scope.cwd.join(path));
        match self.scope.folders().any(|folder| real.starts_with(folder)) {
            true => self.files.resolve(path, Access::Read).map(drop),
            false => Ok(()),
        }
    }

    /// It blocks.
    pub fn vet_changes(&self, paths: &[impl AsRef<Path>]) -> Result<(), Fault> {
        if !self.scope.grants.contains(&Grant::Write) {
            return Err(Fault::new(Code::PERMISSION_DENIED, "Your role may not change files"));
        }
        paths.iter().try_for_each(|path| self.files.resolve(path, Access::Write).map(drop))
    }
}
