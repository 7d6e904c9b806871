//! The index during a save. Git rewrites it with each command, so they work on a draft that is synced once.

use std::fs::{self, File};
use std::{io, thread};

use crate::disk;
use crate::error::{At, Result};
use crate::files::{Entry, Files};
use crate::locked::{DRAFT, LockedWorktree};

impl LockedWorktree<'_> {
    /// Starts the draft as the worktree's index, and gives its files. An id has `id_size` bytes.
    pub fn draft_index(&self, id_size: usize) -> Result<Files> {
        let (index, draft) = (self.admin.join("index"), self.admin.join(DRAFT));
        disk::erase(&draft)?;
        let Some(bytes) = disk::read(&index)? else { return Ok(Files::new()) };
        // Git replaces an index, so a link is a copy. Its time says which entries Git cannot trust.
        let copy = |_| {
            fs::write(&draft, &bytes)?;
            File::open(&draft)?.set_modified(index.metadata()?.modified()?)
        };
        fs::hard_link(&index, &draft).or_else(copy).at(&draft)?;
        entries(&bytes, id_size).map_or_else(|| self.git_on(DRAFT).index_files(), Ok)
    }

    /// Makes the draft the worktree's index. It is synced while the other work is done.
    pub fn adopt_draft<T>(&self, meanwhile: impl FnOnce() -> Result<T>) -> Result<T> {
        let draft = self.admin.join(DRAFT);
        let value = thread::scope(|scope| {
            let syncing = thread::Builder::new().spawn_scoped(scope, || disk::sync(&draft)).at(&draft)?;
            let value = meanwhile();
            syncing.join().map_err(|_| io::ErrorKind::Other).at(&draft)?.and(value)
        })?;
        disk::rename(&draft, &self.admin.join("index")).at(&draft)?;
        Ok(value)
    }
}

/// Reads the format that Tenon's own commands write, which spares each save a process. An agent without a
/// sandbox can leave another: a later version, or one with an extension that a reader must understand.
fn entries(index: &[u8], id_size: usize) -> Option<Files> {
    const MODE_AT: usize = 24;
    const ID_AT: usize = 40;
    let number = |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let header = index.strip_prefix(b"DIRC\0\0\0\x02")?;
    let (count, mut rest, mut files) = (number(header, 0)?, header.get(4..)?, Files::new());
    // Two bytes of flags follow the id, and NULs the path, up to a multiple of eight.
    let path_at = ID_AT + id_size + 2;
    for _ in 0..count {
        let path = rest.get(path_at..)?.split(|&byte| byte == 0).next()?;
        let digits = rest.get(ID_AT..ID_AT + id_size)?.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        let id = digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect();
        files.insert(path.into(), Entry { mode: number(rest, MODE_AT)?, id });
        rest = rest.get((path_at + path.len() + 1).next_multiple_of(8)..)?;
    }
    while rest.len() != id_size {
        rest.first().filter(|letter| letter.is_ascii_uppercase())?;
        rest = rest.get(8..)?.get(number(rest, 4)? as usize..)?;
    }
    Some(files)
}
