//! Shows commands a *cover* in a file's place: a copy with stand-ins for its secrets, or a placeholder.
//!
//! It runs in the sandbox's owner. At level `full` a cover is mounted on its file, and again whenever the user
//! replaces that. At level `basic` the broker opens the cover when a command opens the file.
//!
//! Commands may be renaming things meanwhile, so a real file is changed only through no link.

mod calls;
mod content;
mod edits;
mod git;
mod mount;
mod watch;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use tenon_types::lock;
use tenon_types::log::OrWarn;
use tenon_types::secret::{FileKind, StandIns};

use self::content::{Role, Shown};
pub use self::git::show_tracked;
use self::mount::Mount;
use self::watch::{Changes, Watch};
use crate::files::{FileId, Stamp, read};
use crate::secret_files::LARGEST_FILE;
use crate::{Access, Activity, Context, Policy, Refusal, Report, SecretFiles, Witness};

/// Watches count against a limit that the user's other programs share.
const MOST_WATCHED: usize = 1000;

/// The covers of one sandbox.
#[derive(Clone)]
pub struct Covers(Arc<Mutex<State>>);

struct State {
    /// `None` if commands get the real values.
    files: Option<Arc<SecretFiles>>,
    /// A policy whose denied paths have yet to get their roles.
    denying: Option<Policy>,
    denies: bool,
    witness: Option<Arc<dyn Witness>>,
    report: Report,
    /// The real paths at which a file may need a cover.
    roles: BTreeMap<PathBuf, Role>,
    /// Those files as they were last looked at.
    seen: HashMap<PathBuf, Stamp>,
    covers: BTreeMap<FileId, Cover>,
    /// Numbers their copies.
    copies: usize,
    /// All that commands have been shown, since they may have kept a copy.
    stand_ins: Vec<Arc<StandIns>>,
    /// Uncovered paths that a command has opened for writing and not yet closed.
    being_made: BTreeSet<PathBuf>,
    /// Those that commands have written since their work was last saved.
    made: BTreeSet<PathBuf>,
    /// The paths that Git has been told to leave alone.
    kept_from_git: BTreeSet<PathBuf>,
    /// Git's files that have got further lines, which their covers lack.
    extended: BTreeSet<PathBuf>,
    unmounted: Vec<Mount>,
    refusals: Vec<Refusal>,
    watch: Watch,
    /// Also the folders without a secrets file, and new ones.
    watches_all: bool,
}

struct Cover {
    path: PathBuf,
    /// Otherwise commands cannot change it.
    is_secret: bool,
    /// What commands read and write, in a folder that they cannot reach.
    copy: PathBuf,
    /// The real file's content and mode, and the copy's content, when they last agreed.
    real: Vec<u8>,
    mode: u32,
    shown: Shown,
}

impl Covers {
    /// `None` if the policy calls for none.
    pub fn new(policy: &Policy, witness: Option<Arc<dyn Witness>>) -> Option<Self> {
        let new = |state: &Weak<Mutex<State>>| {
            let state = state.clone();
            let follow = move || state.upgrade().map(|state| lock(&state).follow_events());
            let (roles, seen, covers, copies, stand_ins, being_made, made, unmounted, refusals) =
                Default::default();
            Mutex::new(State {
                files: policy.secret_files.clone(),
                denying: policy.denies_paths().then(|| policy.clone()),
                denies: policy.denies_paths(),
                witness,
                report: Report::unconfined(),
                roles,
                seen,
                covers,
                copies,
                stand_ins,
                being_made,
                made,
                kept_from_git: BTreeSet::new(),
                extended: BTreeSet::new(),
                unmounted,
                refusals,
                watch: Watch::new(Arc::new(follow)),
                watches_all: false,
            })
        };
        (!policy.unconfined && (policy.secret_files.is_some() || policy.denies_paths()))
            .then(|| Self(Arc::new_cyclic(new)))
    }

    /// The variable that the sandbox's environment needs, given what that is otherwise.
    pub fn variable(&self, env: &[(OsString, OsString)]) -> Option<(OsString, OsString)> {
        lock(&self.0).files.is_some().then(|| git::filter_variable(env))
    }

    /// Tells it of the sandbox, once that has started.
    pub fn attach(&self, report: &Report) {
        lock(&self.0).report = report.clone();
    }

    /// For a process that outlasts its command: a secrets file that the user makes meanwhile is covered at
    /// once, also in a folder that had none. It blocks.
    pub fn watch_for_new_files(&self) {
        let state = &mut *lock(&self.0);
        state.watches_all = true;
        for folder in state.files.iter().flat_map(|files| files.uppermost_folders(MOST_WATCHED)) {
            state.watch.add(&folder);
        }
    }

