//! The file tools: `Read`, `Edit`, `Write`, `ListFiles`, `Find` and `Search`.
//!
//! A path is first resolved and judged by name (`guard`), then opened folder by folder without following
//! any link (`place`). A link that appears between the two steps fails the call, and cannot redirect it.

mod catalog;
mod change;
mod commit;
pub(crate) mod edit;
mod encoding;
mod guard;
pub(crate) mod ignores;
mod image;
mod links;
mod list;
mod mention;
pub(crate) mod nearest;
pub(crate) mod place;
mod read;
mod refused;
mod scan;
mod search;
mod view;
mod walk;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ignore::gitignore::Gitignore;
use tenon_sandbox::SecretFiles;
use tenon_types::secret::FileKind;
use tenon_types::{CancellationToken, Code, Digest, Fault, FileIntent, FileState, Secrets, ToolResult, text};

pub use self::encoding::TextForm;
pub use self::guard::has_secret_name;
pub(crate) use self::guard::{Access, MEMORY, denied_globs, is_denied, is_git, is_private_key};
pub use self::image::encoded_image;
pub(crate) use self::links::follows_its_links;
pub use self::mention::project_files;
pub use self::refused::RefusedPaths;
use crate::lock;
use crate::scope::Scope;
use crate::tool::{Tool, blocking};

/// The largest file that is edited, written or hashed.
const FILE_LIMIT: usize = 16 << 20;
/// What a result's lines may fill, which leaves room for its closing notes.
const TEXT_BUDGET: usize = text::RESULT_LIMIT - 1024;

const DECODE_ERROR: Code = Code::new("decode_error");
pub(crate) const FILE_CHANGED: Code = Code::new("file_changed");
pub(crate) const FILE_NOT_FOUND: Code = Code::new("file_not_found");
pub(crate) const FILE_TOO_LARGE: Code = Code::new("file_too_large");
pub(crate) const NON_TEXT_FILE: Code = Code::new("non_text_file");
pub(crate) const READ_FAILED: Code = Code::new("read_failed");
const WRITE_FAILED: Code = Code::new("write_failed");

/// What the file tools of one session share.
pub struct Files {
    scope: Arc<Scope>,
    denied: Gitignore,
    /// Each file as the session last read or wrote it.
    seen: Mutex<HashMap<PathBuf, Digest>>,
    ignores: ignores::IgnoreCache,
    pub(crate) secret_files: Arc<SecretFiles>,
}

impl Files {
    pub fn new(scope: Arc<Scope>) -> Result<Arc<Self>, Fault> {
        Ok(Arc::new(Self {
            denied: guard::denied_globs(&scope.denied_paths)?,
            seen: Mutex::default(),
            ignores: ignores::IgnoreCache::default(),
            secret_files: SecretFiles::new(
                scope.folders().cloned().collect(),
                &scope.private,
                scope.secrets.clone(),
                tenon_git::read_object,
            ),
            scope,
        }))
    }

    pub fn tools(self: &Arc<Self>) -> Vec<Arc<dyn Tool>> {
        catalog::tools(self)
    }

    /// Notes how the session last saw a file.
    pub fn remember(&self, file: &FileState) {
        lock(&self.seen).insert(file.path.clone(), file.digest.clone());
        self.note_known(&file.path, &file.digest);
    }

    /// What the model has read or written whole needs no stand-ins.
    fn note_known(&self, path: &Path, content: &Digest) {
        if FileKind::of(path).is_some() {
            self.secret_files.add_made(content.clone());
        }
    }

    /// After a crash, finds out whether a change took place, and removes its temporary file.
    pub async fn settle(self: &Arc<Self>, intent: &FileIntent) -> ToolResult {
        let files = self.clone();
        let intent = intent.clone();
        blocking(move || files.settle_now(&intent)).await.unwrap_or_else(ToolResult::from)
    }

    fn secrets(&self) -> &Secrets {
        self.scope.secrets.keeping_lines().unwrap_or(&self.scope.secrets)
    }

    /// A path as the model reads it: from `cwd` where it lies in `root`, and on one line.
    pub(crate) fn show(&self, path: &Path) -> String {
        let bases = self.scope.cwd.ancestors().take_while(|base| base.starts_with(&self.scope.root));
        let relative = bases.enumerate().find_map(|(up, base)| {
            let steps = std::iter::repeat_n(std::path::Component::ParentDir, up);
            Some(steps.chain(path.strip_prefix(base).ok()?.components()).collect::<PathBuf>())
        });
        match &*relative.as_deref().unwrap_or(path).to_string_lossy() {
            "" => ".".to_owned(),
            name if name.contains(char::is_control) => format!("{name:?}"),
            name => name.to_owned(),
        }
    }
}

fn invalid(message: impl Into<String>) -> Fault {
    Fault::new(Code::INVALID_INPUT, message)
}

fn go_on(cancel: &CancellationToken) -> Result<(), Fault> {
    if cancel.is_cancelled() {
        return Err(Fault::new(Code::TOOL_CANCELLED, "The call was cancelled, and changed nothing"));
    }
    Ok(())
}
