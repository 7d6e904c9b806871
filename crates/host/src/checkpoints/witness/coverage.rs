//! Which of the paths that commands write are recorded one by one.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::checkpoints::area::Area;
use crate::checkpoints::generated;
use crate::checkpoints::node::Gap;
use crate::checkpoints::tracked::Tracked;

#[derive(Clone)]
pub(super) enum Cover {
    Outside,
    Each,
    /// It is, or lies in, this folder, which is treated as a whole.
    Whole(Arc<Path>, Gap),
}

/// A folder is judged once, before the turn's first write in it, so that its marks can go with the rest.
pub(super) struct Coverage {
    pub area: Arc<Area>,
    folders: HashMap<OsString, Cover>,
    repositories: HashMap<PathBuf, Tracked>,
}

impl Coverage {
    pub fn new(area: Arc<Area>) -> Self {
        Self { area, folders: HashMap::new(), repositories: HashMap::new() }
    }

    /// What holds for a name by the folder that it is in.
    pub fn of(&mut self, path: &Path) -> Cover {
        let is_it = |other: &PathBuf| other.as_os_str() == path.as_os_str();
        match path.parent() {
            _ if self.area.left_out.iter().any(is_it) => Cover::Outside,
            _ if self.area.tops().any(is_it) => Cover::Each,
            Some(folder) => self.inside(folder),
            None => Cover::Outside,
        }
    }

    /// What holds for the names in a folder.
    pub fn inside(&mut self, folder: &Path) -> Cover {
        if let Some(known) = self.folders.get(folder.as_os_str()) {
            return known.clone();
        }
        self.judge(folder, None)
    }

    /// Judges a folder again, as a mark is about to be put in it.
    pub fn judge(&mut self, folder: &Path, coming: Option<&OsStr>) -> Cover {
        let cover = match self.of(folder) {
            Cover::Each if self.area.tops().all(|top| top != folder) => {
                let kind = generated::kind(folder, coming, || self.tracks(folder));
                kind.map_or(Cover::Each, |kind| Cover::Whole(folder.into(), kind))
            }
            inherited => inherited,
        };
        if coming.is_some() && matches!(cover, Cover::Whole(..)) {
            self.forget(folder, true);
        }
        self.folders.insert(folder.into(), cover.clone());
        cover
    }

    /// Why this very folder is treated as a whole.
    pub fn whole(&mut self, folder: &Path) -> Option<Gap> {
        match self.inside(folder) {
            Cover::Whole(top, kind) if *top == *folder => Some(kind),
            _ => None,
        }
    }

    /// A folder that is moved stays what it is.
    pub fn assume(&mut self, folder: &Path, kind: Gap) {
        self.folders.insert(folder.into(), Cover::Whole(folder.into(), kind));
    }

    /// For a path at which another folder may come to stand.
    pub fn forget(&mut self, folder: &Path, with_inner: bool) {
        self.folders.remove(folder.as_os_str());
        if with_inner {
            self.folders.retain(|known, _| !Path::new(known).starts_with(folder));
        }
    }

    fn tracks(&mut self, folder: &Path) -> bool {
        let Some(top) = folder.ancestors().skip(1).find(|up| up.join(".git").exists()) else { return false };
        self.repositories.entry(top.into()).or_insert_with(|| Tracked::new(top)).holds(folder)
    }
}
