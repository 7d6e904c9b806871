//! What is done while a process waits to write: saving all that the write could destroy.

use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::{self, FileType, Stat};
use tenon_sandbox::{Pace, Write, Writer};
use tenon_types::log::OrWarn;

use super::coverage::Cover;
use super::{Keeping, Open, State, TICK, at_leisure, git, links};
use crate::checkpoints::area::Area;
use crate::checkpoints::generated;
use crate::checkpoints::journal::Cause;
use crate::checkpoints::large::Fate;
use crate::checkpoints::node::{self, Found, Gap, Node, Stamp, Terms, Version};

/// A larger file is read at leisure.
const QUICK_FILE: i64 = 64 << 10;

impl State {
    /// With [`io::ErrorKind::WouldBlock`] it has done nothing that it cannot do again.
    pub(super) fn hear(&mut self, write: &Write, pace: Pace) -> io::Result<()> {
        match write {
            Write::Make(path) => self.hear_of_new(path, false),
            Write::MakeFolder(path) => self.hear_of_new(path, true),
            Write::Link { from, to } => {
                if [from, to].iter().all(|name| !matches!(self.coverage.of(name), Cover::Outside)) {
                    self.names.add(from, to);
                }
                self.hear_of_new(to, false)
            }
            Write::Alter(path) if self.hear_of_damage(path, Fate::Overwritten, pace)? => Ok(()),
            Write::Remove(path) if self.hear_of_damage(path, Fate::Unlinked, pace)? => Ok(()),
            Write::Alter(path) => self.hear_of_old(path, Fate::Overwritten, pace),
            Write::Chmod(path) => self.hear_of_old(path, Fate::Stays, pace),
            Write::Remove(path) => self.hear_of_old(path, Fate::Unlinked, pace),
            // It will fail.
            Write::Move { to, swaps: false, .. } if is_full_folder(to) => Ok(()),
            Write::Move { from, to, swaps: false } => {
                self.hear_of_damaging_move(from, to, pace)?;
                self.hear_of_old(to, Fate::Unlinked, pace)?;
                self.hear_of_move(from, to, pace)
            }
            Write::Move { from, to, swaps: true } => {
                if let Some(stat) = fs::lstat(to).ok().filter(|_| self.covers(to)) {
                    self.hear_of(to, &stat, Fate::Stays, pace)?;
                }
                self.hear_of_move(from, to, pace)?;
                self.hear_of_move(to, from, pace)
            }
            Write::Unknown => {
                self.is_blind = true;
                Ok(())
            }
        }
    }

    /// Gives the paths that it has opened a change of.
    pub(super) fn hear_tool(&mut self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let missing = path.ancestors().skip(1).take_while(|folder| folder.symlink_metadata().is_err());
        let mut paths: Vec<PathBuf> = [path].into_iter().chain(missing).map(PathBuf::from).collect();
        if let Some(stat) = fs::lstat(path).ok().filter(is_linked) {
            paths.extend(self.names.others(&self.coverage.area, path, &stat));
        }
        for path in &paths {
            let is_new = !self.open.contains_key(path.as_os_str());
            self.begin(path, fs::lstat(path).ok().as_ref(), Fate::Overwritten, None)?;
            if let Some(open) = self.open.get_mut(path.as_os_str()).filter(|_| is_new) {
                (open.is_a_tools, open.cause) = (true, None);
            }
        }
        Ok(paths)
    }

    /// A large file that is still open from an earlier turn needs a copy for this one.
    pub(super) fn take_over_open_files(&mut self) {
        for (path, open) in &self.open {
            if let Some((version, keeping)) = open.before.version().zip(self.keeping.as_mut()) {
                self.originals.insert(version);
                keeping.keep_large(&self.coverage.area, path.as_ref(), version, Fate::Overwritten);
            }
        }
    }

    /// Whether a folder that is treated as a whole is older than the turn, which has moved it there.
    pub(super) fn was_moved_to(&self, top: &Path) -> bool {
        !self.moved.is_empty() && fs::lstat(top).is_ok_and(|stat| self.moved.contains(&stat.st_ino))
    }

    /// Whether the path is recorded by itself.
    fn covers(&mut self, path: &Path) -> bool {
        match self.coverage.of(path) {
            Cover::Each => return true,
            Cover::Whole(top, kind) => {
                let is_known = kind == Gap::Git && self.entered.contains(&(top.clone(), kind));
                let note = (!is_known)
                    .then(|| kind_of_write(&top, kind, path, self.writer))
                    .flatten()
                    .map(|kind| (top, kind));
                self.unnoted.extend(note.filter(|note| self.entered.insert(note.clone())));
            }
            Cover::Outside => {}
        }
        false
    }

