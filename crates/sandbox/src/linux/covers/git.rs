//! Lets Git work beside covered files, and keeps it from printing denied ones and from committing covers.
//!
//! Commands see a placeholder for each denied file that is tracked, and some more lines in Git's own files. By those, Git takes the
//! placeholder for unchanged, stores the index's content in its stead, and has no text for any version.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use super::super::place::Place;
use super::content::{Role, Shown};
use crate::plan::{Inputs, Plan};
use crate::repository::index::Entry;
use crate::{Access, Level, Policy, Report, WorkTree};

/// The attributes of each version of a denied file.
const DENIED: &str = "diff=tenon-denied export-ignore";

/// `git blame` puts the text of a file through its filter, which must not answer that with the content.
const SETTINGS: &str = r#"[core]
    checkStat = minimal
    trustCtime = false
[diff "tenon-denied"]
    binary = true
    textconv = "echo denied; :"
[filter "tenon-denied"]
    clean = test x$(head -c1) = xd || git cat-file blob :0:%f
    smudge = cat
    required = true
"#;

/// Gives Git the index's content for a file with stand-ins, and fails if there is none. At level `basic`, Git
/// then notes the real file's times as those of that content, so `touch` outdates them for the user's Git.
///
/// It is not in `config`, which a new repository must be able to change. Nor is it in `GIT_CONFIG_KEY_0`: Git
/// stops if that is missing, and some agents drop each variable with `KEY` in its name.
const FILTER: &str = "'filter.tenon-covered.required=true' 'filter.tenon-covered.smudge=cat' \
    'filter.tenon-covered.clean=touch -ac -- %f 2>/dev/null; git cat-file blob :0:%f 2>/dev/null || \
    { echo %f holds stand-ins and cannot be committed. >&2; false; }'";

/// The variable in which Git passes on its `-c` settings, with that filter added.
pub fn filter_variable(env: &[(OsString, OsString)]) -> (OsString, OsString) {
    let name = OsString::from("GIT_CONFIG_PARAMETERS");
    let mut value = OsString::from(FILTER);
    if let Some((_, given)) = env.iter().rfind(|(other, _)| *other == name) {
        value.extend([" ".as_ref(), given.as_os_str()]);
    }
    (name, value)
}

/// The covers that `permissions.deny` calls for.
pub fn roles_for_denied(policy: &Policy, report: &Report) -> BTreeMap<PathBuf, Role> {
    let files = policy.denied.iter().filter(|path| path.symlink_metadata().is_ok_and(|it| it.is_file()));
    let mut roles: BTreeMap<_, _> = files.map(|path| (path.clone(), Role::Closed)).collect();
    for (tree, mut tracked) in tracked(policy) {
        // A `.git` may name another project's.
        if report.access(&tree.common) < Access::Read {
            continue;
        }
        let patterns = patterns(policy, &tree.top);
        let mut attributes = String::new();
        for pattern in &patterns {
            let (pattern, state) =
                pattern.strip_prefix('!').map_or((&**pattern, DENIED), |it| (it, "!diff !export-ignore"));
            let pattern = pattern.trim_end_matches('/');
            attributes +=
                &format!("{} {state}\n{} {state}\n", quoted(pattern), quoted(&format!("{pattern}/**")));
        }
        for name in tracked.iter().filter_map(|entry| entry.path.strip_prefix(&tree.top).ok()) {
            attributes += &format!("{} {DENIED} filter=tenon-denied\n", quoted(&literal(name)));
        }
        let lines = [
            ("config", SETTINGS.into()),
            ("info/attributes", attributes),
            ("info/exclude", patterns.join("\n")),
        ];
        roles.extend(lines.map(|(name, lines)| (made(&tree, name), Role::Extended(lines))));
        // The others are in a folder of placeholders.
        tracked.retain(|entry| report.level != Level::Full || roles.contains_key(&entry.path));
        roles.extend(tracked.into_iter().map(|entry| (entry.path.clone(), Role::Tracked(entry))));
    }
    roles
}

/// Where commands could commit a file: Git's own files, each with a line that keeps this one out.
pub fn exclusions(path: &Path, report: &Report) -> Option<[(PathBuf, String); 2]> {
    let tree = WorkTree::around(path).next().filter(|tree| report.access(&tree.common) == Access::Write)?;
    let pattern = literal(path.strip_prefix(&tree.top).ok()?);
    Some([
        (made(&tree, "info/exclude"), format!("\n{pattern}\n")),
        (made(&tree, "info/attributes"), format!("\n{} filter=tenon-covered\n", quoted(&pattern))),
    ])
}

