//! A case's project, and its temporary copies.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use tenon_types::Fault;

use super::{Undone, at, invalid};

const MOST_ENTRIES: usize = 100_000;
const MOST_BYTES: u64 = 1 << 30;

/// What is protected in a case that does not say: tests, and the files that decide how they run.
#[rustfmt::skip]
const TESTS: &[&str] = &[
    "test", "tests", "spec", "specs", "__tests__", "testdata", "expected", "expected.*",
    "test.*", "tests.*", "test[_-]*", "*[._-]test.*", "*[._-]tests.*", "*[._-]spec.*", "*Test.*", "*Tests.*",
    "check*.sh", "verify*.sh", "Makefile", "makefile", "GNUmakefile", "Cargo.toml", ".cargo", "package.json",
    "conftest.py", "pytest.ini", "unittest.py",
];

pub(super) struct CaseProject {
    folder: PathBuf,
    /// A folder comes before what it holds.
    entries: Vec<ProjectEntry>,
    protect: Gitignore,
}

struct ProjectEntry {
    /// From the project's top.
    path: PathBuf,
    kind: ProjectEntryKind,
    is_protected: bool,
}

#[derive(PartialEq)]
enum ProjectEntryKind {
    Folder,
    File {
        bytes: u64,
        executable: bool,
    },
    /// With a target that stays inside any copy.
    Link(PathBuf),
}

impl CaseProject {
    /// `protect` reads like the lines of a `.gitignore`.
    pub fn read(folder: PathBuf, protect: Option<&[String]>) -> Result<Self, Fault> {
        let given = protect.unwrap_or_default().iter().map(|line| line.trim().trim_start_matches("./"));
        let defaults = TESTS.iter().copied().filter(|_| protect.is_none());
        let mut project =
            Self { folder, entries: Vec::new(), protect: patterns(given.clone().chain(defaults))? };
        project.list()?;
        // A misspelt name would leave the tests open without a word.
        for line in given.filter(|line| !line.starts_with('!')) {
            let pattern = patterns([line])?;
            let matches = |entry: &ProjectEntry| {
                pattern.matched(&entry.path, entry.kind == ProjectEntryKind::Folder).is_ignore()
            };
            if !project.entries.iter().any(matches) {
                return Err(invalid(format!(
                    "`protect` names `{line}`, which matches nothing in the project"
                ))
                .hint("Write it like a line of a .gitignore in the folder `project`."));
            }
        }
        Ok(project)
    }

    fn list(&mut self) -> Result<(), Fault> {
        let mut folders = vec![(PathBuf::new(), false)];
        let mut total = 0;
        while let Some((folder, is_protected)) = folders.pop() {
            for found in fs::read_dir(self.folder.join(&folder)).map_err(at(self.folder.join(&folder)))? {
                let name = found.map_err(at(self.folder.join(&folder)))?.file_name();
                // Git's data may hold the solution, or point to a repository outside.
                if name == ".git" {
                    continue;
                }
                let path = folder.join(name);
                let kind = self.kind_of(&path)?;
                let is_protected =
                    is_protected || self.protect.matched(&path, kind == ProjectEntryKind::Folder).is_ignore();
                match kind {
                    ProjectEntryKind::Folder => folders.push((path.clone(), is_protected)),
                    ProjectEntryKind::File { bytes, .. } => total = bytes.saturating_add(total),
                    ProjectEntryKind::Link(_) => {}
                }
                self.entries.push(ProjectEntry { path, kind, is_protected });
                if self.entries.len() > MOST_ENTRIES || total > MOST_BYTES {
                    return Err(invalid(format!("The project has over {MOST_ENTRIES} files or over 1 GiB"))
                        .hint("Remove build output, and what the case does not need."));
                }
            }
        }
        Ok(())
    }

    fn kind_of(&self, path: &Path) -> Result<ProjectEntryKind, Fault> {
        let full = self.folder.join(path);
        let found = full.symlink_metadata().map_err(at(&full))?;
        if found.is_dir() {
            return Ok(ProjectEntryKind::Folder);
        }
        if found.is_file() {
            return Ok(ProjectEntryKind::File {
                bytes: found.len(),
                executable: found.permissions().mode() & 0o100 != 0,
            });
        }
        let target = full.canonicalize().ok().filter(|_| found.is_symlink());
        let Some(inside) = target.as_ref().and_then(|target| target.strip_prefix(&self.folder).ok()) else {
            let what = if found.is_symlink() {
                "is a link to nothing inside the project"
            } else {
                "is a special file"
            };
            return Err(invalid(format!("{} {what}", full.display())).hint("Replace it with a file."));
        };
        let up = path.components().skip(1).map(|_| "..");
        Ok(ProjectEntryKind::Link(up.collect::<PathBuf>().join(inside).join(".").components().collect()))
    }

