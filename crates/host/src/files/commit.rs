//! Changing a file so that a crash loses nothing, and finding out afterwards what happened.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags, XattrFlags};
use rustix::io::Errno;
use tenon_types::log::OrWarn;
use tenon_types::{Code, Digest, Fault, FileIntent, ToolResult, TurnId, failpoint, layout, text};

use super::links::Links;
use super::place::{FileLocation, SAFELY, open_dir, open_file, read_whole, sync_dir};
use super::{FILE_CHANGED, FILE_LIMIT, Files, WRITE_FAILED};

const SHARED: &str = "it has a hard link outside the project, which must not change, and a file of its own \
                      cannot get its owner or be made in its folder";

/// Why a change was not made cleanly.
enum CommitFailure {
    /// The file is no longer what the change was made for.
    Stale,
    /// The file is as it was.
    Untouched(io::Error),
    /// The file has changed, but may not be whole on the disk.
    Unsure(io::Error),
}

impl<E: Into<io::Error>> From<E> for CommitFailure {
    fn from(error: E) -> Self {
        let error = error.into();
        match error.kind() {
            ErrorKind::AlreadyExists | ErrorKind::NotFound => Self::Stale,
            _ => Self::Untouched(error),
        }
    }
}

impl Files {
    /// Gives the file of `intent` its new `content`, or deletes it for `None`, provided that it still has
    /// the `before` hash. The path must have come from [`Files::resolve`].
    pub(crate) fn commit(&self, intent: &FileIntent, content: Option<&[u8]>) -> Result<(), Fault> {
        self.commit_with_mode(intent, content, None)
    }

    /// The same, with the `mode` that the file gets if it is new.
    pub(super) fn commit_with_mode(
        &self,
        intent: &FileIntent,
        content: Option<&[u8]>,
        mode: Option<Permissions>,
    ) -> Result<(), Fault> {
        let shown = self.show(&intent.path);
        self.try_commit(intent, content, mode).map_err(|failure| match failure {
            CommitFailure::Stale => changed_meanwhile(&shown),
            CommitFailure::Untouched(error) => self.explain(&intent.path, &error, WRITE_FAILED),
            CommitFailure::Unsure(error) => {
                self.unknown(intent, format!("{shown} may not be whole: {error}"))
            }
        })
    }

    fn try_commit(
        &self,
        intent: &FileIntent,
        content: Option<&[u8]>,
        mode: Option<Permissions>,
    ) -> Result<(), CommitFailure> {
        let top = self.folder_of(&intent.path).ok_or(ErrorKind::PermissionDenied)?;
        let Some(before) = &intent.before else {
            let Some(content) = content else { return Ok(()) };
            let place = FileLocation::make(top, &intent.path)?;
            let mut draft = DraftFile::new(&place, intent, if mode.is_some() { 0o600 } else { 0o666 })?;
            draft.mode = mode;
            let draft = draft.fill(content)?;
            failpoint::around("file.create", || draft.rename_new())?;
            return sync_dir(&place.dir).map_err(CommitFailure::Unsure);
        };
        let place = FileLocation::open(top, &intent.path)?;
        let (file, metadata) = place.file()?;
        let old = read_whole(&file, &metadata, FILE_LIMIT)?;
        if Digest::of(&old) != *before {
            return Err(CommitFailure::Stale);
        }
        check_writable(&place, &metadata)?;
        match content {
            None => {
                failpoint::around("file.delete", || fs::unlinkat(&place.dir, &place.name, AtFlags::empty()))?
            }
            Some(content) => {
                let Links { inside, has_outside } = self.links(&intent.path, &metadata);
                if !has_outside && !inside.is_empty() {
                    return self.write_in_place(&place, intent, &metadata, &old, content);
                }
                let draft = match DraftFile::like(&place, intent, &file, &metadata) {
                    Ok(draft) if inside.is_empty() => draft.fill(content)?,
                    Ok(draft) => {
                        let copy = self.move_links(draft.fill(&old)?, intent, &metadata, &inside)?;
                        return self.write_in_place(&place, intent, &copy, &old, content);
                    }
                    Err(error) if error.kind() != ErrorKind::PermissionDenied => return Err(error.into()),
                    // A new file cannot get this owner or this folder.
                    Err(_) if has_outside => return Err(io::Error::other(SHARED).into()),
                    Err(_) => return self.write_in_place(&place, intent, &metadata, &old, content),
                };
                check_unchanged(&place.file()?.1, &metadata)?;
                failpoint::around("file.replace", || {
                    fs::renameat(&place.dir, &draft.name, &place.dir, &place.name)
                })?;
            }
        }
        sync_dir(&place.dir).map_err(CommitFailure::Unsure)
    }

