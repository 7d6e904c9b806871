//! Copying a plugin's folder, so that no later change to it, such as an agent's, takes effect unasked.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

const MOST_FILES: usize = 50_000;
const MOST_BYTES: u64 = 512 << 20;

/// What a copy of a folder holds, parents first, by paths from there.
pub(super) struct FolderContents(Vec<(PathBuf, CopiedKind)>);

enum CopiedKind {
    Folder,
    File,
    Link(PathBuf),
}

impl FolderContents {
    /// `top` is absolute, with links resolved. Git's data is left out.
    pub fn of(top: &Path) -> io::Result<Self> {
        let mut entries = Vec::new();
        let mut folders = vec![PathBuf::new()];
        let mut bytes = 0;
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(top.join(&folder))? {
                let entry = entry?;
                let path = folder.join(entry.file_name());
                let found = entry.metadata()?;
                let refuse = |why: &str| Err(io::Error::other(format!("{} {why}", path.display())));
                let kind = match found {
                    _ if entry.file_name() == ".git" => continue,
                    _ if found.is_dir() => CopiedKind::Folder,
                    _ if found.is_file() => CopiedKind::File,
                    _ if !found.is_symlink() => return refuse("is not a file, a folder or a link"),
                    _ => match (entry.path().read_link()?, entry.path().canonicalize()) {
                        (link, Ok(target)) if link.is_relative() && target.starts_with(top) => {
                            CopiedKind::Link(link)
                        }
                        _ => return refuse("is a link, and not a relative one to something in the folder"),
                    },
                };
                if found.is_dir() {
                    folders.push(path.clone());
                }
                entries.push((path, kind));
                bytes = found.len().saturating_add(bytes);
                if entries.len() > MOST_FILES || bytes > MOST_BYTES {
                    return Err(io::Error::other("it has over 50,000 files or 512 MiB"));
                }
            }
        }
        Ok(Self(entries))
    }

    pub fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::create_dir(to)?;
        self.0.iter().try_for_each(|(path, kind)| match kind {
            CopiedKind::Folder => fs::create_dir(to.join(path)),
            CopiedKind::File => fs::copy(from.join(path), to.join(path)).map(drop),
            CopiedKind::Link(link) => std::os::unix::fs::symlink(link, to.join(path)),
        })
    }
}
