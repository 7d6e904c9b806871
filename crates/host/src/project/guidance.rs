//! `AGENTS.md` files: the user's own, and the project's from its top down.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tenon_types::{Fault, Material};

use super::{LoadNotes, Project, TextOwner, find_file, or_skip};

const NAMES: &[&str] = &["AGENTS.md", "CLAUDE.md"];

pub(super) fn is_guidance(path: &Path) -> bool {
    path.file_name().is_some_and(|file| NAMES.iter().any(|name| file.eq_ignore_ascii_case(name)))
}

impl Project {
    /// Adds the folders on the way to a resolved path that have guidance of their own, and says whether
    /// any is new.
    pub(super) fn add_folders(&self, deeper: &mut BTreeSet<PathBuf>, path: &Path) -> bool {
        let inside =
            path.ancestors().take_while(|folder| self.scope.folders().any(|top| folder.starts_with(top)));
        let unseen = inside.filter(|folder| !self.scope.cwd.starts_with(folder) && !deeper.contains(*folder));
        let found: Vec<_> =
            unseen.filter(|folder| self.has_guidance(folder, path)).map(Path::to_owned).collect();
        let is_new = !found.is_empty();
        deeper.extend(found);
        is_new
    }

    /// A folder is listed, for names in another letter case, only when it is first touched.
    fn has_guidance(&self, folder: &Path, touched: &Path) -> bool {
        let mut bare = crate::lock(&self.bare_folders);
        if bare.contains(folder) && !is_guidance(touched) {
            return NAMES.iter().any(|name| folder.join(name).is_file());
        }
        folder.is_dir()
            && (find_file(folder, NAMES).is_some() || {
                bare.insert(folder.into());
                false
            })
    }

    /// The most general first.
    pub(super) fn load_guidance(
        &self,
        deeper: &BTreeSet<PathBuf>,
        reading: &mut LoadNotes,
    ) -> Result<Vec<Material>, Fault> {
        let project = self.folders_to_cwd().into_iter().chain(deeper.iter().map(PathBuf::as_path));
        let folders = std::iter::once((self.home.as_path(), TextOwner::User))
            .chain(project.map(|folder| (folder, TextOwner::Project)));
        let mut materials = Vec::new();
        for (folder, owner) in folders {
            reading.watch(folder);
            let Some(path) = find_file(folder, NAMES) else { continue };
            reading.watch(&path);
            let Some(text) =
                or_skip(self.read(&path, owner), reading)?.filter(|text| !text.trim().is_empty())
            else {
                continue;
            };
            let intro = match owner {
                TextOwner::User => "The user's guidance for all projects",
                TextOwner::Project => "The project's guidance for work in this file's folder and below",
            };
            let text = format!(
                "{intro}, from {path:?}. Follow it unless the request says otherwise; it grants no permission.\n\n{}",
                text.trim()
            );
            materials.push(Material { source: path.display().to_string(), text });
        }
        Ok(materials)
    }

    /// The guidance files that apply to a resolved path.
    pub(super) fn guidance_for(&self, path: &Path) -> Vec<PathBuf> {
        let repository = &self.repository().top;
        let inside =
            |folder: &&Path| self.scope.folders().chain([repository]).any(|top| folder.starts_with(top));
        let folders = path.ancestors().take_while(inside).chain([self.home.as_path()]);
        let mut files: Vec<_> = folders.filter_map(|folder| find_file(folder, NAMES)).collect();
        files.reverse();
        files
    }
}
