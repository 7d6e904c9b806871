//! The small file that a commit has in place of an LFS file's content, by Git LFS's `docs/spec.md`.

use std::fmt;
use std::path::{Path, PathBuf};

const VERSION: &str = "https://git-lfs.github.com/spec/v1";
/// It is read, but no longer written.
const EARLY_VERSION: &str = "https://hawser.github.com/spec/v1";
/// Every pointer is shorter, with all its extensions.
pub(super) const SIZE_LIMIT: usize = 1024;

/// One without extensions, so the stored object is the file's content.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pointer {
    /// The content's SHA-256, in lower case.
    pub oid: String,
    pub size: u64,
}

impl Pointer {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let lines: Vec<_> = str::from_utf8(bytes).ok()?.lines().collect();
        let [version, oid, size] = lines[..] else { return None };
        let version = version.strip_prefix("version ")?;
        let oid = oid.strip_prefix("oid sha256:")?;
        let size = size.strip_prefix("size ")?.parse().ok()?;
        let is_hash = oid.len() == 64 && oid.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        ([VERSION, EARLY_VERSION].contains(&version) && is_hash).then(|| Self { oid: oid.into(), size })
    }

    /// Where the content belongs in a storage folder.
    pub fn path_in(&self, storage: &Path) -> PathBuf {
        storage.join("objects").join(&self.oid[..2]).join(&self.oid[2..4]).join(&self.oid)
    }

    /// The content's file, if the storage folder has it whole.
    pub fn find_in(&self, storage: &Path) -> Option<PathBuf> {
        let path = self.path_in(storage);
        path.metadata().is_ok_and(|data| data.is_file() && data.len() == self.size).then_some(path)
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "version {VERSION}\noid sha256:{}\nsize {}\n", self.oid, self.size)
    }
}

/// Whether a whole file is committed as it is: an empty one, or a pointer, also one with extensions or with
/// the markers of a conflict.
pub(super) fn stands_for_itself(file: &[u8]) -> bool {
    let text = String::from_utf8_lossy(file);
    let version = text.lines().next().and_then(|line| line.strip_prefix("version "));
    let is_pointer = version.is_some_and(|it| [VERSION, EARLY_VERSION].contains(&it));
    file.is_empty() || file.len() < SIZE_LIMIT && is_pointer && text.contains("\noid sha256:")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_pointer_names_a_file_and_any_pointer_is_committed_as_it_is() {
        let pointer = Pointer { oid: "0a".repeat(32), size: 5 };
        let text = pointer.to_string();
        for same in [text.clone(), text.replace('\n', "\r\n"), text.replace(VERSION, EARLY_VERSION)] {
            assert_eq!(Pointer::parse(same.as_bytes()).as_ref(), Some(&pointer));
        }
        let extended = text.replace("oid ", "ext-0-zip sha256:1\noid ");
        let conflicted = text.replace("oid ", "<<<<<<< HEAD\noid ");
        let escaping = text.replace("0a0a0a", "../../");
        for other in [extended, conflicted, escaping, text.replace("0a", "0A"), String::new()] {
            assert!(Pointer::parse(other.as_bytes()).is_none() && stands_for_itself(other.as_bytes()));
        }
        assert!(!stands_for_itself(b"version 1\n") && !stands_for_itself(text.repeat(9).as_bytes()));
    }
}
