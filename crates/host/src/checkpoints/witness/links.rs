//! Writes to a file that has several names. Those in the project change with it; those outside must not.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Stat, Uid};

use crate::checkpoints::area::Area;
use crate::checkpoints::large::duplicate;
use crate::checkpoints::node::{self, TICK, Time};
use crate::checkpoints::replace::DRAFT;
use crate::files::follows_its_links;
use crate::files::place::SAFELY;

/// The names of the area's files that have several there. Nothing lists those, so it takes a walk.
#[derive(Default)]
pub(super) struct Names {
    walked: Option<Time>,
    by_inode: HashMap<u64, Vec<PathBuf>>,
}

impl Names {
    /// A file's other names in the area.
    pub fn others(&mut self, area: &Area, path: &Path, file: &Stat) -> Vec<PathBuf> {
        let is_it = |name: &&PathBuf| {
            fs::lstat(*name).is_ok_and(|it| (it.st_dev, it.st_ino) == (file.st_dev, file.st_ino))
        };
        let known = self.by_inode.get(&file.st_ino).into_iter().flatten().filter(is_it).count();
        // A new name changes the file's time. A moved folder does not.
        let is_recent = self.walked.is_none_or(|walked| node::changed(file) >= walked - TICK);
        let is_stale = is_recent || self.by_inode.get(&file.st_ino).is_some_and(|names| names.len() > known);
        if known < file.st_nlink as usize && is_stale {
            self.walk(area);
        }
        let names = self.by_inode.get(&file.st_ino).into_iter().flatten();
        names.filter(|name| *name != path && follows_its_links(name)).filter(is_it).cloned().collect()
    }

    /// Takes note of a link that is about to be made in the area, which can save a walk.
    pub fn add(&mut self, from: &Path, to: &Path) {
        let Ok(file) = fs::lstat(from) else { return };
        let names = self.by_inode.entry(file.st_ino).or_default();
        names.retain(|name| name != from && name != to);
        names.extend([from, to].map(PathBuf::from));
    }

    fn walk(&mut self, area: &Area) {
        (self.walked, self.by_inode) = (Some(node::now()), HashMap::new());
        for top in area.tops().filter(|top| area.top_of(top).is_ok_and(|outermost| outermost == *top)) {
            let left_out = area.left_out.clone();
            let mut walk = WalkBuilder::new(top);
            walk.standard_filters(false)
                .filter_entry(move |entry| left_out.iter().all(|it| it.as_os_str() != entry.path()));
            let files =
                walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
            for entry in files {
                self.by_inode.entry(entry.ino().unwrap_or_default()).or_default().push(entry.into_path());
            }
        }
        self.by_inode.retain(|_, names| names.len() > 1);
    }
}

/// Gives these names of a file a copy to share, so that a write no longer reaches its other names.
pub(super) fn part(area: &Area, path: &Path, others: &[PathBuf], stat: &Stat) -> io::Result<()> {
    let place = area.place(path)?;
    let (dir, (original, _)) = (&place.dir, place.file()?);
    let how = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | SAFELY;
    let _ = fs::unlinkat(dir, DRAFT, AtFlags::empty());
    let copy = File::from(fs::openat(dir, DRAFT, how, Mode::RUSR | Mode::WUSR)?);
    let replace = || {
        duplicate(&original, &copy, u64::MAX)?;
        // Only the superuser can give a file away.
        let _ = fs::fchown(&copy, Some(Uid::from_raw(stat.st_uid)), Some(Gid::from_raw(stat.st_gid)));
        fs::fchmod(&copy, Mode::from_raw_mode(stat.st_mode))?;
        fs::renameat(dir, DRAFT, dir, &place.name)?;
        others.iter().try_for_each(|other| {
            let other = area.place(other)?;
            fs::linkat(dir, &place.name, dir, DRAFT, AtFlags::empty())?;
            Ok(fs::renameat(dir, DRAFT, &other.dir, &other.name)?)
        })
    };
    replace().inspect_err(|_| {
        let _ = fs::unlinkat(dir, DRAFT, AtFlags::empty());
    })
}
