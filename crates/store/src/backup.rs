//! The copy of the store that is made before a migration, for going back to the earlier release.

use std::fs;
use std::path::Path;

use rusqlite::{Connection, OpenFlags};
use tenon_types::{Fault, SessionId};

use crate::error::Error;
use crate::open::private_file;
use crate::{SESSION_NOT_FOUND, STORE_UNAVAILABLE, log};

fn name(version: usize) -> String {
    format!("tenon.db.v{version}.backup")
}

pub(crate) fn make(db: &Connection, dir: &Path, version: usize) -> Result<(), Error> {
    let path = dir.join(name(version));
    let file = private_file().truncate(true).open(&path)?;
    db.execute("VACUUM INTO CAST(?1 AS TEXT)", [path.as_os_str().as_encoded_bytes()])?;
    // The copy would have a rollback journal, also once it is put in the store's place.
    open(&path)?.execute_batch("PRAGMA journal_mode = WAL")?;
    Ok(file.sync_all()?)
}

/// Wipes deleted sessions, since the user has not asked for these copies and may not know of them.
pub(crate) fn forget(dir: &Path, sessions: &[SessionId]) -> Result<(), Error> {
    let paths = (1..crate::format::FORMAT.latest()).map(|version| dir.join(name(version)));
    for path in paths.filter(|path| fs::exists(path).unwrap_or(true)) {
        wipe(&path, sessions).map_err(|_| {
            let message = format!("The sessions are deleted, but not from the backup {}", path.display());
            Fault::new(STORE_UNAVAILABLE, message).hint("Remove that file.")
        })?;
    }
    Ok(())
}

fn wipe(path: &Path, sessions: &[SessionId]) -> Result<(), Error> {
    let db = open(path)?;
    db.execute_batch("PRAGMA secure_delete = ON; BEGIN IMMEDIATE")?;
    for id in sessions {
        match log::remove(&db, id) {
            Err(Error::Refused(fault)) if fault.code == SESSION_NOT_FOUND => {}
            removed => drop(removed?),
        }
    }
    Ok(db.execute_batch("COMMIT")?)
}

fn open(path: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)
}