    /// Parts a file from its hard links outside: its own name and those `inside` go to `copy`, whose state
    /// this gives. No name's content changes, so a crash in between leaves the change as not applied.
    fn move_links(
        &self,
        copy: DraftFile,
        intent: &FileIntent,
        shared: &Metadata,
        inside: &[PathBuf],
    ) -> Result<Metadata, CommitFailure> {
        let dir = &copy.place.dir;
        let mut last_seen = shared.clone();
        let (original, _) = copy.place.file()?;
        for path in inside.iter().chain([&intent.path]) {
            let place = self.place(path)?;
            check_unchanged(&place.file()?.1, &last_seen)?;
            let link =
                DraftFile { name: DraftFile::name(intent), file: copy.file.try_clone()?, mode: None, ..copy };
            fs::linkat(dir, &copy.name, dir, &link.name, AtFlags::empty())?;
            failpoint::around("file.relink", || fs::renameat(dir, &link.name, &place.dir, &place.name))?;
            sync_dir(&place.dir)?;
            // Losing a name has changed its time.
            last_seen = original.metadata()?;
        }
        let file = copy.file.try_clone()?;
        drop(copy);
        Ok(file.metadata()?)
    }

    fn write_in_place(
        &self,
        place: &FileLocation,
        intent: &FileIntent,
        metadata: &Metadata,
        old: &[u8],
        new: &[u8],
    ) -> Result<(), CommitFailure> {
        let (file, _) = open_file(&place.dir, &place.name, OFlags::WRONLY)?;
        let put = |bytes: &[u8]| {
            file.write_all_at(bytes, 0)?;
            file.set_len(bytes.len() as u64)?;
            file.sync_all()
        };
        let outcome = (|| {
            failpoint::around("file.backup", || self.save_backup(&self.backup_path(intent), old, 0o600))
                .map_err(|error| {
                    let folder = self.scope.backup_dir.display();
                    io::Error::other(format!("its old content cannot be saved in {folder}: {error}"))
                })?;
            check_unchanged(&place.file()?.1, metadata)?;
            check_unchanged(&file.metadata()?, metadata)?;
            failpoint::around("file.overwrite", || put(new))
                .map_err(|error| if put(old).is_ok() { error.into() } else { CommitFailure::Unsure(error) })
        })();
        if !matches!(outcome, Err(CommitFailure::Unsure(_))) {
            self.remove_backup(intent);
        }
        outcome
    }

    pub(super) fn backup_path(&self, intent: &FileIntent) -> PathBuf {
        self.scope.backup_dir.join(label(intent))
    }

    pub(super) fn remove_backup(&self, intent: &FileIntent) {
        let path = self.backup_path(intent);
        if path.exists() {
            std::fs::remove_file(path).or_warn("remove the backup of a file");
        }
    }

    pub(super) fn save_backup(&self, path: &Path, old: &[u8], mode: u32) -> io::Result<()> {
        let folder = &self.scope.backup_dir;
        let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
        layout::create_private_folder(folder)?;
        let mut options = File::options();
        options.write(true).create(true).truncate(true).mode(0o600);
        let mut backup = options.open(path)?;
        backup.write_all(old)?;
        backup.set_permissions(Permissions::from_mode(mode))?;
        backup.sync_all()?;
        folder.ancestors().take(missing + 1).try_for_each(|folder| sync_dir(open_dir(fs::CWD, folder)?))
    }

    /// What the file of an interrupted change now holds. Its drafts are removed.
    pub(super) fn digest_after_crash(&self, intent: &FileIntent) -> io::Result<Option<Digest>> {
        let content = self.place(&intent.path).and_then(|place| {
            remove_drafts(&place, intent);
            place.load(FILE_LIMIT)
        });
        match content {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            content => content.map(|bytes| Some(Digest::of(bytes))),
        }
    }

    pub(super) fn settle_now(&self, intent: &FileIntent) -> ToolResult {
        let shown = self.show(&intent.path);
        let now = match self.digest_after_crash(intent) {
            Ok(now) => now,
            Err(error) => {
                let message = format!("Tenon stopped during this call, and cannot read {shown} now: {error}");
                return self.unknown(intent, message).into();
            }
        };
        if now != intent.after && now != intent.before {
            let message = format!(
                "Tenon stopped during this call, and whether it was applied is unknown: {shown} has neither \
                 the old content nor the new"
            );
            return self.unknown(intent, message).into();
        }
        self.remove_backup(intent);
        if now == intent.after {
            let text = format!("Tenon stopped during this call, but the change to {shown} was applied.");
            let output = serde_json::json!({"path": intent.path.to_string_lossy(), "applied": true});
            return ToolResult { file: self.note_change(intent), ..ToolResult::ok(text).with_output(output) };
        }
        let message = format!("Tenon stopped during this call, and the change to {shown} was not applied");
        Fault::new(Code::TOOL_INTERRUPTED, message).hint("Make the call again if it is still needed.").into()
    }

    fn unknown(&self, intent: &FileIntent, mut message: String) -> Fault {
        let backup = self.backup_path(intent);
        if std::fs::read(&backup).is_ok_and(|saved| Some(Digest::of(saved)) == intent.before) {
            message += &format!(". The user can find its old content in {}", backup.display());
        }
        Fault::new(Code::UNKNOWN_OUTCOME, message).hint("Read the file before you go on.")
    }
}

