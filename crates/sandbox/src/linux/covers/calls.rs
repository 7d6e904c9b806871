//! The broker's part: the system calls that name a covered file.

use std::fs::{self, Permissions};
use std::io::{self, Write as _};
use std::ops::Bound;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use tenon_types::lock;

use super::super::call::{Answer, Call};
use super::super::place::Place;
use super::super::writes::{self, Reach};
use super::{Covers, Role, State};
use crate::files::{FileId, Stamp, read};
use crate::secret_files::LARGEST_FILE;
use crate::{Access, Activity, Cause, Write};

impl Covers {
    /// `None` if the call concerns no cover. `write` is what it would change.
    pub fn answer(&self, call: &Call, write: Option<&Write>) -> Option<io::Result<Answer>> {
        let state = &mut *lock(&self.0);
        if let Some(Err(error)) = write.map(|write| state.prepare(write)) {
            return Some(Err(error));
        }
        if state.report.stops_opens
            && let Some((path, reach)) = writes::reached_by(call)
            && let Some(answer) = state.reach(&path, reach).transpose()
        {
            return Some(answer);
        }
        let (from, to) = match write? {
            Write::Move { from, to, .. } => (Some(from.as_path()), Some(to)),
            Write::Make(path) | Write::MakeFolder(path) | Write::Link { to: path, .. } => (None, Some(path)),
            _ => (None, None),
        };
        let is_swap = matches!(write?, Write::Move { swaps: true, .. });
        if let Some(to) = to
            && (state.would_miss(from, to)
                || is_swap && from.is_some_and(|from| state.would_miss(Some(to), from)))
        {
            state.refuse(to, Cause::WouldExpose);
            return Some(Err(Errno::BUSY.into()));
        }
        match write? {
            Write::Make(path) | Write::Alter(path) | Write::Link { to: path, .. } => {
                state.covered(path).map(|id| state.expect(path, id)).map(|()| None)
            }
            Write::Remove(path) => state.on_remove(path),
            Write::Move { from, to, .. } => state.on_move(call, from, to),
            Write::MakeFolder(_) | Write::Chmod(_) | Write::Unknown => Ok(None),
        }
        .transpose()
    }
}

impl State {
    /// What comes first at either level.
    fn prepare(&mut self, write: &Write) -> io::Result<()> {
        if let Write::Alter(path) | Write::Remove(path) = write {
            self.lift_exclusions(path)?;
        }
        match write {
            // Git takes this lock before it reads what to leave out, also right after `git init`. The same
            // command may have copied a covered file, or moved its folder.
            Write::Make(path) if path.ends_with(".git/index.lock") => {
                self.follow_events();
                self.update_all(Activity::Busy)
            }
            // No edit of a placeholder keeps the key. Told only later, a script would go on to its certificate.
            Write::Alter(path) if self.report.access(path) == Access::Write => {
                let cover = self.covered(path)?.and_then(|id| self.covers.get_key_value(&id));
                let hidden = cover.filter(|(_, cover)| cover.shown.is_hidden());
                let checked =
                    hidden.map_or(Ok(()), |(id, it)| self.check_held_elsewhere(*id, &it.shown.values));
                checked.map_err(|cause| self.refuse(path, cause)).map_err(|()| Errno::ACCESS.into())
            }
            _ => Ok(()),
        }
    }

    /// Lets a command change one of Git's files that shows further lines. They come back before Git next
    /// changes its index.
    fn lift_exclusions(&mut self, path: &Path) -> io::Result<()> {
        let has_exclusions = !self.denies && matches!(self.roles.get(path), Some(Role::Extended(_)));
        if !has_exclusions || self.report.access(path) != Access::Write {
            return Ok(());
        }
        self.roles.remove(path);
        self.seen.remove(path);
        let Some(cover) = Stamp::at(path).and_then(|stamp| self.covers.remove(&stamp.id)) else {
            return Ok(());
        };
        // A new file has no mount on it.
        let place = Place::open(path)?;
        let content = read(path, LARGEST_FILE).ok_or(Errno::BUSY)?;
        let mut copy = tempfile::NamedTempFile::new_in(place.path().with_file_name(""))?;
        copy.write_all(&content)?;
        copy.as_file().set_permissions(Permissions::from_mode(cover.mode))?;
        Ok(copy.persist(place.path()).map(drop)?)
    }

    /// Whether this would put a covered file where the next session does not look for one.
    fn would_miss(&self, from: Option<&Path>, to: &Path) -> bool {
        let covered = self.covers.values().filter(|cover| cover.is_secret).map(|cover| &cover.path);
        self.files.as_ref().is_some_and(|files| files.would_miss(covered, from, to))
    }

