//! Files that keep the whole of results which were cut, for as long as the session lives.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tempfile::{NamedTempFile, TempDir};
use tenon_types::log::OrWarn;
use tenon_types::text;

use crate::lock;

/// In MiB: of one output, and of all. The oldest go first.
const OUTPUT_LIMIT: usize = 16;
const SESSION_LIMIT: usize = 256;

#[derive(Default)]
pub(crate) struct SavedOutputs(Mutex<SavedState>);

#[derive(Default)]
struct SavedState {
    /// The commands' `$TMPDIR`, which they can read too, and which goes even if Tenon is killed.
    shared: Option<PathBuf>,
    /// For when there is none.
    own: Option<TempDir>,
    /// With their sizes, the oldest first.
    files: VecDeque<(PathBuf, usize)>,
}

/// An output that is being saved. It must be given masked text.
pub(crate) struct OutputFile {
    outputs: Arc<SavedOutputs>,
    /// `None` after a failure.
    draft: Option<NamedTempFile>,
    size: usize,
    is_whole: bool,
    content: DefaultHasher,
}

impl SavedOutputs {
    /// Commands write there, so files are only created, renamed and removed in it, which follows no link.
    pub fn share_in(&self, folder: Option<PathBuf>) {
        lock(&self.0).shared = folder;
    }

    /// Whether a real path is one of the files.
    pub fn has(&self, path: &Path) -> bool {
        lock(&self.0).files.iter().any(|(file, _)| file == path)
    }

    pub fn create(self: &Arc<Self>) -> OutputFile {
        let draft = lock(&self.0).draft().or_warn("make a file for a long output");
        OutputFile {
            outputs: Arc::clone(self),
            draft,
            size: 0,
            is_whole: true,
            content: DefaultHasher::new(),
        }
    }

    /// See [`OutputFile::finish`].
    pub fn save(self: &Arc<Self>, masked: &str) -> Option<String> {
        let mut file = self.create();
        file.write(masked);
        file.finish()
    }

    pub fn close(&self) {
        *lock(&self.0) = SavedState::default();
    }
}

impl SavedState {
    fn draft(&mut self) -> io::Result<NamedTempFile> {
        if let Some(Ok(draft)) = self.shared.as_ref().map(NamedTempFile::new_in) {
            return Ok(draft);
        }
        let own = match self.own.take() {
            Some(own) => own,
            None => tempfile::Builder::new()
                .prefix("tenon-")
                .permissions(PermissionsExt::from_mode(0o700))
                .tempdir_in(std::env::temp_dir().canonicalize()?)?,
        };
        NamedTempFile::new_in(self.own.insert(own))
    }

    fn add(&mut self, path: PathBuf, size: usize) {
        self.files.retain(|(known, _)| *known != path);
        self.files.push_back((path, size));
        while self.files.iter().map(|(_, size)| size).sum::<usize>() > SESSION_LIMIT << 20
            && let Some((oldest, _)) = self.files.pop_front()
        {
            // A command may have removed it.
            let _ = std::fs::remove_file(oldest);
        }
    }
}

impl OutputFile {
    /// Whether it would keep more.
    pub fn has_room(&self) -> bool {
        self.is_whole && self.draft.is_some()
    }

    pub fn write(&mut self, masked: &str) {
        let Some(draft) = self.draft.as_mut().filter(|_| self.is_whole) else { return };
        let kept = text::head(masked, (OUTPUT_LIMIT << 20) - self.size);
        if draft.write_all(kept.as_bytes()).or_warn("save a long output").is_none() {
            self.draft = None;
        }
        self.content.write(kept.as_bytes());
        self.size += kept.len();
        self.is_whole = kept.len() == masked.len();
    }

    /// Tells the model where it is, unless it could not be saved.
    pub fn finish(self) -> Option<String> {
        let draft = self.draft?;
        // The same output gives the same result, by which a model that repeats itself is found out.
        let path = draft.path().with_file_name(format!("output-{:010x}.txt", self.content.finish() >> 24));
        draft.persist(&path).or_warn("save a long output")?;
        let part = if self.is_whole { "all of it".into() } else { format!("its first {OUTPUT_LIMIT} MiB") };
        let advice = format!("To see {part}, Read or Search {}", path.display());
        lock(&self.outputs.0).add(path, self.size);
        Some(advice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path_in(advice: &str) -> PathBuf {
        advice.rsplit_once("Search ").unwrap().1.into()
    }

    #[test]
    fn an_output_is_bounded_and_goes_with_the_session() {
        let outputs = Arc::new(SavedOutputs::default());
        outputs.share_in(Some("/absent".into()));
        let advice = outputs.save(&"é".repeat(9 << 20)).unwrap();
        let path = path_in(&advice);
        assert!(advice.contains("its first 16 MiB") && path.metadata().unwrap().len() == 16 << 20);
        assert!(outputs.has(&path) && outputs.save("a") == outputs.save("a"));
        outputs.close();
        assert!(!path.parent().unwrap().exists());
    }

    #[test]
    fn the_oldest_make_room_and_a_link_in_a_files_place_is_not_followed() {
        let folder = tempfile::tempdir().unwrap();
        let outputs = Arc::new(SavedOutputs::default());
        outputs.share_in(Some(folder.path().into()));
        let path = path_in(&outputs.save("text").unwrap());
        std::fs::remove_file(&path).unwrap();
        std::os::unix::fs::symlink("target", &path).unwrap();
        outputs.save("text").unwrap();
        assert!(path.is_file() && !folder.path().join("target").exists());
        lock(&outputs.0).add(folder.path().join("large"), SESSION_LIMIT << 20);
        assert!(!path.exists() && !outputs.has(&path));
    }
}