    /// Before a command, covers all that the last search found. It blocks.
    pub fn refresh(&self, others: Activity) -> io::Result<()> {
        let state = &mut *lock(&self.0);
        if let Some(policy) = state.denying.take() {
            state.roles.extend(git::roles_for_denied(&policy, &state.report));
        }
        state.follow_events();
        for (path, name) in state.files.iter().flat_map(|files| files.local()) {
            if state.report.access(&path) >= Access::Read {
                state.roles.entry(path).or_insert(Role::Secret { name });
            }
        }
        state.update_all(others)
    }

    /// After a command, carries its changes over to the real files. It blocks.
    pub fn save(&self, others: Activity) {
        lock(&self.0).save(others);
    }

    /// Whether [`Self::refresh`] and [`Self::save`] have nothing to do.
    pub fn are_idle(&self) -> bool {
        self.0.try_lock().is_ok_and(|state| {
            state.roles.is_empty()
                && state.denying.is_none()
                && state.files.iter().all(|it| it.local().is_empty())
        })
    }

    /// Whether any file needs a cover. It blocks.
    pub fn exist(&self) -> bool {
        self.refresh(Activity::Busy).is_ok() && !lock(&self.0).covers.is_empty()
    }

    /// The names of the files that have stand-ins, and what has been refused since the last time.
    pub fn news(&self) -> (Vec<PathBuf>, Vec<Refusal>) {
        let state = &mut *lock(&self.0);
        let names = state.covers.iter().filter(|(id, cover)| cover.is_on(**id));
        let names = names.filter_map(|(_, cover)| state.roles.get(&cover.path)?.secret_name());
        (names.cloned().collect(), std::mem::take(&mut state.refusals))
    }
}

impl State {
    /// Brings every cover up to date, and what Git is told of them.
    fn update_all(&mut self, others: Activity) -> io::Result<()> {
        let looked = Vec::from_iter(self.roles.keys().cloned()).iter().try_for_each(|path| self.look(path));
        self.save(others);
        self.keep_all_from_git();
        looked.and(self.mount())
    }

    /// Whether a file at this real path may need a cover.
    fn has_role(&mut self, path: &PathBuf) -> bool {
        if self.roles.contains_key(path) {
            return true;
        }
        let is_secret = FileKind::of(path).is_some()
            && self.files.as_ref().is_some_and(|files| files.reaches(path))
            && self.report.access(path) >= Access::Read;
        if is_secret {
            self.roles.insert(path.clone(), Role::Secret { name: path.clone() });
        }
        is_secret
    }

    /// Brings the cover of a path that has a role up to date. It is in place after [`Self::mount`].
    fn look(&mut self, path: &Path) -> io::Result<()> {
        let Some(role) = self.roles.get(path).cloned() else { return Ok(()) };
        // Some password managers serve a `.env` through a pipe.
        let has_content = |it: &Metadata| it.is_file() || it.file_type().is_fifo();
        let Some(metadata) = path.symlink_metadata().ok().filter(has_content) else { return Ok(()) };
        let stamp = Stamp::of(&metadata);
        if self.seen.get(path) == Some(&stamp) {
            return Ok(());
        }
        // Before it is read, so that no later change is missed.
        self.watch.add_folder_of(path);
        // It does not count as seen, since the index can change while the file does not.
        if role.secret_name().is_some()
            && !self.covers.contains_key(&stamp.id)
            && self.files.as_ref().is_some_and(|files| files.is_in_index(&path.into()))
        {
            return Ok(());
        }
        let real =
            if role.depends_on_content() && metadata.is_file() { read(path, LARGEST_FILE) } else { None };
        let is_own = role.secret_name().is_some()
            && !self.covers.contains_key(&stamp.id)
            && real.as_ref().is_some_and(|real| self.is_commands_own(path, real));
        match self.covers.get_mut(&stamp.id) {
            Some(cover) if cover.is_secret && real.as_ref() == Some(&cover.real) => {
                if std::mem::replace(&mut cover.mode, metadata.mode()) != cover.mode {
                    fs::set_permissions(&cover.copy, metadata.permissions())?;
                }
                cover.path = path.into();
            }
            None if is_own => {}
            known => match role.show(real.as_deref(), &metadata, &self.report) {
                None if known.is_none() => {}
                shown => {
                    let real = real.unwrap_or_default();
                    let shown = shown.unwrap_or_else(|| Shown::plain(real.clone()));
                    self.cover(path, &metadata, real, shown).context(path.display())?;
                }
            },
        }
        if let Some(cover) = self.covers.get(&stamp.id) {
            let is_writable = cover.is_secret && self.report.access(path) == Access::Write;
            let source = if role == Role::Closed { "/dev/null".into() } else { cover.copy.clone() };
            self.unmounted.push(Mount { source, target: path.into(), id: stamp.id, is_writable });
            if cover.hides_secrets() {
                self.keep_from_git(path);
            }
        }
        self.seen.insert(path.into(), stamp);
        Ok(())
    }

    /// Else `git add -A` would commit the stand-ins, and the user's next checkout put them in the real file.
    fn keep_from_git(&mut self, path: &Path) {
        self.kept_from_git.insert(path.into());
        for (file, line) in git::exclusions(path, &self.report).into_iter().flatten() {
            if let Role::Extended(lines) =
                self.roles.entry(file.clone()).or_insert(Role::Extended(String::new()))
                && !lines.contains(&line)
            {
                *lines += &line;
                self.seen.remove(&file);
                self.extended.insert(file);
            }
        }
    }

