//! Finding that a write is over, and what it has left.
//!
//! The kernel announces no end of a write. One is over when the file differs from what it was at the
//! announcement, and nobody has it open for writing.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{self, AtFlags, OFlags, Stat};
use tenon_sandbox::is_being_written;
use tenon_types::log::OrWarn;

use super::Open;
use crate::checkpoints::area::Area;
use crate::checkpoints::journal::Cause;
use crate::checkpoints::node::{self, Found, Gap, Node, SMALL_FILE, Stamp, Terms, is_gone};
use crate::files::place::open_file;

/// A write that has not shown after this long has failed, or changed nothing.
const PATIENCE: Duration = Duration::from_secs(2);

/// `is_busy` says whether any process of the session is left.
#[derive(Clone, Copy)]
pub(in crate::checkpoints) enum Occasion<'a> {
    /// Closes the changes that are over.
    Tick,
    /// The same without delay; with no process left, all.
    Command {
        is_busy: bool,
    },
    /// Closes all, and opens those again that are not over.
    Turn {
        is_busy: bool,
    },
    Tool(&'a [PathBuf]),
    /// Drops the changes that were opened for it.
    ToolFailed(&'a [PathBuf]),
}

/// A change that was looked at.
pub(super) struct Looked {
    pub path: OsString,
    pub open: Open,
    /// `None` if it stays open.
    pub after: Option<Found>,
    pub is_over: bool,
}

pub(super) struct Looker<'a> {
    area: &'a Area,
    /// The last one that was opened, or `None` for one that is gone.
    folder: Option<(PathBuf, Option<OwnedFd>)>,
}

/// What is at a path.
struct Present {
    stat: Option<Stat>,
    /// If it is a regular file that can be read.
    file: Option<File>,
}

impl<'a> Looker<'a> {
    pub fn new(area: &'a Area) -> Self {
        Self { area, folder: None }
    }

    pub fn look(&mut self, path: OsString, mut open: Open, occasion: Occasion) -> Looked {
        let (after, is_over) = match occasion {
            Occasion::ToolFailed(_) => (Some(Found { node: open.before, ..Found::ABSENT }), true),
            _ => self.try_look(path.as_ref(), &mut open, occasion).unwrap_or_else(|_| {
                // A folder on the way has been closed to Tenon.
                let node = Node::Unsaved { why: Gap::Unreadable, mark: Some(0) };
                (Some(Found { node, ..Found::ABSENT }).filter(|_| !matches!(occasion, Occasion::Tick)), true)
            }),
        };
        Looked { path, open, after, is_over }
    }

    fn try_look(
        &mut self,
        path: &Path,
        open: &mut Open,
        occasion: Occasion,
    ) -> io::Result<(Option<Found>, bool)> {
        let mut present = self.present(path)?;
        // A large file is known by its time, which this or the next program may yet set.
        let may_be_dated = present.is_large() && matches!(occasion, Occasion::Tick);
        let mut is_to_come = may_be_dated || present.stat.as_ref().map(Stamp::of) == open.seen;
        if is_to_come && (open.announced_at.elapsed() >= PATIENCE || !may_be_dated && open.writer.has_ended())
        {
            // It may have written between that look and its end, and made the folder too.
            self.folder = None;
            present = self.present(path)?;
            is_to_come = false;
        }
        let is_over = match occasion {
            Occasion::Tick | Occasion::Command { is_busy: true }
                if is_to_come || !present.is_closed(open, occasion) =>
            {
                return Ok((None, false));
            }
            Occasion::Turn { is_busy: true } => !is_to_come && present.is_closed(open, occasion),
            Occasion::Command { is_busy: false }
                if open.is_destroyed && present.has_writer() == Some(true) =>
            {
                open.cause = open.cause.or(Some(Cause::Shared));
                true
            }
            _ => true,
        };
        present.show_hidden_write(open);
        let small = present.file.as_ref().and_then(|file| Some((file, file.metadata().ok()?)));
        let found = match small.filter(|(_, metadata)| metadata.len() <= SMALL_FILE as u64) {
            Some((file, metadata)) => Found::of_file(file, &metadata)?,
            None if present.stat.is_none() => Found::ABSENT,
            None => self.area.look(path, Terms::witnessed(open.whole))?,
        };
        Ok((Some(found), is_over))
    }

    fn present(&mut self, path: &Path) -> io::Result<Present> {
        let is_top = self.area.tops().any(|top| top.as_os_str() == path.as_os_str());
        let Some((folder, name)) = path.parent().zip(path.file_name()).filter(|_| !is_top) else {
            return Ok(Present { stat: fs::lstat(path).ok(), file: None });
        };
        if self.folder.as_ref().is_none_or(|(last, _)| last.as_os_str() != folder.as_os_str()) {
            let dir = match self.area.folder(folder) {
                Err(error) if is_gone(&error) => None,
                dir => Some(dir?),
            };
            self.folder = Some((folder.into(), dir));
        }
        let Some((_, Some(dir))) = &self.folder else { return Ok(Present { stat: None, file: None }) };
        let stat = match fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(rustix::io::Errno::NOENT) => None,
            stat => Some(stat?),
        };
        let file = stat.filter(|stat| node::kind(stat).is_file());
        Ok(Present { stat, file: file.and_then(|_| Some(open_file(dir, name, OFlags::RDONLY).ok()?.0)) })
    }
}

impl Present {
    /// `None` where the kernel does not say.
    fn has_writer(&self) -> Option<bool> {
        match &self.file {
            Some(file) => is_being_written(file),
            None => self.stat.is_none_or(|stat| !node::kind(&stat).is_file()).then_some(false),
        }
    }

    fn is_large(&self) -> bool {
        self.stat.is_some_and(|stat| stat.st_size > SMALL_FILE as i64)
    }

    fn is_closed(&self, open: &Open, occasion: Occasion) -> bool {
        // The other program may keep it open for good.
        if open.cause == Some(Cause::Shared) && open.writer.has_ended() {
            return true;
        }
        !self.has_writer().unwrap_or(matches!(occasion, Occasion::Tick))
    }

    /// A large file is known by its size and time, so one of them must show the write.
    fn show_hidden_write(&self, open: &Open) {
        if let (Some(file), Some(stat), Some(first)) = (&self.file, &self.stat, open.first_seen)
            && open.is_destroyed
            && open.before.version().is_some()
            && Stamp::of(stat).hides_a_write_since(first)
            && let Ok(time) = file.metadata().and_then(|it| it.modified())
        {
            file.set_modified(time + Duration::from_nanos(1)).or_warn("mark a large file as written");
        }
    }
}
