//! Carries out on the real files what commands do to those with stand-ins, as long as each secret is still
//! in some such file afterwards, and still hidden there.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use tenon_types::secret::{FileKind, StandIns, is_settings_file, is_state_file};

use super::super::is_being_written;
use super::super::place::Place;
use super::{Cover, Role, Shown, State};
use crate::files::{FileId, Stamp, read};
use crate::secret_files::LARGEST_FILE;
use crate::{Activity, Cause, Pace, Refusal, WorkTree, Write, Writer};

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl State {
    /// A file that is still being written waits for the next time.
    pub(super) fn save(&mut self, commands: Activity) {
        // With no command left, a writer can only be a child of the owner's between its fork and its exec.
        let is_unfinished = |path: &Path| commands == Activity::Busy && is_open_for_writing(path);
        self.follow_events();
        for path in self.made.clone().iter().filter(|path| !is_unfinished(path)) {
            let adopted = self.look(path).map_err(Cause::from).and_then(|()| self.adopt(path));
            adopted.unwrap_or_else(|cause| self.refuse(path, cause));
            self.being_made.remove(path);
            self.made.remove(path);
        }
        let finished = self.covers.iter().filter(|(_, cover)| cover.is_secret && !is_unfinished(&cover.copy));
        let finished = Vec::from_iter(finished.map(|(id, _)| *id));
        // One file's edit can take over a secret that another's drops, as a backup does.
        for &id in &finished {
            if let Some(edited) = self.covers.get(&id).and_then(Cover::edited) {
                let _ = self.write_back(id, edited);
            }
        }
        for id in finished {
            self.save_cover(id);
        }
    }

    fn save_cover(&mut self, id: FileId) -> Option<()> {
        let cover = self.covers.get(&id)?;
        let path = cover.path.clone();
        let mode = cover.copy.metadata().ok()?.mode();
        let mut saved = cover.edited().map_or(Ok(()), |edited| self.write_back(id, edited));
        if self.covers.get(&id)?.mode != mode && saved.is_ok() {
            let change = |real: File| real.set_permissions(Permissions::from_mode(mode & 0o777));
            saved = self.open_real(&path, id, OFlags::RDONLY).and_then(|real| Ok(change(real)?));
            self.covers.get_mut(&id).filter(|_| saved.is_ok()).into_iter().for_each(|it| it.mode = mode);
        }
        self.refuse(&path, saved.err()?);
        let cover = self.covers.get(&id)?;
        cover.shown.write_to(&cover.copy, cover.mode, SystemTime::now()).ok()
    }

    /// Gives the real file this content, with the real values for the stand-ins in it.
    pub(super) fn write_back(&mut self, id: FileId, edited: Vec<u8>) -> Result<(), Cause> {
        let cover = self.covers.get(&id).ok_or(Cause::ChangedMeanwhile)?;
        if edited == cover.shown.bytes {
            return Ok(());
        }
        if read(&cover.path, LARGEST_FILE).as_ref() != Some(&cover.real) {
            return Err(Cause::ChangedMeanwhile);
        }
        let real = self.restore(cover.shown.stand_ins.as_deref(), &edited);
        let values = self.hidden_values(&cover.path, &edited, &real)?;
        // A tool's record of what it has done matters more than a password that it no longer needs.
        if !is_state_file(&cover.path) {
            self.check_held_elsewhere(id, &(&cover.shown.values - &values))?;
        }
        self.write_real(&cover.path, id, &real)?;
        if let Some(cover) = self.covers.get_mut(&id) {
            (cover.real, cover.shown.bytes, cover.shown.values) = (real, edited, values);
            // A process that has only the copy's name must find the same there.
            if cover.edited().is_some() {
                cover.shown.write_to(&cover.copy, cover.mode, SystemTime::now())?;
            }
        }
        Ok(())
    }

    /// Gives the real values to a secrets file that a command has made from a cover, as by `cp .env .env.bak`.
    fn adopt(&mut self, path: &Path) -> Result<(), Cause> {
        let Some((metadata, made)) = path.symlink_metadata().ok().zip(read(path, LARGEST_FILE)) else {
            return Ok(());
        };
        let id = Stamp::of(&metadata).id;
        let real = self.restore(None, &made);
        // A new file of settings may well be committed or published.
        let is_new_settings = is_settings_file(path) && !self.stand_ins.iter().any(|it| it.is_of(path));
        if real == made || self.covers.contains_key(&id) || is_new_settings {
            return Ok(());
        }
        // Under another name it would have no cover.
        if metadata.nlink() > 1 {
            return Err(Cause::WouldExpose);
        }
        let values = self.hidden_values(path, &made, &real)?;
        let mut shown = Shown::plain(made.clone());
        shown.values = values;
        self.cover(path, &metadata, made, shown)?;
        self.seen.remove(path);
        self.look(path).and_then(|()| self.mount())?;
        self.write_real(path, id, &real)?;
        self.covers.entry(id).and_modify(|cover| cover.real = real);
        Ok(())
    }

    pub(super) fn remove(&mut self, id: FileId, path: &Path) -> Result<(), Cause> {
        self.check_held_elsewhere(id, &self.covers.get(&id).ok_or(Cause::ChangedMeanwhile)?.shown.values)?;
        if self.covers.get(&id).is_some_and(Cover::hides_secrets) && WorkTree::is_tracked(path) {
            return Err(Cause::WouldRevert);
        }
        // From outside, which also takes the mount away.
        fs::remove_file(Place::open(path)?.path())?;
        self.covers.remove(&id);
        Ok(())
    }

    /// The mount goes with it.
    pub(super) fn rename(&mut self, id: FileId, from: &Path, to: &PathBuf) -> Result<(), Cause> {
        let replaced = self.covered(to)?.filter(|other| *other != id);
        let cover = self.covers.get(&id).ok_or(Cause::ChangedMeanwhile)?;
        let there = self.name_of(to).and_then(|name| Shown::of_secret(name, &cover.real));
        if !there.is_some_and(|there| there.values.is_superset(&cover.shown.values)) {
            return Err(Cause::WouldExpose);
        }
        if let Some((id, other)) = replaced.and_then(|id| self.covers.get_key_value(&id)) {
            self.check_held_elsewhere(*id, &other.shown.values)?;
        }
        fs::rename(Place::open(from)?.path(), Place::open(to)?.path())?;
        replaced.map(|id| self.covers.remove(&id));
        self.covers.entry(id).and_modify(|cover| cover.path = to.clone());
        Ok(())
    }

    fn name_of(&self, path: &Path) -> Option<&PathBuf> {
        self.roles.get(path).and_then(Role::secret_name)
    }

    /// A file's own stand-ins come first: after the user has changed a secret, its stand-in may be the same.
    fn restore(&self, own: Option<&StandIns>, edited: &[u8]) -> Vec<u8> {
        let all = own.into_iter().chain(self.stand_ins.iter().rev().map(|it| &**it));
        all.fold(edited.into(), |content, stand_ins| stand_ins.restore(&content))
    }

    /// The user's secrets in `real`, if the next session will hide each of them there too.
    fn hidden_values(&self, path: &Path, edited: &[u8], real: &[u8]) -> Result<BTreeSet<Vec<u8>>, Cause> {
        let name = self.name_of(path).filter(|name| FileKind::of(name) == Some(FileKind::Secrets));
        let later =
            name.and_then(|name| Shown::of_secret(name, real)).unwrap_or_else(|| Shown::plain(real.into()));
        let known: BTreeSet<&[u8]> = self.stand_ins.iter().flat_map(|it| it.values()).collect();
        let count = |text: &[u8], value: &[u8]| memchr::memmem::find_iter(text, value).count();
        if known.iter().any(|value| count(&later.bytes, value) > count(edited, value)) {
            return Err(Cause::WouldExpose);
        }
        Ok(later.values.into_iter().filter(|value| known.contains(&**value)).collect())
    }

    pub(super) fn check_held_elsewhere(&self, id: FileId, values: &BTreeSet<Vec<u8>>) -> Result<(), Cause> {
        let holds = |value| {
            let mut others =
                self.covers.iter().filter(|(other, it)| **other != id && it.shown.values.contains(value));
            others.any(|(other, it)| it.is_on(*other))
        };
        if values.iter().all(holds) { Ok(()) } else { Err(Cause::WouldLose) }
    }

    /// In place, since a new file would have no cover at first.
    fn write_real(&self, path: &Path, id: FileId, content: &[u8]) -> Result<(), Cause> {
        if let Some(witness) = &self.witness {
            witness.before(&Write::Alter(path.into()), Writer::default(), Pace::AtLeisure)?;
        }
        let file = self.open_to_write(path, id)?;
        // What is added comes first, so that a full disk leaves the old content as it is.
        let length = file.metadata()?.len();
        let whole = content.len() as u64;
        let (start, rest) = content.split_at(length.min(whole) as usize);
        file.write_all_at(rest, length).inspect_err(|_| drop(file.set_len(length)))?;
        Ok(file.write_all_at(start, 0).and_then(|()| file.set_len(whole)).and_then(|()| file.sync_data())?)
    }

    /// Also if its mode forbids that: the command has made this file, or has put another in its place.
    fn open_to_write(&self, path: &Path, id: FileId) -> Result<File, Cause> {
        let file = self.open_real(path, id, OFlags::RDONLY)?;
        let mode = file.metadata()?.permissions();
        if !mode.readonly() {
            return self.open_real(path, id, OFlags::WRONLY);
        }
        file.set_permissions(Permissions::from_mode(mode.mode() | 0o200))?;
        let opened = self.open_real(path, id, OFlags::WRONLY);
        file.set_permissions(mode)?;
        opened
    }

    fn open_real(&self, path: &Path, id: FileId, how: OFlags) -> Result<File, Cause> {
        let flags = how | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
        let file = File::from(file.map_err(io::Error::from)?);
        if Stamp::of(&file.metadata()?).id == id { Ok(file) } else { Err(Cause::ChangedMeanwhile) }
    }

    pub(super) fn refuse(&mut self, path: &Path, cause: Cause) {
        let refusal = Refusal { path: path.into(), cause };
        if !self.refusals.contains(&refusal) {
            self.refusals.push(refusal);
        }
    }

    /// For a cover whose real file the user has changed.
    pub(super) fn refuse_edit_of(&mut self, cover: &Cover) {
        if cover.edited().is_some() {
            self.refuse(&cover.path, Cause::ChangedMeanwhile);
        }
    }
}

fn is_open_for_writing(path: &Path) -> bool {
    let file = rustix::fs::open(path, OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
    file.is_ok_and(|file| is_being_written(&file.into()) == Some(true))
}