    /// Does for a call what a mount would.
    fn reach(&mut self, path: &PathBuf, reach: Reach) -> io::Result<Option<Answer>> {
        let Some(cover) = self.covered(path)?.and_then(|id| self.covers.get(&id)) else { return Ok(None) };
        let open = |flags: OFlags| {
            let may_write = cover.is_secret && self.report.access(path) == Access::Write;
            let writes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
            if writes && !may_write || self.roles.get(path) == Some(&Role::Closed) {
                return Err(Errno::ACCESS);
            }
            let kept = OFlags::ACCMODE | OFlags::APPEND | OFlags::TRUNC | OFlags::NONBLOCK;
            rustix::fs::open(&cover.copy, flags & kept | OFlags::CLOEXEC, Mode::empty())
        };
        Ok(Some(match reach {
            Reach::Open(flags) if flags.contains(OFlags::CREATE | OFlags::EXCL) => {
                return Err(Errno::EXIST.into());
            }
            Reach::Open(flags) => Answer::File(open(flags)?, flags & OFlags::CLOEXEC),
            Reach::Truncate(length) => {
                rustix::fs::ftruncate(open(OFlags::WRONLY)?, length).map(|()| Answer::Done)?
            }
            Reach::Link => return Err(Errno::XDEV.into()),
        }))
    }

    /// Notes that the next content at a path is a command's own, unless the path is `covered`.
    fn expect(&mut self, path: &PathBuf, covered: Option<FileId>) {
        let is_secret = self.roles.get(path).and_then(Role::secret_name).is_some();
        if covered.is_none() && is_secret && self.report.access(path) == Access::Write {
            self.watch.add_folder_of(path);
            self.being_made.insert(path.clone());
            self.made.insert(path.clone());
        }
    }

    fn on_remove(&mut self, path: &PathBuf) -> io::Result<Option<Answer>> {
        let Some(id) = self.covered(path)? else { return Ok(None) };
        self.carry_out(id, &[path], |state| state.remove(id, path))
    }

    fn on_move(&mut self, call: &Call, from: &PathBuf, to: &PathBuf) -> io::Result<Option<Answer>> {
        let moved = self.covered(from)?;
        let replaced = self.covered(to)?;
        let flags = if call.number() == libc::SYS_renameat2 { call.arguments()[4] as u32 } else { 0 };
        match (moved, replaced) {
            (None, None) => {
                self.follow_folder(from, to);
                if flags & libc::RENAME_EXCHANGE != 0 {
                    self.follow_folder(to, from);
                }
                self.expect(to, None);
                Ok(None)
            }
            _ if flags == libc::RENAME_NOREPLACE && to.symlink_metadata().is_ok() => Err(Errno::EXIST.into()),
            _ if flags & !libc::RENAME_NOREPLACE != 0 => Err(Errno::BUSY.into()),
            (Some(_), Some(other)) if self.covers.get(&other).is_some_and(|it| !it.is_secret) => {
                Err(Errno::BUSY.into())
            }
            (Some(id), _) => self.carry_out(id, &[from, to], |state| state.rename(id, from, to)),
            // As `sed -i` and editors save. The source may be in a folder that only commands see.
            (None, Some(id)) => {
                let source = Place::open_in(call.root()?, from)?;
                let edited = read(&source.path(), LARGEST_FILE).ok_or(Errno::BUSY)?;
                self.carry_out(id, &[to, from], |state| {
                    state.write_back(id, edited)?;
                    Ok(fs::remove_file(source.path())?)
                })
            }
        }
    }

    /// Makes a change to a covered file in the caller's stead. The file is at the first of `paths`.
    fn carry_out(
        &mut self,
        id: FileId,
        paths: &[&Path],
        change: impl FnOnce(&mut Self) -> Result<(), Cause>,
    ) -> io::Result<Option<Answer>> {
        // The kernel refuses it.
        if paths.iter().any(|path| self.report.access(path) != Access::Write) {
            return Ok(None);
        }
        if self.covers.get(&id).is_some_and(|cover| cover.is_secret) {
            self.save(Activity::Busy);
            match change(self) {
                Ok(()) => return Ok(Some(Answer::Done)),
                Err(cause) => self.refuse(paths[0], cause),
            }
        }
        Err(Errno::BUSY.into())
    }

    /// Gives the files in a folder that is about to move their roles at the new place too.
    fn follow_folder(&mut self, from: &Path, to: &Path) {
        let later = self.roles.range::<Path, _>((Bound::Excluded(from), Bound::Unbounded));
        let inner =
            later.map_while(|(path, role)| Some((to.join(path.strip_prefix(from).ok()?), role.clone())));
        let inner: Vec<_> = inner.collect();
        if !inner.is_empty() {
            self.save(Activity::Busy);
        }
        for (path, role) in inner {
            let role = match role {
                Role::Secret { name } => {
                    Role::Secret { name: name.strip_prefix(from).map_or(name.clone(), |rest| to.join(rest)) }
                }
                other => other,
            };
            self.roles.entry(path).or_insert(role);
        }
    }
}
