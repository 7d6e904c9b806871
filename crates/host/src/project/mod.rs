//! What a project and its user tell the agent: guidance, skills, memory and the kinds of subagent.
//!
//! Before each step, a few `stat` calls tell whether any of it has changed. Only then is it read again.

mod context_tool;
mod guidance;
mod memory;
mod overview;
mod skills;
mod subagent_kinds;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use tenon_types::{Digest, Fault, Material, Materials};

pub use self::overview::OVERVIEW;
use self::skills::Skill;
pub use self::skills::SkillSummary;
pub(crate) use self::subagent_kinds::SubagentKind;
use crate::files::{Access, FILE_TOO_LARGE, Files, MEMORY, READ_FAILED};
use crate::lock;
use crate::scope::Scope;
use crate::tool::{Tool, blocking};

/// The largest guidance, skill or memory file that is read.
const FILE_LIMIT: usize = 1 << 20;

pub(crate) struct Project {
    scope: Arc<Scope>,
    files: Arc<Files>,
    home: PathBuf,
    has_skills: bool,
    has_memory: bool,
    /// Whether the model has a tool that could show what the overview does.
    has_overview: bool,
    is_ignored: AtomicBool,
    /// The conversation has had its first step, in this process or an earlier one.
    has_begun: AtomicBool,
    offers_context: AtomicBool,
    offers_memory: AtomicBool,
    /// Where the user defines subagents, once the session can start any.
    kind_folders: OnceLock<Vec<PathBuf>>,
    repository: OnceLock<OuterRepository>,
    /// Paths that calls have named since the last step.
    touched: Mutex<Vec<String>>,
    /// Touched folders that had no guidance.
    bare_folders: Mutex<BTreeSet<PathBuf>>,
    state: Mutex<ProjectState>,
}

/// The repository that holds the root. Its guidance applies even where the file tools do not reach.
struct OuterRepository {
    top: PathBuf,
    files: Arc<Files>,
}

#[derive(Default)]
struct ProjectState {
    /// The folders below `cwd`, or beside it, whose guidance is loaded.
    deeper: BTreeSet<PathBuf>,
    guidance: Watched<Vec<Material>>,
    memory: Watched<Option<memory::ShownMemory>>,
    skills: Watched<Vec<Skill>>,
    kinds: Watched<Vec<SubagentKind>>,
    /// What the model holds from each source. `None` is text from before a resume.
    told: BTreeMap<String, Option<Digest>>,
    warned: BTreeSet<String>,
}

/// A value, with the state of the files and folders that it was made from.
#[derive(Default)]
struct Watched<T> {
    value: T,
    /// Empty while the value has yet to be made.
    stamps: Vec<(PathBuf, Option<FileStamp>)>,
}

/// Differs once a file or folder has been written or replaced.
#[derive(PartialEq)]
struct FileStamp(u64, u64, [i64; 4]);

impl FileStamp {
    fn of(path: &Path) -> Option<Self> {
        let it = path.metadata().ok()?;
        Some(Self(it.ino(), it.len(), [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()]))
    }
}

/// What a loader notes beside its value.
#[derive(Default)]
struct LoadNotes {
    stamps: Vec<(PathBuf, Option<FileStamp>)>,
    warnings: Vec<String>,
}

impl LoadNotes {
    /// To be called before the path is read, so that no change falls between the two.
    fn watch(&mut self, path: &Path) {
        self.stamps.push((path.to_owned(), FileStamp::of(path)));
    }
}

impl<T> Watched<T> {
    /// Loads the value again if it may have changed, and says whether it did so.
    fn refresh(
        &mut self,
        warnings: &mut Vec<String>,
        load: impl FnOnce(&mut LoadNotes) -> Result<T, Fault>,
    ) -> Result<bool, Fault> {
        if !self.stamps.is_empty() && self.stamps.iter().all(|(path, stamp)| FileStamp::of(path) == *stamp) {
            return Ok(false);
        }
        let mut reading = LoadNotes::default();
        *self = Self { value: load(&mut reading)?, stamps: reading.stamps };
        warnings.append(&mut reading.warnings);
        Ok(true)
    }
}

/// Whose file it is. The project's files pass the file tools' guards; the user's own may link anywhere.
#[derive(Clone, Copy, Debug, PartialEq)]
enum TextOwner {
    Project,
    User,
}

