//! Paths outside the project. A call can read there what commands can, and write in their `$TMPDIR`.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use tenon_types::{Code, Fault};

use super::place::{ResolvedPath, outermost};
use super::{Files, invalid};
use crate::commands::CommandReach;

/// Finding it may start the sandbox, which a call that stays in the project never waits for.
pub(super) type LazyReach = LazyLock<Option<CommandReach>, Box<dyn FnOnce() -> Option<CommandReach> + Send>>;

impl Files {
    /// For one call of the model's, whose work is done off the runtime's own threads.
    pub(super) fn with_reach(&self) -> Self {
        let Some(session) = self.shared.session.get() else { return self.clone() };
        let runtime = tokio::runtime::Handle::current();
        let commands = session.commands.clone();
        let has_shell = session.has_shell;
        let find = move || {
            let task = runtime.spawn(async move { commands.upgrade()?.reach(has_shell).await });
            runtime.block_on(task).ok().flatten()
        };
        Self { reach: Some(Arc::new(LazyReach::new(Box::new(find)))), ..self.clone() }
    }

    fn reach(&self) -> Option<&CommandReach> {
        LazyLock::force(self.reach.as_deref()?).as_ref()
    }

    pub(super) fn is_in_project(&self, path: &Path) -> bool {
        self.scope.folders().any(|folder| path.starts_with(folder))
    }

    /// Whether a real path ends with the session.
    pub(super) fn is_temporary(&self, path: &Path) -> bool {
        !self.is_in_project(path) && self.reach().is_some_and(|reach| reach.is_temporary(path))
    }

    /// Whether it holds a result that was cut. That can be read also where no command can run.
    fn is_saved_output(&self, path: &Path) -> bool {
        self.reach.is_some() && self.shared.session.get().is_some_and(|session| session.saved.has(path))
    }

    pub(super) fn can_read(&self, path: &Path, is_dir: bool) -> bool {
        self.is_in_project(path)
            || self.is_saved_output(path)
            || self.reach().is_some_and(|reach| reach.can_read(path, is_dir))
    }

    /// The folder from which a real path is opened. No command can put a link in its place.
    pub(super) fn folder_of<'a>(&'a self, path: &'a Path) -> Option<&'a Path> {
        outermost(self.scope.folders(), path).or_else(|| {
            if self.is_saved_output(path) {
                return path.parent();
            }
            let reach = self.reach()?;
            let top = path.ancestors().filter(|above| reach.can_read(above, true)).last()?;
            if top.is_dir() { Some(top) } else { top.parent() }
        })
    }

    /// Reads a leading `$TMPDIR` or `~` as a command would.
    pub(super) fn expand<'a>(&self, given: &'a Path) -> Result<Cow<'a, Path>, Fault> {
        let in_project = "Give a path inside the project.";
        if let Some(rest) = ["$TMPDIR", "${TMPDIR}"].iter().find_map(|name| given.strip_prefix(name).ok()) {
            let lacking = || {
                Fault::new(Code::PERMISSION_DENIED, "There is no $TMPDIR where commands cannot run")
                    .hint(in_project)
            };
            return Ok(self.reach().and_then(CommandReach::temporary).ok_or_else(lacking)?.join(rest).into());
        }
        let Ok(rest) = given.strip_prefix("~") else { return Ok(given.into()) };
        let home = self.reach().and_then(|reach| reach.home.as_ref());
        Ok(home.ok_or_else(|| invalid("`~` is not expanded").hint(in_project))?.join(rest).into())
    }

    /// Goes on to what commands see at the end of a route, such as their own `/tmp`. `None` for a loop.
    pub(super) fn follow_as_commands(&self, route: ResolvedPath) -> Option<ResolvedPath> {
        if self.is_in_project(&route.path) || self.is_saved_output(&route.path) {
            return Some(route);
        }
        match self.reach().map(|reach| reach.report.locate(&route.path)) {
            Some(real) if real != route.path => route.redirect(&real),
            _ => Some(route),
        }
    }

    pub(super) fn name_for_commands(&self, path: &Path) -> PathBuf {
        if self.is_in_project(path) || self.is_saved_output(path) {
            return path.into();
        }
        self.reach().map_or_else(|| path.into(), |reach| reach.report.name_of(path))
    }
}
