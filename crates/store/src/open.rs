//! Opening the database: its files, its locks and its version.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};
use tenon_migrate::Format;
use tenon_types::{Code, Fault, failpoint, layout};

use crate::Store;
use crate::error::Error;
use crate::format::{FORMAT, VIEW_OF_FIRST};

/// A database up to this size is rewritten to shrink it. A larger one would lock out other writers too long.
const REWRITE_BYTES: i64 = 64 << 20;
const LOCK_TIMEOUT: Duration = Duration::from_secs(15);

/// The connection that writes.
pub(crate) struct Database {
    pub connection: Connection,
    /// Held shared by every process that has the store open, and exclusively for a migration.
    _in_use: File,
}

pub(crate) fn writer(dir: &Path, format: &Format<Error>) -> Result<Database, Error> {
    layout::create_private_folder(dir)?;
    // One process opens at a time, so that many can start on a new home together.
    let _gate = pass_gate(dir, LOCK_TIMEOUT)?;
    // SQLite would take an emptied file for a new one, and delete its log.
    if fs::metadata(Store::file(dir))
        .is_ok_and(|file| file.len() == 1 || (file.len() == 0 && log_length(dir) > 0))
    {
        return Err(Error::Damaged("its content is gone".into()));
    }
    create_private(dir)?;
    let in_use = private_file().open(dir.join(layout::DATABASE_LOCK))?;
    check_header(dir)?;
    let connection = connect(dir, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    let version = format.version(&connection)?;
    connection
        .execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON")?;
    if version < format.latest() {
        in_use.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse,
            TryLockError::Error(error) => error.into(),
        })?;
        if version > 0 {
            back_up(&connection, &backup_file(dir, version))?;
        }
        format.migrate(&connection)?;
        connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?;
    }
    in_use.lock_shared()?;
    // The log stays in place and is short, so that commits overwrite it. Syncing a file that grows
    // costs twice as much.
    connection.execute_batch(
        "PRAGMA wal_autocheckpoint = 100; PRAGMA journal_size_limit = 1048576; PRAGMA cache_size = 64",
    )?;
    connection.prepare_cached(crate::rows::INSERT_EVENT)?;
    Ok(Database { connection, _in_use: in_use })
}

/// `flock` has no time limit, so a thread waits for it. If that is too late, it lets go again.
fn pass_gate(dir: &Path, patience: Duration) -> Result<File, Error> {
    let gate = File::open(dir)?;
    if gate.try_lock().is_ok() {
        return Ok(gate);
    }
    let (passed, outcome) = std::sync::mpsc::channel();
    std::thread::Builder::new().spawn(move || drop(passed.send(gate.lock().map(|()| gate))))?;
    Ok(outcome.recv_timeout(patience).map_err(|_| Error::Locked)??)
}

pub(crate) fn reader(dir: &Path) -> Result<Connection, Error> {
    connect(dir, OpenFlags::SQLITE_OPEN_READ_ONLY)
}

/// Reads another home's sessions for a search, and neither creates nor migrates anything there.
pub(crate) fn visitor(dir: &Path) -> Result<Connection, Error> {
    let refuse = |problem: &str, hint: &str| {
        Err(Fault::new(Code::STORE_NOT_FOUND, format!("{} {problem}", dir.display())).hint(hint).into())
    };
    if !Store::file(dir).is_file() {
        return refuse("has no store", "Name a folder that holds a tenon.db.");
    }
    // Without a log no process has it open, and SQLite would create one.
    let connection = if dir.join(layout::DATABASE_LOG).exists() { reader(dir)? } else { without_log(dir)? };
    match FORMAT.version(&connection)? {
        0 => refuse("has an empty store", "Name a folder where Tenon has kept sessions."),
        1 => Ok(connection.execute_batch(VIEW_OF_FIRST).map(|()| connection)?),
        _ => Ok(connection),
    }
}

