//! What an agent may see of the files in commits: no more than its file tools would show.

use tenon_git::FileDiff;
use tenon_host::files::RefusedPaths;
use tenon_types::Secrets;

use crate::Result;
use crate::task_config::TaskConfig;

pub(crate) struct FileScreen(RefusedPaths);

impl FileScreen {
    pub async fn of(config: &TaskConfig) -> Result<Self> {
        let permissions = config.load().await?.fields.permissions.clone();
        RefusedPaths::new(&permissions.unwrap_or_default().deny).map(Self)
    }

    /// Some of a file's text with keys and tokens masked, in as many lines. `None` if the file is hidden.
    pub fn text(&self, path: &str, text: &str) -> Option<String> {
        if self.0.contains(path.as_ref()) {
            return None;
        }
        let secrets = Secrets::default();
        secrets.learn_from(text);
        Some(secrets.keeping_lines().unwrap_or(&secrets).mask(text).into_owned())
    }

    pub fn patches(&self, files: &mut [FileDiff]) {
        for FileDiff { path, renamed_from, patch, .. } in files {
            let Some(patch) = patch else { continue };
            let was_hidden = renamed_from.as_ref().is_some_and(|old| self.0.contains(old.as_ref()));
            *patch = self.text(path, patch).filter(|_| !was_hidden).unwrap_or_else(|| {
                format!(
                    "[The diff of {path:?} is left out: it holds secrets, or permissions.deny lists it.]\n"
                )
            });
        }
    }
}
