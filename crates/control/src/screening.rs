//! What an agent may see of the files in commits: no more than its file tools would show.

use tenon_git::{FileDiff, Repo};
use tenon_host::files::RefusedPaths;
use tenon_types::{CommitId, Secrets};

use crate::Result;
use crate::task_config::TaskConfig;

/// A file is searched for a key up to this size.
const KEY_FILE_LIMIT: usize = 16 << 20;

/// The shortest line of a key that is masked. Git may make one the heading of a later hunk.
const KEY_LINE: usize = 24;

pub(crate) struct FileScreen(RefusedPaths);

impl FileScreen {
    pub async fn of(config: &TaskConfig) -> Result<Self> {
        let permissions = config.load().await?.fields.permissions.clone();
        RefusedPaths::new(&permissions.unwrap_or_default().deny).map(Self)
    }

    /// A file's text with keys and tokens masked, in as many lines. `None` if the file is hidden.
    pub fn text(&self, path: &str, text: &str) -> Option<String> {
        (!self.0.contains(path.as_ref())).then(|| masked(&Secrets::default(), text))
    }

    pub async fn patches(&self, repo: &Repo, [from, to]: [&CommitId; 2], files: &mut [FileDiff]) -> Result {
        for FileDiff { path, renamed_from, patch, .. } in files {
            let Some(patch) = patch else { continue };
            if [&*path].into_iter().chain(&*renamed_from).any(|name| self.0.contains(name.as_ref())) {
                *patch = format!(
                    "[The diff of {path:?} is left out: it holds secrets, or permissions.deny lists it.]\n"
                );
                continue;
            }
            let secrets = Secrets::default();
            // A hunk may have only the middle of a key.
            if may_hold_key(patch) {
                let old_path = renamed_from.as_ref().unwrap_or(path);
                for (commit, path) in [(from, old_path), (to, &*path)] {
                    secrets.learn_from(repo.file(commit, path, KEY_FILE_LIMIT).await?.unwrap_or_default());
                }
            }
            *patch = masked(&secrets, patch);
        }
        Ok(())
    }
}

fn may_hold_key(patch: &str) -> bool {
    let hunks = patch.split_once("\n@@").map_or("", |(_, hunks)| hunks);
    let mut runs = hunks.split(|letter: char| !letter.is_ascii_alphanumeric() && !"+/=".contains(letter));
    hunks.contains("PRIVATE KEY") || runs.any(|run| run.len() >= KEY_LINE)
}

fn masked(secrets: &Secrets, text: &str) -> String {
    secrets.learn_from(text);
    secrets.keeping_lines().unwrap_or(secrets).mask(text).into_owned()
}
