//! The file tools: `Read`, `Edit`, `Write`, `apply_patch`, `ListFiles`, `Find` and `Search`.
//!
//! A path is first resolved and judged by name (`guard`), then opened folder by folder without following
//! any link (`place`). A link that appears between the two steps fails the call, and cannot redirect it.

mod catalog;
mod change;
mod commit;
mod commit_all;
pub(crate) mod edit;
mod encoding;
mod guard;
pub(crate) mod ignores;
mod image;
mod links;
mod list;
mod mention;
pub(crate) mod nearest;
mod notebook;
mod outside;
mod patch;
mod pdf;
pub(crate) mod place;
mod quotes;
mod read;
mod refused;
mod scan;
mod search;
mod view;
mod walk;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use ignore::gitignore::Gitignore;
use tenon_sandbox::SecretFiles;
use tenon_types::secret::FileKind;
use tenon_types::{CancellationToken, Code, Digest, Fault, FileIntent, FileState, Secrets, ToolResult, text};

pub(crate) use self::catalog::{APPLY_PATCH, unlisted_arguments};
pub use self::encoding::TextForm;
pub use self::guard::has_secret_name;
pub(crate) use self::guard::{Access, MEMORY, is_git, is_private_key};
pub use self::image::encoded_image;
pub(crate) use self::links::follows_its_links;
pub use self::mention::project_files;
pub(crate) use self::patch::is_trained_on_patches;
pub use self::refused::RefusedPaths;
use crate::commands::Commands;
use crate::denied_paths::denied_globs;
use crate::lock;
use crate::saved_outputs::SavedOutputs;
use crate::scope::Scope;
use crate::tool::{Tool, blocking};

/// The largest file that is edited, written or hashed.
const FILE_LIMIT: usize = 16 << 20;
/// The largest image, PDF or notebook that is read.
const DOCUMENT_LIMIT: usize = 32 << 20;
/// What a result's lines may fill, which leaves room for its closing notes.
const TEXT_BUDGET: usize = text::RESULT_LIMIT - 1024;

const DECODE_ERROR: Code = Code::new("decode_error");
pub(crate) const FILE_CHANGED: Code = Code::new("file_changed");
pub(crate) const FILE_NOT_FOUND: Code = Code::new("file_not_found");
pub(crate) const FILE_TOO_LARGE: Code = Code::new("file_too_large");
pub(crate) const NON_TEXT_FILE: Code = Code::new("non_text_file");
pub(crate) const READ_FAILED: Code = Code::new("read_failed");
const WRITE_FAILED: Code = Code::new("write_failed");

/// If this process was started as a helper, for a sandbox or to read a PDF, does that job and exits.
///
/// Call it first in `main`, before any thread exists.
pub fn run_if_helper() {
    tenon_sandbox::run_if_helper();
    pdf::run_if_helper();
}

/// What the file tools of one session share. So does a clone.
#[derive(Clone)]
pub struct Files {
    scope: Arc<Scope>,
    shared: Arc<SharedState>,
    pub(crate) secret_files: Arc<SecretFiles>,
    /// Only in the clone for one call of the model's. Any other stays in the project.
    reach: Option<Arc<outside::LazyReach>>,
}

struct SharedState {
    denied: Gitignore,
    /// Each file as the session last read or wrote it.
    seen: Mutex<HashMap<PathBuf, Digest>>,
    /// The files that these tools have created in this turn.
    made: Mutex<HashSet<PathBuf>>,
    /// Where they have moved a file to in this turn. Its content is older.
    moved: Mutex<HashSet<PathBuf>>,
    ignores: ignores::IgnoreCache,
    /// The model is offered `apply_patch`, in place of `Edit` and `Write`.
    offers_patches: AtomicBool,
    session: OnceLock<SessionParts>,
}

/// Says of a path and its content whether the running turn made that file and left it so.
type MadeInTurn = dyn Fn(&Path, &[u8]) -> bool + Send + Sync;

/// What the file tools use of the rest of their host.
pub(crate) struct SessionParts {
    pub commands: Weak<Commands>,
    /// Whether the model has `Bash`.
    pub has_shell: bool,
    /// An executable that calls [`run_if_helper`].
    pub helper: PathBuf,
    pub made_in_turn: Box<MadeInTurn>,
    pub saved: Arc<SavedOutputs>,
}

impl Files {
    pub fn new(scope: Arc<Scope>) -> Result<Arc<Self>, Fault> {
        let shared = SharedState {
            denied: denied_globs(&scope.denied_paths)?,
            seen: Mutex::default(),
            made: Mutex::default(),
            moved: Mutex::default(),
            ignores: ignores::IgnoreCache::default(),
            offers_patches: AtomicBool::new(false),
            session: OnceLock::new(),
        };
        Ok(Arc::new(Self {
            shared: Arc::new(shared),
            secret_files: SecretFiles::new(
                scope.folders().cloned().collect(),
                &scope.private,
                scope.secrets.clone(),
                tenon_git::read_object,
            ),
            scope,
            reach: None,
        }))
    }

    pub(crate) fn join(&self, session: SessionParts) {
        self.shared.session.get_or_init(|| session);
    }

    pub(crate) fn offer_patches(&self, is_offered: bool) {
        self.shared.offers_patches.store(is_offered, Ordering::Relaxed);
    }

    pub(crate) fn finish_turn(&self) {
        lock(&self.shared.made).clear();
        lock(&self.shared.moved).clear();
    }

    /// The same files for a subagent, which has seen and made none of them.
    pub(crate) fn for_subagent(&self, has_patches: bool) -> Result<Arc<Self>, Fault> {
        let fresh = Arc::unwrap_or_clone(Self::new(Arc::clone(&self.scope))?);
        fresh.offer_patches(has_patches && self.shared.offers_patches.load(Ordering::Relaxed));
        if let Some(session) = self.shared.session.get() {
            fresh.join(SessionParts {
                commands: session.commands.clone(),
                has_shell: session.has_shell,
                helper: session.helper.clone(),
                made_in_turn: Box::new(|_, _| false),
                saved: Arc::clone(&session.saved),
            });
        }
        Ok(Arc::new(Self { secret_files: Arc::clone(&self.secret_files), ..fresh }))
    }

    pub fn tools(self: &Arc<Self>) -> Vec<Arc<dyn Tool>> {
        catalog::tools(self)
    }

    /// Notes how the session last saw a file.
    pub fn remember(&self, file: &FileState) {
        lock(&self.shared.seen).insert(file.path.clone(), file.digest.clone());
        self.note_known(&file.path, &file.digest);
    }

    /// What the model has read or written whole needs no stand-ins.
    fn note_known(&self, path: &Path, content: &Digest) {
        if FileKind::of(path).is_some() {
            self.secret_files.add_made(content.clone());
        }
    }

    /// After a crash, finds out whether a call's changes took place, and removes their temporary files.
    pub async fn settle(self: &Arc<Self>, intents: &[FileIntent]) -> ToolResult {
        let files = self.clone();
        let intents = intents.to_vec();
        let settle = move || match &intents[..] {
            [only] => files.settle_now(only),
            several => files.settle_all(several),
        };
        blocking(settle).await.unwrap_or_else(ToolResult::from)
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
        match &*relative.unwrap_or_else(|| self.name_for_commands(path)).to_string_lossy() {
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
