//! A home folder that stands in for the user's.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::fs::{CWD, Mode, OFlags, RenameFlags, ResolveFlags, inotify};
use serde_json::{Map, Value};

use super::view::View;
use super::{homes, path_of, read, toolchains};
use crate::{Access, Loan, Lodging, MOVABLE};

const LOGIN_LIMIT: u64 = 1 << 20;
const SPARE: &str = ".tenon-link";

pub fn add(view: &mut View, lodging: &Lodging) {
    for (loans, access) in [(&lodging.settings, Access::Read), (&lodging.logins, Access::Write)] {
        for Loan { source, .. } in loans.iter().filter(|loan| access == Access::Read || loan.source.is_file())
        {
            if let Some(real) = view.resolve_outside(source) {
                view.set(&real, access);
            }
        }
    }
    lodging.writable.iter().chain([&lodging.home]).for_each(|folder| view.set(folder, Access::Write));
    // By another path to its cache, a build would start afresh.
    let Some(home) = homes::home() else { return };
    for cache in
        toolchains::CACHES.iter().filter(|cache| !cache.variable.is_empty() && !cache.default.is_empty())
    {
        let usual = home.join(cache.default);
        let is_moved = homes::moved(cache.variable).is_some()
            || view.env.iter().any(|(name, _)| *name == cache.variable);
        if !is_moved && usual.is_dir() {
            view.env.push((cache.variable, usual.into()));
        }
    }
}

/// Makes the links, and points this process to the folder.
pub fn move_in(view: &View, lodging: &Lodging) -> io::Result<()> {
    let loans = || lodging.settings.iter().chain(&lodging.logins);
    let moved = MOVABLE.iter().filter_map(|(place, name)| Some((Path::new(place), homes::moved(name)?)));
    let homes = homes::home().into_iter().flat_map(|home| home.canonicalize().into_iter().chain([home]));
    let bases: Vec<_> = moved.chain(homes.map(|home| (Path::new(""), home))).collect();
    let shown = view.rules.iter().filter(|(_, rule)| rule.access >= Access::Read).map(|(path, _)| path);
    let mut links: BTreeMap<PathBuf, &Path> = BTreeMap::new();
    for path in shown.chain(view.links.keys()) {
        let place = bases.iter().find_map(|(place, base)| Some(place.join(path.strip_prefix(base).ok()?)));
        // The folders above the program's own files must be its own.
        let is_free = |place: &PathBuf| {
            MOVABLE
                .iter()
                .map(|(usual, _)| Path::new(usual))
                .chain(loans().map(|loan| &*loan.place))
                .all(|own| !own.starts_with(place))
        };
        links.extend(place.filter(is_free).map(|place| (place, &**path)));
    }
    // A user who has logged out must not stay logged in by a copy.
    for gone in lodging.logins.iter().filter(|loan| !loan.source.exists()) {
        let _ = fs::remove_file(lodging.home.join(&gone.place));
    }
    links.extend(loans().filter(|loan| loan.source.exists()).map(|loan| (loan.place.clone(), &*loan.source)));
    for (place, target) in
        links.iter().filter(|(place, _)| place.ancestors().skip(1).all(|above| !links.contains_key(above)))
    {
        let link = lodging.home.join(place);
        if link.read_link().is_ok_and(|present| present == *target) {
            continue;
        }
        let _ = fs::remove_file(&link);
        // Whatever is in the way is the program's own doing, and it can do without the link.
        let _ = link.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| symlink(target, &link));
    }
    // SAFETY: the launcher has one thread.
    unsafe {
        std::env::set_var("HOME", &lodging.home);
        MOVABLE.iter().for_each(|(_, name)| std::env::remove_var(name));
    }
    Ok(())
}

/// Keeps the user's login files current when a program renews one by putting a new file in its link's
/// place: the tokens in the old one are then void. Dropping it looks a last time.
pub struct Logins(Arc<Mutex<Vec<Login>>>);

struct Login {
    link: PathBuf,
    source: PathBuf,
}

impl Logins {
    pub fn watch(lodging: &Lodging) -> Self {
        let login = |loan: &Loan| Login { link: lodging.home.join(&loan.place), source: loan.source.clone() };
        let all: Vec<_> = lodging.logins.iter().filter(|loan| loan.source.is_file()).map(login).collect();
        let changes = inotify::init(inotify::CreateFlags::CLOEXEC).ok().filter(|changes| {
            let folders = all.iter().filter_map(|login| login.link.parent());
            folders
                .filter(|folder| inotify::add_watch(changes, *folder, inotify::WatchFlags::MOVED_TO).is_ok())
                .count()
                > 0
        });
        let logins = Arc::new(Mutex::new(all));
        if let Some(changes) = changes {
            let logins = Arc::clone(&logins);
            let _ = std::thread::Builder::new().spawn(move || {
                let mut buffer = [MaybeUninit::uninit(); 512];
                let mut events = inotify::Reader::new(changes, &mut buffer);
                while rustix::io::retry_on_intr(|| events.next().map(drop)).is_ok() {
                    write_back(&logins);
                }
            });
        }
        Self(logins)
    }
}

impl Drop for Logins {
    fn drop(&mut self) {
        write_back(&self.0);
    }
}

fn write_back(logins: &Mutex<Vec<Login>>) {
    for login in logins.lock().unwrap_or_else(PoisonError::into_inner).iter() {
        login.write_back();
    }
}

impl Login {
    /// Copies a file in the link's place, and puts the link back, so that it sees other agents' renewals too.
    fn write_back(&self) -> Option<()> {
        // No link is followed: this process can read what commands must not.
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let folder: OwnedFd =
            rustix::fs::openat2(CWD, self.link.parent()?, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
                .ok()?;
        let [place, spare] = [self.link.file_name()?, SPARE.as_ref()].map(|name| path_of(&folder).join(name));
        let renewed = read(&place, LOGIN_LIMIT)?;
        self.store(&renewed)?;
        let _ = fs::remove_file(&spare);
        symlink(&self.source, &spare).ok()?;
        rustix::fs::renameat_with(CWD, &spare, CWD, &place, RenameFlags::EXCHANGE).ok()?;
        // It may have been renewed again in between.
        read(&spare, LOGIN_LIMIT).filter(|latest| *latest != renewed).and_then(|latest| self.store(&latest));
        fs::remove_file(spare).ok()
    }

    fn store(&self, renewed: &[u8]) -> Option<()> {
        let is_object = |bytes: &[u8]| serde_json::from_slice::<Map<String, Value>>(bytes).is_ok();
        if renewed.is_empty() || is_object(&fs::read(&self.source).ok()?) && !is_object(renewed) {
            return None;
        }
        // In place, which is the only way for other sandboxes to see it.
        let mut file = File::options().write(true).open(&self.source).ok()?;
        file.write_all(renewed)
            .and_then(|()| file.set_len(renewed.len() as u64))
            .and_then(|()| file.sync_all())
            .ok()
    }
}
