//! Lets Git LFS work where Git's data is read-only. It stores each file that `git status` or `git diff` has it
//! hash, and fails if it cannot.

use std::path::Path;
use std::{env, fs, io};

use super::{Inputs, Plan, Repositories};
use crate::Access;

/// The variable in which Git passes on its `-c` settings.
const PARAMETERS: &str = "GIT_CONFIG_PARAMETERS";
/// It still finds what the repository has stored, as it would that of another which lends it objects.
const FILTER: &str = r#"[filter "lfs"]
    process = GIT_ALTERNATE_OBJECT_DIRECTORIES=\"$(git rev-parse --git-common-dir)/objects\" git-lfs filter-process
"#;

/// Gives it a private folder, but only in those repositories: what it stores for any other must last.
pub fn add(plan: &mut Plan, inputs: &Inputs, repositories: &Repositories) -> io::Result<()> {
    let stores = repositories.stores.iter().filter(|store| plan.access(store) == Access::Read);
    let patterns: Vec<_> = stores.filter_map(|store| store.to_str()).map(pattern).collect();
    if patterns.is_empty() {
        return Ok(());
    }
    let folder = inputs.scratch.folder(Path::new("cache").join("git-lfs"))?;
    let Some(name) = folder.to_str() else { return Ok(()) };
    let storage = name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let search = env::var_os("PATH").unwrap_or_default();
    let is_installed = env::split_paths(&search).any(|folder| folder.join("git-lfs").is_file());
    let filter = if is_installed { FILTER } else { "" };
    fs::write(folder.join("config"), format!("[lfs]\n\tstorage = \"{storage}\"\n{filter}"))?;
    let file = format!("{name}/config").replace('\'', r"'\''");
    let mut settings = env::var_os(PARAMETERS).unwrap_or_default();
    // With a slash, it stands for the data of submodules and linked work trees.
    for pattern in patterns.iter().flat_map(|pattern| [pattern.clone(), format!("{pattern}/")]) {
        let space = if settings.is_empty() { "" } else { " " };
        settings.push(format!("{space}'includeIf.gitdir:{pattern}.path={file}'"));
    }
    plan.env.push((PARAMETERS, settings));
    Ok(())
}

/// A wildcard takes the place of each character that a pattern or the variable would misread.
fn pattern(path: &str) -> String {
    path.replace(['\\', '*', '[', '\'', '=', '\n'], "?")
}
