//! The paths of `permissions.deny`, which file tools, commands and diffs all match alike.

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use tenon_types::{Code, Fault};

pub(crate) fn denied_globs(globs: &[String]) -> Result<Gitignore, Fault> {
    let bad = |error: ignore::Error| {
        Fault::new(Code::INVALID_CONFIGURATION, format!("permissions.deny has a bad path: {error}"))
            .hint("Write it like a line of a .gitignore.")
    };
    let mut builder = GitignoreBuilder::new(".");
    // On macOS two spellings usually name one file.
    builder.allow_unclosed_class(false).case_insensitive(cfg!(target_os = "macos")).map_err(bad)?;
    for glob in globs {
        let anchored = glob.strip_prefix('.').filter(|rest| rest.starts_with('/'));
        builder.add_line(None, anchored.unwrap_or(glob)).map_err(bad)?;
    }
    builder.build().map_err(bad)
}

/// Whether the globs match the path, or a folder above it, within one of the project's folders.
pub(crate) fn is_denied<'a>(
    denied: &Gitignore,
    mut folders: impl Iterator<Item = &'a PathBuf>,
    path: &Path,
    is_dir: bool,
) -> bool {
    let is_denied_in = |folder: &PathBuf| {
        let Ok(inner) = path.strip_prefix(folder) else { return false };
        let steps = inner.ancestors().filter(|step| !step.as_os_str().is_empty());
        steps.enumerate().any(|(up, step)| denied.matched(step, is_dir || up > 0).is_ignore())
    };
    !denied.is_empty() && folders.any(is_denied_in)
}