impl Project {
    /// Skills and memory are loaded only if their tools are chosen.
    pub fn new(
        scope: &Arc<Scope>,
        files: &Arc<Files>,
        home: PathBuf,
        is_chosen: impl Fn(&str) -> bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            scope: Arc::clone(scope),
            files: Arc::clone(files),
            home,
            has_skills: is_chosen(context_tool::NAME),
            has_memory: is_chosen(memory::NAME),
            has_overview: ["Read", "ListFiles", "Bash"].into_iter().any(&is_chosen),
            is_ignored: false.into(),
            has_begun: false.into(),
            offers_context: false.into(),
            offers_memory: false.into(),
            kind_folders: OnceLock::new(),
            repository: OnceLock::new(),
            touched: Mutex::default(),
            bare_folders: Mutex::default(),
            state: Mutex::default(),
        })
    }

    /// The same project for a subagent, which has been told nothing of it yet. The user is not warned twice.
    pub fn for_subagent(&self, files: &Arc<Files>, is_chosen: impl Fn(&str) -> bool) -> Arc<Self> {
        let project = Self::new(&self.scope, files, self.home.clone(), is_chosen);
        lock(&project.state).warned.clone_from(&lock(&self.state).warned);
        if self.is_ignored.load(Ordering::Relaxed) {
            project.ignore();
        }
        project
    }

    pub fn tools(self: &Arc<Self>) -> Vec<Arc<dyn Tool>> {
        vec![
            Arc::new(context_tool::ProjectContext(Arc::clone(self))),
            Arc::new(memory::ProjectMemory(Arc::clone(self))),
        ]
    }

    /// Notes a path that a call used. The guidance on the way to it loads before the next step.
    pub fn touch(&self, path: &str) {
        lock(&self.touched).push(path.into());
    }

    pub fn ignore(&self) {
        self.is_ignored.store(true, Ordering::Relaxed);
    }

    pub fn remember(&self, sources: &[&str]) {
        if let Some(at) = sources.iter().position(|source| *source == OVERVIEW) {
            self.offer_tools_for(&sources[..at]);
            self.has_begun.store(true, Ordering::Relaxed);
            self.offer_tools_for(&sources[at..]);
        }
        let lasting = sources.iter().filter(|source| **source != OVERVIEW);
        lock(&self.state).told.extend(lasting.map(|&source| (source.into(), None)));
        let folders = sources.iter().filter(|source| guidance::is_guidance(Path::new(source)));
        folders.for_each(|source| self.touch(source));
    }

    /// A change of the tools costs the provider's cache. So none is withdrawn, and after the first step only
    /// skills bring one: guidance and memory reach the model without.
    fn offer_tools_for(&self, sources: &[&str]) {
        let is_first = !self.has_begun.load(Ordering::Relaxed);
        let has =
            |is_it: fn(&Path) -> bool| is_first && sources.iter().any(|source| is_it(Path::new(source)));
        let needs_context = sources.contains(&skills::SOURCE) || has(guidance::is_guidance);
        self.offers_context.fetch_or(needs_context, Ordering::Relaxed);
        self.offers_memory.fetch_or(has(|path| path.ends_with(MEMORY)), Ordering::Relaxed);
    }

    /// The files of skills and subagents are too many to watch at every step, so each turn reads them anew.
    pub fn finish_turn(&self) {
        let mut state = lock(&self.state);
        state.skills.stamps.clear();
        state.kinds.stamps.clear();
    }

    pub async fn materials(self: &Arc<Self>) -> Result<Materials, Fault> {
        if self.is_ignored.load(Ordering::Relaxed) {
            return Ok(Materials::default());
        }
        let project = Arc::clone(self);
        let materials = move || {
            let mut materials = project.changes()?;
            if !project.has_begun.swap(true, Ordering::Relaxed) && project.has_overview {
                materials.changed.push(project.overview());
            }
            Ok(materials)
        };
        blocking(materials).await?
    }

    fn changes(&self) -> Result<Materials, Fault> {
        let touched = std::mem::take(&mut *lock(&self.touched));
        let ProjectState { deeper, guidance, memory, skills, kinds, told, warned } = &mut *lock(&self.state);
        for path in touched.iter().filter_map(|path| self.files.resolve(path, Access::Read).ok()) {
            if self.add_folders(deeper, &path) {
                guidance.stamps.clear();
            }
            if skills::is_skill_file(&path) {
                skills.stamps.clear();
            }
        }
        let mut warnings = Vec::new();
        let reloaded = guidance.refresh(&mut warnings, |reading| self.load_guidance(deeper, reading))?
            | (self.has_memory && memory.refresh(&mut warnings, |reading| self.load_memory(reading))?)
            | (self.has_skills && skills.refresh(&mut warnings, |reading| Ok(self.find_skills(reading)))?)
            | (self.has_subagents()
                && kinds.refresh(&mut warnings, |reading| Ok(self.find_kinds(reading)))?);
        if !reloaded {
            return Ok(Materials::default());
        }
        let memory = memory.value.as_ref().map(|shown| shown.material.clone());
        let lists = skills::list(&skills.value).into_iter().chain(subagent_kinds::list(&kinds.value));
        let current: Vec<_> = guidance.value.iter().cloned().chain(memory).chain(lists).collect();
        self.offer_tools_for(&Vec::from_iter(current.iter().map(|material| material.source.as_str())));
        let gone = told.extract_if(.., |source, _| current.iter().all(|material| material.source != *source));
        let mut changed: Vec<_> = gone
            .map(|(source, _)| Material {
                text: format!("What you were given from {source} no longer applies."),
                source,
            })
            .collect();
        for material in current {
            let digest = Some(Digest::of(&material.text));
            if told.insert(material.source.clone(), digest.clone()) != Some(digest) {
                changed.push(material);
            }
        }
        warnings.retain(|warning| warned.insert(warning.clone()));
        let texts = changed.iter_mut().flat_map(|Material { source, text }| [source, text]);
        texts.chain(&mut warnings).for_each(|text| self.scope.secrets.mask_in_place(text));
        Ok(Materials { changed, warnings, permitted: None })
    }

    fn repository(&self) -> &OuterRepository {
        self.repository.get_or_init(|| {
            let scope = &*self.scope;
            let top =
                scope.root.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&scope.root);
            let wider = || {
                Files::new(Arc::new(Scope {
                    root: top.into(),
                    extra_dirs: scope.folders().cloned().collect(),
                    ..scope.clone()
                }))
            };
            let files = (top != scope.root).then(wider).and_then(Result::ok);
            OuterRepository { top: top.into(), files: files.unwrap_or_else(|| Arc::clone(&self.files)) }
        })
    }

    /// The folders from the repository's top down to `cwd`.
    fn folders_to_cwd(&self) -> Vec<&Path> {
        let top = &self.repository().top;
        let mut folders: Vec<_> =
            self.scope.cwd.ancestors().take_while(|folder| folder.starts_with(top)).collect();
        folders.reverse();
        folders
    }

    /// A file's text with Unix line endings, or `None` if there is no such file.
    fn read(&self, path: &Path, owner: TextOwner) -> Result<Option<String>, Fault> {
        let bytes = match owner {
            TextOwner::Project => {
                let files = &self.repository().files;
                files.load(&files.resolve(path, Access::Read)?, FILE_LIMIT)?
            }
            TextOwner::User => path.is_file().then(|| read_own(path)).transpose()?,
        };
        Ok(bytes.as_deref().map(decode))
    }
}