/// Whether a tracked file may be ahead of the index only for a moment: Git writes that last.
pub fn is_being_checked_out(path: &Path) -> bool {
    let tree = WorkTree::around(path).next().filter(|tree| tree.store.join("index.lock").exists());
    tree.is_some_and(|tree| tree.tracks(path))
}

/// One of Git's files, made if it is missing: a cover needs a file to lie on. An empty one changes nothing.
fn made(tree: &WorkTree, name: &str) -> PathBuf {
    let path = tree.common.join(name);
    let _ = fs::create_dir(tree.common.join("info"));
    let _ = Place::open(&path).and_then(|place| File::create_new(place.path()));
    path
}

/// Shows what Git tracks of the denied paths: a file until it has its cover, and a folder as placeholders.
pub fn show_tracked(plan: &mut Plan, inputs: &Inputs) -> io::Result<()> {
    let tracked: Vec<_> = match inputs.can_mount() && !inputs.policy.denied.is_empty() {
        true => tracked(inputs.policy).into_values().flatten().collect(),
        false => return Ok(()),
    };
    for entry in tracked {
        let denied = inputs.policy.denied.iter().enumerate().find(|(_, path)| entry.path.starts_with(path));
        let Some((number, denied)) = denied.filter(|(_, path)| plan.rules.contains_key(*path)) else {
            continue;
        };
        let stand_in = inputs.scratch.folder("denied")?.join(number.to_string());
        let file = stand_in.components().chain(entry.path.components().skip(denied.components().count()));
        let file: PathBuf = file.collect();
        file.parent().map_or(Ok(()), fs::create_dir_all)?;
        match entry.path.read_link() {
            Ok(target) => std::os::unix::fs::symlink(target, file)?,
            Err(_) => Shown::of_tracked(&entry).write_to(&file, 0o644, UNIX_EPOCH)?,
        }
        if denied.is_dir() == stand_in.is_dir()
            && plan.below(denied).all(|(_, rule)| rule.access == Access::Hidden)
        {
            plan.replace(denied, Access::Read, stand_in);
        }
    }
    Ok(())
}

/// The work trees that the project is in or that hold a denied path, with their denied files.
fn tracked(policy: &Policy) -> BTreeMap<WorkTree, Vec<Entry>> {
    let places = policy
        .folders
        .iter()
        .map(|folder| &**folder)
        .chain(policy.denied.iter().filter_map(|it| it.parent()));
    let trees: BTreeSet<_> = places.filter_map(|place| WorkTree::around(place).next()).collect();
    let with_entries = |tree: WorkTree| {
        let mut entries = tree.entries_in(&policy.denied);
        // A file in conflict has several.
        entries.dedup_by(|one, other| one.path == other.path);
        (tree, entries)
    };
    trees.into_iter().map(with_entries).collect()
}

/// The globs, which start at each of the project's folders, as they read from the top of a work tree.
fn patterns(policy: &Policy, top: &Path) -> Vec<String> {
    let mut patterns = Vec::new();
    for glob in policy.denied_globs.iter().filter(|glob| !glob.contains('\n')) {
        let (sign, glob) = glob.strip_prefix('!').map_or(("", &**glob), |rest| ("!", rest));
        let is_anchored = glob.trim_end_matches('/').contains('/');
        let glob = glob.strip_prefix("./").unwrap_or(glob).trim_start_matches('/');
        for folder in &policy.folders {
            patterns.extend(match (folder.strip_prefix(top), is_anchored) {
                (Ok(inner), true) => Some(format!("{sign}{}/{glob}", literal(inner))),
                (Ok(inner), false) => Some(format!("{sign}{}/**/{glob}", literal(inner))),
                (Err(_), _) => top.strip_prefix(folder).ok().and_then(|inner| match is_anchored {
                    true => Some(format!("{sign}/{}", glob.strip_prefix(&format!("{}/", inner.display()))?)),
                    false => Some(format!("{sign}**/{glob}")),
                }),
            });
        }
    }
    patterns
}

/// A pattern for just this path from the top.
fn literal(path: &Path) -> String {
    let escaped = |letter: char| "\\*?[".contains(letter).then_some('\\').into_iter().chain([letter]);
    path.iter()
        .map(|name| format!("/{}", String::from_iter(name.to_string_lossy().chars().flat_map(escaped))))
        .collect()
}

fn quoted(pattern: &str) -> String {
    format!("\"{}\"", pattern.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