pub(super) fn changed_meanwhile(shown: &str) -> Fault {
    Fault::new(FILE_CHANGED, format!("{shown} changed while this call was under way, so nothing was written"))
        .hint("Read it again, then repeat the change.")
}

/// Renaming over a file ignores its permissions, and so does the superuser; a read-only file stays so here.
pub(super) fn check_writable(place: &FileLocation, metadata: &Metadata) -> io::Result<()> {
    if metadata.permissions().readonly() {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "the file is read-only"));
    }
    Ok(fs::accessat(&place.dir, &place.name, fs::Access::WRITE_OK, AtFlags::empty())?)
}

/// Syncing takes long enough for someone else to save the file, so it is looked at once more after that.
fn check_unchanged(now: &Metadata, then: &Metadata) -> Result<(), CommitFailure> {
    let stamp = |of: &Metadata| (of.dev(), of.ino(), of.len(), of.ctime(), of.ctime_nsec());
    if stamp(now) == stamp(then) { Ok(()) } else { Err(CommitFailure::Stale) }
}

/// Names a change's leftovers, so that they can be found from its intent alone.
fn label(intent: &FileIntent) -> String {
    let hashes = [&intent.before, &intent.after].map(|hash| hash.as_ref().map_or("-", Digest::as_str));
    let all = Digest::of([intent.path.as_os_str().as_bytes(), hashes.concat().as_bytes()].concat());
    text::head(all.as_str(), 16).to_owned()
}

fn draft_prefix(intent: &FileIntent) -> String {
    format!(".tenon-{}-", label(intent))
}

fn remove_drafts(place: &FileLocation, intent: &FileIntent) {
    let prefix = draft_prefix(intent);
    for entry in fs::Dir::read_from(&place.dir).into_iter().flatten().map_while(Result::ok) {
        if entry.file_name().to_bytes().starts_with(prefix.as_bytes()) {
            fs::unlinkat(&place.dir, entry.file_name(), AtFlags::empty()).or_warn("remove a draft");
        }
    }
}

/// New content beside its file. Its own name goes when it is dropped.
struct DraftFile<'a> {
    place: &'a FileLocation,
    name: String,
    file: File,
    /// Set after the content, because writing clears the set-id bits.
    mode: Option<Permissions>,
}

impl<'a> DraftFile<'a> {
    fn name(intent: &FileIntent) -> String {
        format!("{}{}.tmp", draft_prefix(intent), TurnId::random())
    }

    fn new(place: &'a FileLocation, intent: &FileIntent, mode: fs::RawMode) -> io::Result<Self> {
        let name = Self::name(intent);
        let how = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | SAFELY;
        let file = fs::openat(&place.dir, &name, how, Mode::from_raw_mode(mode))?.into();
        Ok(Self { place, name, file, mode: None })
    }

    /// A draft with the owner, mode and, where that is allowed, extended attributes of `old`.
    fn like(
        place: &'a FileLocation,
        intent: &FileIntent,
        old: &File,
        metadata: &Metadata,
    ) -> io::Result<Self> {
        let mut draft = Self::new(place, intent, 0o600)?;
        let own = draft.file.metadata()?;
        if (own.uid(), own.gid()) != (metadata.uid(), metadata.gid()) {
            fchown(&draft.file, Some(metadata.uid()), Some(metadata.gid()))
                .map_err(|_| ErrorKind::PermissionDenied)?;
        }
        let mut names = vec![0; 4 << 10];
        let mut value = vec![0; 64 << 10];
        let length = fs::flistxattr(old, &mut names[..]).unwrap_or(0);
        for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
            if let Ok(length) = fs::fgetxattr(old, name, &mut value[..]) {
                let _ = fs::fsetxattr(&draft.file, name, &value[..length], XattrFlags::empty());
            }
        }
        draft.mode = Some(metadata.permissions());
        Ok(draft)
    }

    fn fill(mut self, content: &[u8]) -> io::Result<Self> {
        self.file.write_all(content)?;
        if let Some(mode) = self.mode.take() {
            self.file.set_permissions(mode)?;
        }
        self.file.sync_all()?;
        Ok(self)
    }

    /// Takes the file's name, unless something has it already.
    fn rename_new(self) -> rustix::io::Result<()> {
        let FileLocation { dir, name } = self.place;
        match fs::renameat_with(dir, &self.name, dir, name, RenameFlags::NOREPLACE) {
            // NFS, for one, lacks the flag.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {
                fs::linkat(dir, &self.name, dir, name, AtFlags::empty())
            }
            renamed => renamed,
        }
    }
}

impl Drop for DraftFile<'_> {
    fn drop(&mut self) {
        let _ = fs::unlinkat(&self.place.dir, &self.name, AtFlags::empty());
    }
}
