//! What a plan is made from.

use std::path::{Path, PathBuf};
use std::{env, io};

use super::scratch::Scratch;
use crate::Policy;

/// Makes a writable layer over a folder, under a name in the scratch folder, and gives its path.
pub type Overlay = fn(&Path, &Scratch, &Path) -> io::Result<PathBuf>;

pub struct Inputs<'a> {
    pub policy: &'a Policy,
    pub scratch: &'a Scratch,
    /// `None` if the plan will be enforced without mounts. Then no path can be shown in another's place, and
    /// none can be closed below one that is open.
    pub overlay: Option<Overlay>,
}

impl Inputs<'_> {
    pub fn can_mount(&self) -> bool {
        self.overlay.is_some()
    }
}

pub fn user_home() -> Option<PathBuf> {
    env::home_dir().filter(|home| home.is_absolute())
}

/// Where a variable points.
pub fn moved(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os(name)?).next().filter(|path| path.is_absolute())
}