    /// Nothing may be in the entry's place.
    pub fn copy_to(&self, root: &Path) -> Result<(), Fault> {
        // Caches that compare whole seconds, as Python's does, must notice an edit made at once.
        let earlier = SystemTime::now() - Duration::from_secs(60);
        for entry in &self.entries {
            self.put(entry, root, earlier).map_err(at(self.folder.join(&entry.path)))?;
        }
        Ok(())
    }

    fn put(&self, entry: &ProjectEntry, root: &Path, modified: SystemTime) -> io::Result<()> {
        let path = root.join(&entry.path);
        match &entry.kind {
            ProjectEntryKind::Folder => fs::create_dir(path),
            ProjectEntryKind::Link(target) => symlink(target, path),
            ProjectEntryKind::File { executable, .. } => {
                let mut file = File::create_new(path)?;
                io::copy(&mut File::open(self.folder.join(&entry.path))?, &mut file)?;
                file.set_permissions(Permissions::from_mode(if *executable { 0o755 } else { 0o644 }))?;
                file.set_modified(modified)
            }
        }
    }

    /// Whether the copy still has the entry as it was.
    fn is_intact(&self, entry: &ProjectEntry, root: &Path) -> bool {
        let path = root.join(&entry.path);
        match &entry.kind {
            ProjectEntryKind::Folder => true,
            ProjectEntryKind::Link(target) => path.read_link().is_ok_and(|found| found == *target),
            ProjectEntryKind::File { bytes, .. } => {
                path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() == *bytes)
                    && fs::read(path).ok() == fs::read(self.folder.join(&entry.path)).ok()
            }
        }
    }

    /// Removes all that the patterns match, also what is new, and puts the originals back.
    pub fn restore(&self, root: &Path) -> io::Result<Undone> {
        let protected = self.entries.iter().filter(|entry| entry.is_protected);
        let changed = protected.clone().filter(|entry| !self.is_intact(entry, root));
        let mut changed: Vec<_> = changed.map(|entry| entry.path.display().to_string()).collect();
        changed.sort();
        make_folder(root)?;
        let removed = sweep(root, |path, is_folder| self.protect.matched(path, is_folder).is_ignore())?;
        let new = removed.iter().filter(|path| self.folder.join(path).symlink_metadata().is_err());
        let mut removed: Vec<_> = new.map(|path| path.display().to_string()).collect();
        removed.sort();
        let now = SystemTime::now();
        for entry in protected {
            // A link in a folder's place would lead the original out of the copy.
            let folders: Vec<_> = entry.path.ancestors().skip(1).collect();
            folders.iter().rev().skip(1).try_for_each(|folder| make_folder(&root.join(folder)))?;
            remove(&root.join(&entry.path))?;
            self.put(entry, root, now)?;
        }
        Ok(Undone { restored: changed, removed })
    }
}

fn patterns<'a>(lines: impl IntoIterator<Item = &'a str>) -> Result<Gitignore, Fault> {
    let mut builder = GitignoreBuilder::new(".");
    let added = lines.into_iter().try_for_each(|line| builder.add_line(None, line).map(drop));
    added.and_then(|()| builder.build()).map_err(|error| {
        invalid(format!("`protect` is wrong: {error}")).hint("Write each like a line of a .gitignore.")
    })
}

fn make_folder(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => Ok(()),
        _ => remove(path).and_then(|()| fs::create_dir(path)),
    }
}

/// Removes whatever is there, and follows no link.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => sweep(path, |_, _| false).and_then(|_| fs::remove_dir_all(path)),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// Makes every folder of a tree writable, and removes and gives what is chosen by its path from the top.
fn sweep(top: &Path, chosen: impl Fn(&Path, bool) -> bool) -> io::Result<Vec<PathBuf>> {
    let mut folders = vec![PathBuf::new()];
    let mut doomed = Vec::new();
    while let Some(folder) = folders.pop() {
        fs::set_permissions(top.join(&folder), Permissions::from_mode(0o755))?;
        for entry in fs::read_dir(top.join(&folder))? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            let is_folder = entry.file_type()?.is_dir();
            match chosen(&path, is_folder) {
                true => doomed.push(path),
                false => folders.extend(is_folder.then_some(path)),
            }
        }
    }
    doomed.iter().try_for_each(|path| remove(&top.join(path))).map(|()| doomed)
}
