//! Wiping deleted sessions from the copies of the store that were made before its migrations.

use std::fs;
use std::path::Path;

use rusqlite::{Connection, OpenFlags};
use tenon_types::{Code, Fault, SessionId};

use crate::error::Error;
use crate::format::FORMAT;
use crate::open::backup_file;
use crate::{STORE_UNAVAILABLE, log};

/// The user has not asked for these copies and may not know of them.
pub(crate) fn forget(dir: &Path, sessions: &[SessionId]) -> Result<(), Error> {
    let paths = (1..FORMAT.latest()).map(|version| backup_file(dir, version));
    for path in paths.filter(|path| fs::exists(path).unwrap_or(true)) {
        wipe(&path, sessions).map_err(|_| {
            let message = format!("The sessions are deleted, but not from the backup {}", path.display());
            Fault::new(STORE_UNAVAILABLE, message).hint("Remove that file.")
        })?;
    }
    Ok(())
}

fn wipe(path: &Path, sessions: &[SessionId]) -> Result<(), Error> {
    let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    db.execute_batch("PRAGMA secure_delete = ON; BEGIN IMMEDIATE")?;
    for id in sessions {
        match log::remove(&db, id) {
            Err(Error::Refused(fault)) if fault.code == Code::SESSION_NOT_FOUND => {}
            removed => drop(removed?),
        }
    }
    Ok(db.execute_batch("COMMIT")?)
}
