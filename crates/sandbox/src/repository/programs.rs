//! Finds what the user's own Git would run or obey outside `.git`, where no diff would show a change.

use std::collections::BTreeSet;
use std::env;
use std::path::{Component, Path, PathBuf};

use super::settings::{self, Setting};
use super::{DEEPEST_INCLUDE, LARGEST_FILE, WorkTree};
use crate::files::{existing, read};

/// From githooks(5).
#[rustfmt::skip]
const HOOKS: &[&str] = &[
    "applypatch-msg", "commit-msg", "fsmonitor-watchman", "p4-changelist", "p4-post-changelist",
    "p4-pre-submit", "p4-prepare-changelist", "post-applypatch", "post-checkout", "post-commit",
    "post-index-change", "post-merge", "post-receive", "post-rewrite", "post-update", "pre-applypatch",
    "pre-auto-gc", "pre-commit", "pre-merge-commit", "pre-push", "pre-rebase", "pre-receive",
    "prepare-commit-msg", "proc-receive", "push-to-checkout", "reference-transaction", "sendemail-validate",
    "update",
];

/// The keys whose values are command lines, in whichever section.
#[rustfmt::skip]
const COMMANDS: &[&str] = &[
    "askpass", "clean", "cmd", "command", "driver", "editor", "external", "fsmonitor", "helper", "pager",
    "process", "program", "smudge", "sshcommand", "textconv",
];

/// A setting under a condition counts whether or not that holds now.
#[derive(Default)]
struct Named {
    hook_folders: Vec<PathBuf>,
    programs: Vec<PathBuf>,
    included: Vec<PathBuf>,
}

impl WorkTree {
    /// The untracked hooks and programs that its configuration names, and the files that this includes,
    /// as far as they lie in `folders`. A folder stands for all in it, and some may not exist.
    ///
    /// A tracked hook is a source like any other. An included file acts before any diff could be read.
    pub fn programs(&self, folders: &[PathBuf]) -> BTreeSet<PathBuf> {
        let mut named = Named { hook_folders: vec![self.common.join("hooks")], ..Named::default() };
        for file in self.settings_files() {
            named.add(&file, &self.top, DEEPEST_INCLUDE);
        }
        let Named { hook_folders, mut programs, included } = named;
        for entry in hook_folders.iter().flat_map(|folder| folder.read_dir()).flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                programs.extend(entry.path().read_link().map(|to| entry.path().with_file_name(to)));
            }
        }
        let in_reach = |paths: Vec<PathBuf>| -> Vec<PathBuf> {
            let names = paths.iter().flat_map(|path| existing(path).into_iter().chain([tidy(path)]));
            let is_inside = |path: &PathBuf| folders.iter().any(|folder| path.starts_with(folder));
            names.filter(is_inside).filter(|path| !path.starts_with(&self.common)).collect()
        };
        let hook_folders = in_reach(hook_folders);
        let mut programs = in_reach(programs);
        let tracked = self.tracked_in(&[&*hook_folders, &programs].concat());
        for folder in hook_folders {
            if self.top.starts_with(&folder) || tracked.iter().any(|file| file.starts_with(&folder)) {
                programs.extend(HOOKS.iter().map(|hook| folder.join(hook)));
            } else {
                programs.push(folder);
            }
        }
        programs.retain(|path| !tracked.contains(path) && !self.top.starts_with(path));
        programs.into_iter().chain(in_reach(included).into_iter().filter(|path| !path.is_dir())).collect()
    }

    fn settings_files(&self) -> impl Iterator<Item = PathBuf> {
        let variable = |name| env::var_os(name).map(PathBuf::from);
        let home = env::home_dir();
        let base = variable("XDG_CONFIG_HOME").or_else(|| Some(home.as_ref()?.join(".config")));
        let files = [
            variable("GIT_CONFIG_SYSTEM").or_else(|| Some("/etc/gitconfig".into())),
            base.map(|base| base.join("git/config")),
            variable("GIT_CONFIG_GLOBAL").or_else(|| Some(home?.join(".gitconfig"))),
            Some(self.common.join("config")),
            Some(self.store.join("config.worktree")),
        ];
        files.into_iter().flatten()
    }
}

impl Named {
    fn add(&mut self, file: &Path, top: &Path, depth: usize) {
        let text = existing(file).and_then(|file| read(&file, LARGEST_FILE)).unwrap_or_default();
        for Setting { section, key, value } in settings::parse(&String::from_utf8_lossy(&text)) {
            match (&*section, &*key) {
                _ if value.is_empty() => {}
                ("core", "hookspath") => self.hook_folders.push(locate(top, &value)),
                ("include" | "includeif", "path") => {
                    let included = locate(file.parent().unwrap_or(top), &value);
                    if depth > 0 && !self.included.contains(&included) {
                        self.included.push(included.clone());
                        self.add(&included, top, depth - 1);
                    }
                }
                (_, key) if COMMANDS.contains(&key) => {
                    let words = value.split([' ', '\t', '"', '\'', '!', ';']).chain(value.split(['"', '\'']));
                    let files = words.map(|word| locate(top, word)).filter(|path| path.is_file());
                    self.programs.extend(files.filter_map(|path| existing(&path)));
                }
                _ => {}
            }
        }
    }
}

fn locate(base: &Path, name: &str) -> PathBuf {
    name.strip_prefix("~/")
        .zip(env::home_dir())
        .map_or_else(|| base.join(name), |(rest, home)| home.join(rest))
}

/// Without `.` and `..`.
fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        match part {
            Component::ParentDir => drop(tidy.pop()),
            _ => tidy.push(part),
        }
        tidy
    })
}