    fn hear_of_new(&mut self, path: &Path, is_folder: bool) -> io::Result<()> {
        if let (Some(folder), Some(name)) = (path.parent(), path.file_name())
            && generated::is_mark(name)
            && self.first_state(folder) == Some(Node::Absent)
            && let Cover::Whole(top, kind) = self.coverage.judge(folder, Some(name))
            && *top == *folder
        {
            self.begin(folder, fs::lstat(folder).ok().as_ref(), Fate::Stays, None)?.whole = Some(kind);
            let is_dropped = |path: &OsStr, first| {
                first == Node::Absent && path != folder && Path::new(path).starts_with(folder)
            };
            self.open.retain(|path, open| !is_dropped(path, open.before));
            self.closed.retain(|path, closed| !is_dropped(path, closed.first));
            self.marked.push(folder.into());
        }
        if self.covers(path) {
            let whole = is_folder.then(|| {
                self.coverage.forget(path, false);
                self.coverage.whole(path)
            });
            self.begin(path, None, Fate::Stays, None)?.whole = whole.flatten();
        }
        Ok(())
    }

    fn hear_of_old(&mut self, path: &Path, fate: Fate, pace: Pace) -> io::Result<()> {
        let is_covered = self.covers(path);
        // It is told only if the folder ends up empty.
        if let (Fate::Unlinked, false) = (fate, is_covered)
            && let Cover::Whole(top, Gap::Built) = self.coverage.of(path)
            && path.parent() == Some(&top)
            && (self.first_state(&top) != Some(Node::Absent) || self.was_moved_to(&top))
        {
            self.losses.insert((top.to_path_buf(), Gap::Built));
        }
        // A local clone shares its objects, which Git never changes.
        let is_foreign = |cover| matches!(cover, Cover::Outside | Cover::Whole(_, Gap::Git));
        if !is_covered && (fate == Fate::Unlinked || is_foreign(self.coverage.of(path))) {
            return Ok(());
        }
        let Ok(mut stat) = fs::lstat(path) else { return Ok(()) };
        if fate == Fate::Overwritten && !node::kind(&stat).is_file() {
            return Ok(());
        }
        if is_linked(&stat) && fate != Fate::Unlinked {
            at_leisure(pace)?;
            let area = self.coverage.area.clone();
            let large = self.keeping.as_ref().map(|it| &it.large);
            let others = self.names.others(&area, path, &stat);
            let own = 1
                + others.len()
                + usize::from(large.is_some_and(|large| large.is_linked(Version::of(&stat))));
            if stat.st_nlink as usize > own {
                links::part(&area, path, &others, &stat)?;
                stat = fs::lstat(path)?;
            }
            for name in others {
                if self.covers(&name) {
                    self.begin(&name, Some(&stat), fate, None)?;
                }
            }
        }
        if is_covered {
            self.hear_of(path, &stat, fate, pace)?;
            // Some programs try to remove a folder before they empty it.
            if fate == Fate::Unlinked && !(node::kind(&stat).is_dir() && is_full_folder(path)) {
                self.strays.remove(&stat.st_ino);
                self.moved.remove(&stat.st_ino);
                self.coverage.forget(path, false);
            }
        }
        Ok(())
    }

    /// Gives why it is treated as a whole, if it is such a folder.
    fn hear_of(&mut self, path: &Path, stat: &Stat, fate: Fate, pace: Pace) -> io::Result<Option<Gap>> {
        if stat.st_size > QUICK_FILE {
            at_leisure(pace)?;
        }
        let whole = if node::kind(stat).is_dir() { self.coverage.whole(path) } else { None };
        self.begin(path, Some(stat), fate, whole).map(|_| whole)
    }

    /// All that is in a folder moves with it.
    fn hear_of_move(&mut self, from: &Path, to: &Path, pace: Pace) -> io::Result<()> {
        let mut moving = vec![(from.to_owned(), to.to_owned())];
        let mut wholes = Vec::new();
        while let Some((from, to)) = moving.pop() {
            let leaves = self.covers(&from);
            let arrives = self.covers(&to);
            // A project that is moved is still whole.
            let is_top = self.coverage.area.tops().any(|top| *top == from);
            let Some(stat) = fs::lstat(&from).ok().filter(|_| (leaves || arrives) && !is_top) else {
                continue;
            };
            let is_folder = node::kind(&stat) == FileType::Directory;
            if is_folder {
                at_leisure(pace)?;
            }
            let fate = if arrives { Fate::Stays } else { Fate::Unlinked };
            let whole = if leaves { self.hear_of(&from, &stat, fate, pace)? } else { None };
            if whole.is_some() && self.first_state(&from) != Some(Node::Absent) {
                self.moved.insert(stat.st_ino);
            }
            if arrives {
                let replaced = fs::lstat(&to).ok();
                let whole = is_folder.then(|| self.coverage.whole(&to)).flatten().or(whole);
                if !leaves && node::is_older(&from, self.began) && !is_folder {
                    self.strays.insert(stat.st_ino);
                }
                let cause = self.strays.contains(&stat.st_ino).then_some(Cause::Stray);
                let open = self.begin(&to, replaced.as_ref(), Fate::Stays, None)?;
                (open.whole, open.cause) = (whole, cause.or(open.cause));
                wholes.extend(whole.map(|kind| (to.clone(), kind)));
            }
            // Between two places that are not recorded, nothing is to be done for what is in it.
            if is_folder && whole.is_none() && (leaves || self.coverage.whole(&to).is_none()) {
                let names = std::fs::read_dir(&from).into_iter().flatten().flatten().map(|it| it.file_name());
                moving.extend(names.map(|name| (from.join(&name), to.join(&name))));
            }
        }
        if fs::lstat(from).is_ok_and(|stat| node::kind(&stat).is_dir()) {
            [from, to].into_iter().for_each(|folder| self.coverage.forget(folder, true));
            wholes.iter().for_each(|(folder, kind)| self.coverage.assume(folder, *kind));
        }
        Ok(())
    }

