//! What a cover shows.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tenon_types::Secrets;
use tenon_types::secret::{FileKind, StandIns, stand_ins};

use crate::repository::index::Entry;
use crate::{Level, Report};

const HIDDEN: &[u8] =
    b"Tenon hides this private key or secrets file from commands, except with --allow-secrets.\n";
const DENIED: &[u8] = b"[hidden by permissions.deny]\n";

/// Why a file may need a cover.
#[derive(Clone, PartialEq)]
pub enum Role {
    /// It was found as a secrets file or a key, or a link to it was.
    Secret { name: PathBuf },
    /// It is denied, and cannot be opened.
    Closed,
    /// It is denied, but Git must be able to open it, and take it for unchanged.
    Tracked(Entry),
    /// It is one of Git's, and has these further lines.
    Extended(String),
}

#[derive(Default)]
pub struct Shown {
    pub bytes: Vec<u8>,
    /// The way back, if commands may edit it.
    pub stand_ins: Option<Arc<StandIns>>,
    /// What is hidden, and must not be lost.
    pub values: BTreeSet<Vec<u8>>,
    /// Where they are not those of `bytes` and of the real file.
    length: Option<u64>,
    mode: Option<u32>,
    modified: Option<SystemTime>,
}

impl Role {
    pub fn secret_name(&self) -> Option<&PathBuf> {
        match self {
            Self::Secret { name } => Some(name),
            Self::Closed | Self::Tracked(_) | Self::Extended(_) => None,
        }
    }

    pub fn depends_on_content(&self) -> bool {
        matches!(self, Self::Secret { .. } | Self::Extended(_))
    }

    /// `None` for a file that can be shown as it is. `real` is `None` if it could not be read.
    pub(super) fn show(&self, real: Option<&[u8]>, metadata: &Metadata, report: &Report) -> Option<Shown> {
        match (self, real) {
            (Self::Secret { name }, Some(real)) => Shown::of_secret(name, real),
            (Self::Secret { name }, None) => (FileKind::of(name) != Some(FileKind::PerhapsKey))
                .then(|| Shown::hidden(name.as_os_str().as_encoded_bytes())),
            (Self::Closed, _) => Some(Shown::default()),
            (Self::Tracked(entry), _) if report.level == Level::Full => Some(Shown::of_tracked(entry)),
            // Git sees the real file's size, and expects to read as much.
            (Self::Tracked(_), _) => Some(Shown::denied(metadata.len())),
            (Self::Extended(lines), real) => Some(Shown::plain([real?, b"\n", lines.as_bytes()].concat())),
        }
    }
}

impl Shown {
    pub fn plain(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }

    pub fn of_secret(name: &Path, real: &[u8]) -> Option<Self> {
        let is_key = match FileKind::of(name).unwrap_or(FileKind::PerhapsKey) {
            FileKind::PrivateKey => !real.is_empty(),
            FileKind::PerhapsKey => {
                let mut keys = Secrets::default();
                keys.add_file(name, real);
                keys.longest() > 0
            }
            FileKind::Secrets => {
                let stand_ins = Some(stand_ins(name, real)).filter(|stand_ins| !stand_ins.is_empty())?;
                let bytes = stand_ins.bytes.clone();
                let values = stand_ins.values().map(Vec::from).collect();
                return Some(Self { bytes, values, stand_ins: Some(stand_ins.into()), ..Self::default() });
            }
        };
        is_key.then(|| Self::hidden(real))
    }

    fn hidden(value: &[u8]) -> Self {
        Self { values: [value.into()].into(), ..Self::plain(HIDDEN.into()) }
    }

    /// Whether nothing of the real file is in it.
    pub fn is_hidden(&self) -> bool {
        self.bytes == HIDDEN
    }

    fn denied(length: u64) -> Self {
        Self { length: Some(length), ..Self::plain(DENIED.into()) }
    }

    /// With all that Git compares when `core.checkStat` is `minimal`.
    pub fn of_tracked(entry: &Entry) -> Self {
        let modified = Some(UNIX_EPOCH + Duration::from_secs(entry.modified.into()));
        Self { mode: Some(entry.mode & 0o777), modified, ..Self::denied(entry.size.into()) }
    }

    /// Writes it to a file in place, since that may be mounted. `mode` and `modified` are the real file's.
    pub fn write_to(&self, path: &Path, mode: u32, modified: SystemTime) -> io::Result<()> {
        let _ = fs::set_permissions(path, Permissions::from_mode(0o600));
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        file.write_all_at(&self.bytes, 0)?;
        file.set_len(self.length.unwrap_or(self.bytes.len() as u64))?;
        file.set_permissions(Permissions::from_mode(self.mode.unwrap_or(mode)))?;
        file.set_modified(self.modified.unwrap_or(modified))
    }
}
