//! Keeps a program's copy of a login and the user's file the same.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::home::{Home, Lease};
use super::locks::Held;
use super::merge::{self, History};
use crate::Login;
use crate::platform::read;
use crate::renewal::{record_of, wait_until};

pub const LIMIT: u64 = 1 << 20;
/// A write takes milliseconds. A lock that is held for longer must not cost the new token.
const WRITE_PATIENCE: Duration = Duration::from_secs(2);
/// A program that has removed its copy, or the user's file, has this long to write the new one.
const GAP: Duration = Duration::from_secs(1);

pub struct Mirror {
    pub login: Login,
    /// What the copy held when the two were last the same. `None` while the user is logged out.
    pub lent: Option<Vec<u8>>,
    history: History,
    missing_since: Option<Instant>,
    source_missing_since: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Unchanged,
    Updated,
    /// One of the files is being written, or cannot be. Nothing is lost, and a later try may do.
    Pending,
}

impl Mirror {
    /// Goes on from where a killed supervisor left off, so that a renewal in its copy is saved.
    pub fn new(home: &Home, login: Login) -> Self {
        let mut mirror = Self {
            login,
            lent: None,
            history: History::default(),
            missing_since: None,
            source_missing_since: None,
        };
        let left = |place: &Path| read(&home.entry(place).ok()?.path(), LIMIT).filter(|it| !it.is_empty());
        mirror.remember(left(&mirror.login.file.place).and(left(&mirror.record())));
        mirror
    }

    /// The place of the file that holds [`Self::lent`].
    fn record(&self) -> PathBuf {
        record_of(&self.login.file.place)
    }

    fn remember(&mut self, lent: Option<Vec<u8>>) {
        lent.as_deref().and_then(merge::parse).inspect(|login| self.history.add(login));
        self.lent = lent;
    }

    /// `lease` is one that the caller has on the copy.
    pub fn update(&mut self, home: &Home, lease: Option<&Lease>) -> Outcome {
        self.try_update(home, lease).unwrap_or(Outcome::Pending)
    }

    fn try_update(&mut self, home: &Home, lease: Option<&Lease>) -> io::Result<Outcome> {
        let place = self.login.file.place.clone();
        let source = self.login.file.source.clone();
        let user = match content_of(&source) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let since = self.source_missing_since.get_or_insert_with(Instant::now);
                if self.lent.is_some() && since.elapsed() < GAP {
                    return Ok(Outcome::Pending);
                }
                self.remove(home);
                return Ok(Outcome::Unchanged);
            }
            user => Some(user?),
        };
        self.source_missing_since = None;
        let copy = match lease {
            Some(lease) => content(&lease.file).ok(),
            None => read(&home.entry(&place)?.path(), LIMIT),
        };
        let is_missing = copy.as_ref().is_none_or(Vec::is_empty);
        self.missing_since = is_missing.then(|| self.missing_since.unwrap_or_else(Instant::now));
        if user == self.lent && copy == self.lent {
            return Ok(Outcome::Unchanged);
        } else if self.lent.is_some() && self.missing_since.is_some_and(|since| since.elapsed() < GAP) {
            return Ok(Outcome::Pending);
        } else if copy.is_none() && lease.is_none() {
            home.file(&place)?;
        }
        let own = lease.is_none().then(|| Lease::take(home, &place)).flatten();
        let file = &lease.or(own.as_ref()).ok_or(ErrorKind::WouldBlock)?.file;
        let copy = content(file).unwrap_or_default();
        let is_changed = self.lent.as_ref().is_some_and(|lent| *lent != copy);
        let mut held = None;
        if is_changed {
            wait_until(WRITE_PATIENCE, || {
                held = Held::for_writing(&self.login);
                held.is_some()
            });
        }
        let mut user = content_of(&source)?;
        if let Some(lent) = &self.lent {
            // A session of the user's may be writing it in place.
            if user != *lent
                && (user.is_empty() || merge::parse(lent).is_some() && merge::parse(&user).is_none())
            {
                return Ok(Outcome::Pending);
            }
            let merged = self.history.merge(lent, &copy, &user);
            if merged != user {
                save(&source.canonicalize()?, &merged)?;
                user = merged;
            }
        }
        // In this order: after a crash, an old copy beside a new record would pass for a renewal.
        if copy != user {
            overwrite(file, &user)?;
            self.lent.as_ref().map(|_| file.sync_all()).transpose()?;
        }
        home.remove(self.record());
        let recorded = home.file(self.record()).and_then(|record| overwrite(&record, &user));
        self.remember(Some(user));
        recorded.map(|()| Outcome::Updated)
    }

    /// Leaves no token in the agent's home.
    pub fn remove(&mut self, home: &Home) {
        home.remove(self.record());
        home.remove(&self.login.file.place);
        self.lent = None;
    }
}

fn content_of(path: &Path) -> io::Result<Vec<u8>> {
    if path.metadata()?.is_file() { content(&File::open(path)?) } else { Err(ErrorKind::NotFound.into()) }
}

fn content(mut file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(LIMIT + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LIMIT { Err(ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}

fn overwrite(file: &File, bytes: &[u8]) -> io::Result<()> {
    file.write_all_at(bytes, 0)?;
    file.set_len(bytes.len() as u64)
}

/// Replaces the user's file in one step, unless it is a mount point, as in a container, or has further names.
fn save(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let old = path.metadata()?;
    let folder = path.with_file_name("");
    let replace = || {
        let mut new = tempfile::NamedTempFile::new_in(&folder)?;
        fchown(&new, Some(old.uid()), None)?;
        new.write_all(bytes)?;
        new.as_file().sync_all()?;
        new.persist(path)?;
        File::open(&folder)?.sync_all()
    };
    if old.nlink() == 1 && replace().is_ok() {
        return Ok(());
    }
    let file = File::options().write(true).open(path)?;
    overwrite(&file, bytes).and_then(|()| file.sync_all())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{Locks, UserPath};

    #[test]
    fn a_renewal_outlasts_a_save_that_removes_the_users_file_first() {
        let user = tempfile::tempdir().unwrap();
        let agent_home = tempfile::tempdir().unwrap();
        let source = user.path().join("login");
        let copy = agent_home.path().join("login");
        let home = Home::open(&agent_home.path().canonicalize().unwrap()).unwrap();
        let file = UserPath { place: "login".into(), source: source.clone() };
        let mut mirror = Mirror::new(&home, Login { file, locks: Locks::None, renews_on: None });
        fs::write(&source, r#"{"token":"old"}"#).unwrap();
        assert!(mirror.update(&home, None) == Outcome::Updated);
        fs::write(&copy, r#"{"token":"new"}"#).unwrap();
        fs::remove_file(&source).unwrap();
        assert!(mirror.update(&home, None) == Outcome::Pending);
        fs::write(&source, r#"{"token":"old"}"#).unwrap();
        assert!(mirror.update(&home, None) == Outcome::Updated);
        assert!(fs::read_to_string(&source).unwrap().contains("new"));
        // A file that stays away is a logout.
        fs::remove_file(&source).unwrap();
        assert!(wait_until(GAP * 30, || mirror.update(&home, None) == Outcome::Unchanged) && !copy.exists());
    }
}