fn read_own(path: &Path) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(FILE_LIMIT as u64 + 1).read_to_end(&mut bytes)) {
        Ok(size) if size <= FILE_LIMIT => Ok(bytes),
        Ok(_) => Err(Fault::new(FILE_TOO_LARGE, format!("{} is over {FILE_LIMIT} bytes", path.display()))),
        Err(error) => Err(Fault::new(READ_FAILED, format!("{}: {error}", path.display()))),
    }
}

fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}

/// The first of the names that the folder has, in any letter case.
fn find_file(folder: &Path, names: &[&str]) -> Option<PathBuf> {
    let exact = folder.join(names.first()?);
    if exact.is_file() {
        return Some(exact);
    }
    let ranked = fs::read_dir(folder).ok()?.flatten().filter_map(|entry| {
        let rank = names.iter().position(|name| entry.file_name().eq_ignore_ascii_case(name))?;
        Some((rank, entry.path())).filter(|(_, path)| path.is_file())
    });
    ranked.min().map(|(_, path)| path)
}

/// A required file that is too large is an error, since it is never cut; any other is named and left out.
fn or_skip<T>(loaded: Result<Option<T>, Fault>, reading: &mut LoadNotes) -> Result<Option<T>, Fault> {
    match loaded {
        Err(fault) if fault.code == FILE_TOO_LARGE => Err(fault.hint("Shorten it.")),
        Err(fault) => {
            reading.warnings.push(format!("Not loaded: {}", fault.message));
            Ok(None)
        }
        loaded => loaded,
    }
}
