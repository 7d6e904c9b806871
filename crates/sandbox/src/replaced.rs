//! Finding, from outside a sandbox, what its commands see at a path.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Access, Report};

/// The paths at which commands see something other than what is there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Replaced {
    pub sources: BTreeMap<PathBuf, PathBuf>,
    /// Those whose source holds only what commands have written over them.
    pub layered: Vec<PathBuf>,
}

/// All paths here are absolute, with links resolved.
impl Report {
    /// Where the content is that commands have under this name.
    pub fn locate(&self, name: &Path) -> PathBuf {
        let Some((top, source)) = self.replacement(name) else { return name.into() };
        let stand_in = moved(name, top, source);
        if !self.replaced.layered.contains(top) {
            return stand_in;
        }
        match stand_in.symlink_metadata() {
            Ok(written) if !written.is_dir() || !name.exists() => stand_in,
            _ => name.into(),
        }
    }

    /// The name that commands have for a path that [`Self::locate`] gave.
    pub fn name_of(&self, path: &Path) -> PathBuf {
        let Replaced { sources, layered } = &self.replaced;
        let mut layers = layered.iter().filter_map(|top| Some((top, sources.get(top)?)));
        match layers.find(|(_, source)| path.starts_with(source)) {
            Some((top, source)) => moved(path, source, top),
            None => path.into(),
        }
    }

    /// What commands can do with the content that really is at a path.
    pub fn access_to_content(&self, path: &Path) -> Access {
        let name = self.name_of(path);
        match self.replacement(&name) {
            Some((top, _)) if !self.replaced.layered.contains(top) => Access::Hidden,
            _ => self.access(&name),
        }
    }

    /// The path whose rule decides on this name, with its source, if it has one.
    fn replacement(&self, name: &Path) -> Option<(&PathBuf, &PathBuf)> {
        let top = name.ancestors().find(|above| self.paths.contains_key(*above))?;
        self.replaced.sources.get_key_value(top)
    }
}

fn moved(path: &Path, from: &Path, to: &Path) -> PathBuf {
    to.components().chain(path.components().skip(from.components().count())).collect()
}
