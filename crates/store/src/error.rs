//! What can go wrong with the store, and what to tell the user.

use std::io;
use std::path::Path;

use rusqlite::ErrorCode;
use tenon_migrate::Refusal;
use tenon_types::{Code, Fault, SessionId};

use crate::Store;

pub const STORE_LOCKED: Code = Code::new("store_locked");
pub const STORE_UNAVAILABLE: Code = Code::new("store_unavailable");

/// What a query or a change can fail with. The store words it for the user.
#[derive(Clone, Debug)]
pub enum Error {
    Damaged(String),
    Newer {
        version: usize,
    },
    /// Another process has it open at an older version.
    InUse,
    Locked,
    Io(String),
    Stopped,
    Refused(Fault),
}

impl Error {
    pub(crate) fn no_session(id: &SessionId) -> Self {
        let fault = Fault::new(Code::SESSION_NOT_FOUND, format!("There is no session {id}"));
        Self::Refused(fault.hint("`tenon sessions list` shows the stored ones."))
    }

    pub(crate) fn into_fault(self, dir: &Path) -> Fault {
        let (code, problem, hint) = match self {
            Self::Refused(fault) => return fault,
            Self::Damaged(cause) => (
                Code::new("store_damaged"),
                format!("is damaged ({cause})"),
                "Move it and tenon.db-wal aside, then put a backup in its place or start with an empty one.",
            ),
            Self::Newer { version } => (
                Code::new("store_too_new"),
                format!("was written by a newer Tenon (format {version})"),
                "Upgrade Tenon.",
            ),
            Self::InUse => (
                Code::new("store_in_use"),
                "needs an upgrade, but an older Tenon has it open".into(),
                "Let that process end, then try again.",
            ),
            Self::Locked => (
                STORE_LOCKED,
                "stays locked by another process".into(),
                "Close or resume that process, then try again.",
            ),
            Self::Io(cause) => (
                STORE_UNAVAILABLE,
                format!("cannot be used ({cause})"),
                "Check the folder's permissions and free space, or choose another with --state-dir.",
            ),
            Self::Stopped => (STORE_UNAVAILABLE, "stopped working".into(), "Start Tenon again."),
        };
        Fault::new(code, format!("The store {} {problem}", Store::file(dir).display())).hint(hint)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Refused(fault)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Newer { version } => Self::Newer { version },
            Refusal::Foreign => Self::Damaged("it is another program's database".into()),
            Refusal::DanglingReference => Self::Damaged("a row refers to one that is missing".into()),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Locked,
            // Without a code, a value was not of the type that was written.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => {
                Self::Damaged(error.to_string())
            }
            Some(_) => Self::Io(error.to_string()),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(format!("a record cannot be read: {error}"))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error.to_string())
    }
}