    pub(super) fn first_state(&self, path: &Path) -> Option<Node> {
        let closed = self.closed.get(path.as_os_str()).map(|closed| closed.first);
        closed.or_else(|| self.open.get(path.as_os_str()).map(|open| open.before))
    }

    /// Opens a change of a path, unless one is open. `stat` is what is there.
    pub(super) fn begin(
        &mut self,
        path: &Path,
        stat: Option<&Stat>,
        fate: Fate,
        whole: Option<Gap>,
    ) -> io::Result<&mut Open> {
        let now = Instant::now();
        let open = match self.open.entry(path.into()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let area = &self.coverage.area;
                let found = stat.map_or(Found::ABSENT, |stat| {
                    let unreadable =
                        |_| Found { node: Node::unsaved(Gap::Unreadable, stat), ..Found::ABSENT };
                    area.look(path, Terms::witnessed(whole)).unwrap_or_else(unreadable)
                });
                let closed = self.closed.get(path.as_os_str());
                if closed.is_none_or(|closed| closed.last != found.node) {
                    self.originals.extend(found.node.version());
                }
                let saved = self.keeping.as_mut().map(|it| it.log.begin(self.turn, self.cause, path, &found));
                let is_written = || tenon_sandbox::is_being_written(&area.place(path).ok()?.file().ok()?.0);
                entry.insert(Open {
                    first_seen: stat.map(Stamp::of),
                    writer: self.writer,
                    cause: (fate == Fate::Overwritten && is_written() == Some(true)).then_some(Cause::Shared),
                    before: found.node,
                    saved: saved.transpose()?.unwrap_or_default(),
                    whole,
                    seen: None,
                    announcements: 0,
                    announced_at: now,
                    next_look: now,
                    closings: closed.filter(|it| it.closings.0 == self.effects).map_or(0, |it| it.closings.1),
                    is_first: closed.is_none(),
                    is_destroyed: false,
                    is_a_tools: false,
                })
            }
        };
        if let Some(keeping) = &mut self.keeping
            && let Some(version) = stat.map(Version::of).filter(|version| self.originals.contains(version))
        {
            keeping.keep_large(&self.coverage.area, path, version, fate);
        }
        open.seen = stat.map(Stamp::of);
        open.writer = self.writer;
        open.announcements += 1;
        open.announced_at = now;
        open.next_look = now + TICK * 2_u32.pow(open.closings.min(9));
        open.is_destroyed |= fate != Fate::Stays;
        Ok(open)
    }
}

impl Keeping {
    /// A file that cannot be saved is named once it turns out to have changed.
    fn keep_large(&mut self, area: &Area, path: &Path, version: Version, fate: Fate) {
        if fate != Fate::Stays {
            self.hold = self.hold.take().or_else(|| self.large.hold().ok());
            area.place(path)
                .and_then(|place| self.large.keep(&place, version, fate))
                .or_warn("keep a large file");
        }
    }
}

fn is_full_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.is_dir())
        && path.read_dir().is_ok_and(|mut names| names.next().is_some())
}

fn is_linked(stat: &Stat) -> bool {
    stat.st_nlink > 1 && node::kind(stat).is_file()
}

/// What a write in a whole folder changes, unless it does not matter. Merely running a program fills the
/// caches among its dependencies.
fn kind_of_write(top: &Path, kind: Gap, path: &Path, writer: Writer) -> Option<Gap> {
    match kind {
        Gap::Git => git::matters(path, writer).then_some(kind),
        _ if path.strip_prefix(top).ok()?.iter().any(generated::is_inner_cache) => Some(Gap::Cache),
        _ => Some(kind),
    }
}
