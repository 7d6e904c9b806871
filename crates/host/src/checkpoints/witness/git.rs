//! Writes in a repository's own data. What Git does there is left alone, and only noted. What another program
//! removes or overwrites there is damage, which is recorded like any change.

use std::path::Path;

use tenon_sandbox::Writer;

/// With these, Git refreshes its index and changes nothing.
const LOOKING: &[&str] = &["status", "diff", "describe", "--refresh"];

/// Whether a program other than Git is about to destroy a file that lasts.
pub(super) fn is_damage(path: &Path, writer: Writer) -> bool {
    let is_git = |name: &str| name == "git" || name.starts_with("git-");
    let command = writer.command_line();
    let program = command.first().and_then(|program| Path::new(program).file_name()?.to_str());
    !is_lock(path) && !program.is_some_and(is_git)
}

/// Whether a write changes more than what Git can work out again.
pub(super) fn matters(path: &Path, writer: Writer) -> bool {
    let is_looking = || writer.command_line().iter().any(|word| LOOKING.iter().any(|it| word == *it));
    !is_lock(path) && !is_looking()
}

fn is_lock(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "lock")
}
