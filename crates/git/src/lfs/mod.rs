//! Git LFS, without its program. Tenon's repository has a storage folder of the same layout as the user's,
//! and objects are copied between the two. No server is asked.

mod filter;
mod patch;
mod pointer;

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub use filter::run_if_lfs_filter;
pub use patch::LfsChange;
use tempfile::NamedTempFile;

use self::pointer::Pointer;
use crate::error::{At, Result};
use crate::run::{FILTER_FLAG, Git};
use crate::{Checkout, Repo};

/// A file in the repository that is empty if the user has plain Git LFS, and else says what they have.
pub(crate) const OBSTACLES: &str = "info/lfs-obstacles";

impl Repo {
    pub(crate) fn lfs_storage(&self) -> PathBuf {
        self.dir.join("lfs")
    }

    /// The program that filters LFS files here. There is none if it would bypass an extension, such as one
    /// that encrypts, or if the user has no LFS, and would be left with pointers.
    pub(crate) fn lfs_filter(&self) -> Option<&Path> {
        let has_obstacles = self.dir.join(OBSTACLES).metadata().is_ok_and(|data| data.len() > 0);
        self.program.as_deref().filter(|_| !has_obstacles)
    }

    /// For a command that writes files with their content, or hashes such files.
    pub(crate) fn filtering_lfs<'a>(&self, git: Git<'a>) -> Git<'a> {
        let Some(program) = self.lfs_filter() else { return git };
        git.env("TENON_PROGRAM", program)
            .env("TENON_LFS", self.lfs_storage())
            .config(format!(r#"filter.lfs.process=exec "$TENON_PROGRAM" {FILTER_FLAG} "$TENON_LFS""#))
            .config("filter.lfs.required=true")
    }
}

impl Checkout {
    pub(crate) fn lfs_storage(&self) -> Result<PathBuf> {
        let named = self.config()?.remove("lfs.storage").filter(|path| !path.is_empty());
        // Git knows no `lfs`, and would place it in a linked worktree's own folder.
        Ok(self.git_path("config")?.with_file_name("").join(named.as_deref().unwrap_or("lfs")))
    }
}

/// Those in the commits that `git rev-list` gives for the lines of `revisions`, with these options.
pub(crate) fn pointers<'a>(
    git: impl Fn() -> Git<'a>,
    options: &[&str],
    revisions: &str,
) -> Result<BTreeSet<Pointer>> {
    let small = git()
        .run("rev-list --objects --no-object-names --ignore-missing --missing=allow-any")
        .args(["--filter=object:type=blob", "--filter=blob:limit=200", "--filter-provided-objects"]);
    let small = small.args(options).arg("--stdin").input(revisions).bytes()?;
    let blobs = git().run("cat-file --batch=%(objectsize)").input(small).bytes()?;
    let mut rest = blobs.as_slice();
    let mut next = || {
        let header;
        (header, rest) = rest.split_at_checked(rest.iter().position(|&byte| byte == b'\n')? + 1)?;
        // Of a blob that a partial clone lacks, there is only a line that says so.
        let Ok(size) = str::from_utf8(header).ok()?.trim_end().parse::<usize>() else { return Some(None) };
        let blob;
        (blob, rest) = rest.split_at_checked(size + 1)?;
        Some(Pointer::parse(&blob[..size]))
    };
    Ok(std::iter::from_fn(&mut next).flatten().collect())
}

/// Gives one storage folder the objects that it lacks, as far as the other has them.
pub(crate) fn copy_objects(pointers: &BTreeSet<Pointer>, from: &Path, to: &Path) -> Result<()> {
    for pointer in pointers.iter().filter(|pointer| pointer.find_in(to).is_none()) {
        if let Some(source) = pointer.find_in(from) {
            let target = pointer.path_in(to);
            copy_object(&source, to, &target).at(&target)?;
        }
    }
    Ok(())
}

fn copy_object(source: &Path, storage: &Path, target: &Path) -> io::Result<()> {
    let mut draft = new_draft(storage)?;
    io::copy(&mut File::open(source)?, draft.as_file_mut())?;
    keep_draft(draft, target)
}

fn new_draft(storage: &Path) -> io::Result<NamedTempFile> {
    let folder = storage.join("tmp");
    fs::create_dir_all(&folder)?;
    tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}

/// Makes it an object, durably: a commit may then hold the only other trace of its content.
fn keep_draft(draft: NamedTempFile, target: &Path) -> io::Result<()> {
    target.parent().map_or(Ok(()), fs::create_dir_all)?;
    draft.as_file().sync_all()?;
    draft.persist(target)?;
    // Each folder up to the storage's own may be new.
    target.ancestors().skip(1).take(5).try_for_each(|folder| File::open(folder)?.sync_all())
}