/// Moves the write-ahead log into the database and blanks it, unless another process is busy with it.
/// Old commits that stayed in it would be replayed over a backup that is put in the database's place.
pub(crate) fn checkpoint(dir: &Path) -> Result<(), Error> {
    let mut connection = connect(dir, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.busy_timeout(Duration::ZERO)?;
    let length = log_length(dir);
    connection
        .execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA wal_checkpoint(TRUNCATE)")?;
    failpoint::pass("store.log:emptied");
    // It gets its length back, for the next run's commits to overwrite. SQLite takes a log without a
    // header as empty, and locks only the other two files.
    let _no_writer = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if log_length(dir) == 0 {
        let mut log = OpenOptions::new().write(true).open(dir.join(layout::DATABASE_LOG))?;
        log.write_all(&vec![0; length.min(1 << 20) as usize])?;
        log.sync_data()?;
    }
    Ok(())
}

/// Gives free pages back to the file system, and empties the write-ahead log.
pub(crate) fn shrink(dir: &Path) -> Result<(), Error> {
    let connection = connect(dir, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY",
    )?;
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
    if (pragma("page_count")? - pragma("freelist_count")?) * pragma("page_size")? <= REWRITE_BYTES {
        connection.execute_batch("VACUUM")?;
    }
    // In short transactions, between which other processes can commit. It gives a row for each page.
    let mut release = connection.prepare("PRAGMA incremental_vacuum(1000)")?;
    while release.query_map([], |_| Ok(()))?.try_fold(false, |_, page| page.map(|()| true))? {}
    // Writers wait while this waits for readers.
    connection.busy_timeout(Duration::from_secs(3))?;
    Ok(connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
}

fn log_length(dir: &Path) -> u64 {
    fs::metadata(dir.join(layout::DATABASE_LOG)).map_or(0, |log| log.len())
}

fn connect(dir: &Path, mode: OpenFlags) -> Result<Connection, Error> {
    let connection = Connection::open_with_flags(Store::file(dir), mode | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(LOCK_TIMEOUT)?;
    // This also leaves a database that is refused as it was.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    Ok(connection)
}

/// Reads the database's own file alone, and takes no lock.
fn without_log(dir: &Path) -> rusqlite::Result<Connection> {
    let file = Store::file(dir);
    let escaped: String =
        file.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    Connection::open_with_flags(format!("file:{escaped}?immutable=1"), flags)
}

/// Looks at the file itself, since the write-ahead log may hold a sound copy of a first page that is not.
fn check_header(dir: &Path) -> Result<(), Error> {
    match without_log(dir)?.execute_batch("PRAGMA user_version") {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::NotADatabase) => Err(error.into()),
        // It takes no lock, so any other error may come from another process's checkpoint.
        _ => Ok(()),
    }
}

/// The copy that is made before a migration, for going back to the earlier release.
pub(crate) fn backup_file(dir: &Path, version: usize) -> PathBuf {
    dir.join(format!("{}.v{version}.backup", layout::DATABASE))
}

fn back_up(connection: &Connection, backup: &Path) -> Result<(), Error> {
    let file = private_file().truncate(true).open(backup)?;
    connection.execute("VACUUM INTO CAST(?1 AS TEXT)", [backup.as_os_str().as_encoded_bytes()])?;
    // The copy would have a rollback journal, also once it is put in the store's place.
    Connection::open(backup)?.execute_batch("PRAGMA journal_mode = WAL")?;
    Ok(file.sync_all()?)
}

/// Creates the database's file, from which SQLite's own take their mode. An existing one is not opened,
/// since closing it would drop this process's locks on it.
fn create_private(dir: &Path) -> io::Result<()> {
    match private_file().create_new(true).open(Store::file(dir)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(()),
        other => other?,
    };
    // A folder that the user made for Tenon is closed to others; one with another use is left alone.
    let is_ours = |name: &str| {
        [layout::DATABASE, layout::CONFIGURATION, layout::LOGS, "AGENTS.md", "skills"].contains(&name)
    };
    if fs::read_dir(dir)?.flatten().all(|entry| entry.file_name().to_str().is_some_and(is_ours)) {
        // This fails for a mounted folder of another owner, where the files' own mode protects them.
        let _ = fs::set_permissions(dir, Permissions::from_mode(0o700));
    }
    Ok(())
}

pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(0o600);
    options
}

#[cfg(test)]
mod tests {
    use tenon_migrate::Migration;

    use super::*;

    const FIRST: Migration<Error> = Migration::Sql(include_str!("format/1-sessions.sql"));
    const OLDER: &Format<Error> = &Format { migrations: &[FIRST], ..FORMAT };
    const NEXT: &Format<Error> = &Format {
        migrations: &[FIRST, Migration::Sql("ALTER TABLE sessions ADD COLUMN more TEXT")],
        ..FORMAT
    };

    fn stored_version(file: &Path) -> usize {
        NEXT.version(&Connection::open(file).unwrap()).unwrap()
    }

    #[test]
    fn a_migration_waits_for_older_processes_and_makes_a_backup() {
        let dir = tempfile::tempdir().unwrap();
        let older = writer(dir.path(), OLDER).unwrap();
        assert!(matches!(writer(dir.path(), NEXT), Err(Error::InUse)));
        drop(older);
        drop(writer(dir.path(), NEXT).unwrap());
        assert_eq!(stored_version(&dir.path().join("tenon.db.v1.backup")), 1);
        assert_eq!(stored_version(&Store::file(dir.path())), 2);
    }

    #[test]
    fn a_process_that_stalls_while_opening_holds_up_no_other_for_good() {
        let dir = tempfile::tempdir().unwrap();
        let stalled = pass_gate(dir.path(), Duration::ZERO).unwrap();
        assert!(matches!(pass_gate(dir.path(), Duration::ZERO), Err(Error::Locked)));
        drop(stalled);
        pass_gate(dir.path(), LOCK_TIMEOUT).unwrap();
    }

    #[test]
    fn a_migration_that_fails_changes_nothing() {
        let dir = tempfile::tempdir().unwrap();
        drop(writer(dir.path(), OLDER).unwrap());
        let migrations = &[FIRST, Migration::Sql("DROP TABLE events"), Migration::Sql("nonsense")];
        assert!(writer(dir.path(), &Format { migrations, ..FORMAT }).is_err());
        writer(dir.path(), OLDER).unwrap().connection.execute_batch("SELECT * FROM events").unwrap();
    }

    #[test]
    fn a_newer_damaged_or_foreign_database_is_refused_and_left_as_it_was() {
        type Spoil = fn(&Path);
        let spoilers: [(Spoil, &str); 5] = [
            (
                |dir| {
                    drop(writer(dir, OLDER).unwrap());
                    fs::write(Store::file(dir), []).unwrap();
                },
                "store_damaged",
            ),
            (
                |dir| {
                    drop(writer(dir, OLDER).unwrap());
                    fs::write(Store::file(dir), [7; 90_000]).unwrap();
                },
                "store_damaged",
            ),
            (|dir| drop(writer(dir, NEXT).unwrap()), "store_too_new"),
            (|dir| fs::write(Store::file(dir), [7; 9000]).unwrap(), "store_damaged"),
            (
                |dir| Connection::open(Store::file(dir)).unwrap().execute_batch("CREATE TABLE t(x)").unwrap(),
                "store_damaged",
            ),
        ];
        for (spoil, code) in spoilers {
            let dir = tempfile::tempdir().unwrap();
            spoil(dir.path());
            let before = fs::read(Store::file(dir.path())).unwrap();
            let fault = writer(dir.path(), OLDER).err().unwrap().into_fault(dir.path());
            assert_eq!(fault.code.as_str(), code);
            assert_eq!(fs::read(Store::file(dir.path())).unwrap(), before);
        }
    }
}