    /// A repository may be newer than the covers in it, and a file may no longer have a secret.
    fn keep_all_from_git(&mut self) {
        let hiding = self.covers.iter().filter(|(id, cover)| cover.hides_secrets() && cover.is_on(**id));
        let hiding: BTreeSet<_> = hiding.map(|(_, cover)| cover.path.clone()).collect();
        for path in &self.kept_from_git - &hiding {
            self.kept_from_git.remove(&path);
            for (file, line) in git::exclusions(&path, &self.report).into_iter().flatten() {
                if let Some(Role::Extended(lines)) = self.roles.get_mut(&file) {
                    *lines = lines.replace(&line, "");
                    self.seen.remove(&file);
                    self.extended.insert(file);
                }
            }
        }
        hiding.iter().for_each(|path| self.keep_from_git(path));
    }

    fn is_commands_own(&self, path: &Path, content: &[u8]) -> bool {
        self.files.as_ref().is_some_and(|files| {
            if self.being_made.contains(path) {
                files.add_made(tenon_types::Digest::of(content));
            }
            files.is_made(content)
        })
    }

    /// Makes a file's cover, or gives the one that it has a new content.
    fn cover(&mut self, path: &Path, metadata: &Metadata, real: Vec<u8>, shown: Shown) -> io::Result<()> {
        let id = Stamp::of(metadata).id;
        let copy = match self.covers.remove(&id) {
            Some(old) => {
                self.refuse_edit_of(&old);
                old.copy
            }
            None => {
                self.copies += 1;
                self.report.covers.join(self.copies.to_string())
            }
        };
        if let Some((stand_ins, files)) = shown.stand_ins.as_ref().zip(self.files.as_ref()) {
            files.masks().learn(&stand_ins.secrets);
            self.stand_ins.push(stand_ins.clone());
        }
        let is_secret = self.roles.get(path).and_then(Role::secret_name).is_some();
        let cover = Cover { path: path.into(), is_secret, copy, real, mode: metadata.mode(), shown };
        let written = cover.shown.write_to(&cover.copy, cover.mode, metadata.modified()?);
        self.covers.insert(id, cover);
        written
    }

    /// The file at a path, if it has a cover.
    fn covered(&mut self, path: &PathBuf) -> io::Result<Option<FileId>> {
        if !self.has_role(path) {
            return Ok(None);
        }
        self.follow_events();
        self.look(path)?;
        self.mount()?;
        Ok(Stamp::at(path).map(|stamp| stamp.id).filter(|id| self.covers.contains_key(id)))
    }

    /// Looks at the files that have been saved.
    fn follow_events(&mut self) {
        let Changes { mut saved, mut new_folders } = self.watch.changes();
        while let Some(folder) =
            new_folders.pop().filter(|_| self.watches_all && self.watch.len() < 2 * MOST_WATCHED)
        {
            if self.files.as_ref().is_some_and(|files| files.reaches(&folder)) {
                self.watch.add(&folder);
                // What is there came before the watch.
                for entry in folder.read_dir().into_iter().flatten().flatten() {
                    let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                    let list = if is_folder { &mut new_folders } else { &mut saved };
                    list.extend(Some(entry.path()).filter(|path| !self.being_made.contains(path)));
                }
            }
        }
        for path in saved {
            if self.has_role(&path) {
                self.seen.remove(&path);
                let is_known =
                    self.being_made.contains(&path) || self.covers.values().any(|it| it.path == path);
                if is_known || !git::is_being_checked_out(&path) {
                    // The next command's refresh tries again, and says why it cannot.
                    self.look(&path).or_warn("cover a secrets file that was saved");
                }
                self.being_made.remove(&path);
            }
        }
        self.mount().or_warn("mount a cover");
    }

    fn mount(&mut self) -> io::Result<()> {
        std::mem::take(&mut self.extended).iter().try_for_each(|file| self.look(file))?;
        if let Some(namespaces) = self.report.namespaces.as_ref().filter(|_| !self.unmounted.is_empty()) {
            mount::all(namespaces, &self.unmounted).context("covering the project's secrets files")?;
        }
        self.unmounted.clear();
        Ok(())
    }
}

impl Cover {
    fn hides_secrets(&self) -> bool {
        !self.shown.values.is_empty()
    }

    /// Whether this is still the file at its path.
    fn is_on(&self, id: FileId) -> bool {
        Stamp::at(&self.path).is_some_and(|stamp| stamp.id == id)
    }

    /// What a command has made of the copy.
    fn edited(&self) -> Option<Vec<u8>> {
        self.is_secret
            .then(|| read(&self.copy, LARGEST_FILE))
            .flatten()
            .filter(|copy| *copy != self.shown.bytes)
    }
}
