//! Migrations on real files.

#![expect(clippy::unwrap_used, reason = "tests")]

use std::path::Path;
use std::sync::Barrier;

use Migration::{Rust, Sql};
use rusqlite::Connection;
use tenon_migrate::{Format, Migration, Refusal};

#[derive(Debug, PartialEq)]
enum Error {
    Sql(String),
    Refused(Refusal),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sql(error.to_string())
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

const FIRST: Migration<Error> = Sql("CREATE TABLE turns (number INTEGER PRIMARY KEY, text TEXT);
     CREATE TABLE changes (turn INTEGER REFERENCES turns ON DELETE CASCADE);
     INSERT INTO turns VALUES (1, 'ab'); INSERT INTO changes VALUES (1)");

/// A second run would show.
const REVERSE: Migration<Error> = Rust(|db| {
    let reversed: String = text(db).chars().rev().collect();
    Ok(db.execute("UPDATE turns SET text = ? || '!'", [reversed]).map(drop)?)
});

fn migrate(file: &Path, migrations: &[Migration<Error>]) -> Result<Connection, Error> {
    let db = Connection::open(file)?;
    db.execute_batch("PRAGMA foreign_keys = ON; PRAGMA busy_timeout = 60000")?;
    let layout = "PRAGMA page_size = 8192";
    Format { failpoint: "test", application_id: 7, layout, migrations }.migrate(&db).map(|()| db)
}

fn text(db: &Connection) -> String {
    db.query_one("SELECT text FROM turns", [], |row| row.get(0)).unwrap()
}

fn number(db: &Connection, query: &str) -> i64 {
    db.query_one(query, [], |row| row.get(0)).unwrap()
}

fn first_version() -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    migrate(file.path(), &[FIRST]).unwrap();
    file
}

#[test]
fn each_migration_runs_once_also_when_many_come_together() {
    for file in [first_version(), tempfile::NamedTempFile::new().unwrap()] {
        let start = Barrier::new(8);
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    start.wait();
                    let db = migrate(file.path(), &[FIRST, REVERSE]).unwrap();
                    assert_eq!((text(&db).as_str(), number(&db, "PRAGMA page_size")), ("ba!", 8192));
                });
            }
        });
    }
}

#[test]
fn a_failure_or_a_refusal_leaves_the_file_as_it_was() {
    let file = first_version();
    let check = |migrations: &[Migration<Error>], expected: Error| {
        let before = std::fs::read(file.path()).unwrap();
        assert_eq!(migrate(file.path(), migrations).unwrap_err(), expected);
        assert!(std::fs::read(file.path()).unwrap() == before);
    };
    check(&[FIRST, REVERSE, Rust(|_| Err(Error::Sql("no".into())))], Error::Sql("no".into()));
    check(&[FIRST, Sql("DELETE FROM turns")], Refusal::DanglingReference.into());
    let db = migrate(file.path(), &[FIRST, REVERSE]).unwrap();
    check(&[FIRST], Refusal::Newer { version: 2 }.into());
    for header in ["PRAGMA application_id = 8", "PRAGMA application_id = 0; PRAGMA user_version = 0"] {
        db.execute_batch(header).unwrap();
        check(&[FIRST], Refusal::Foreign.into());
    }
}

#[test]
fn a_table_is_rebuilt_without_losing_the_rows_that_refer_to_it() {
    let rebuild =
        Sql("CREATE TABLE new (number INTEGER PRIMARY KEY); INSERT INTO new SELECT number FROM turns;
         DROP TABLE turns; ALTER TABLE new RENAME TO turns");
    let file = first_version();
    let db = migrate(file.path(), &[FIRST, rebuild]).unwrap();
    assert_eq!([number(&db, "SELECT count(*) FROM changes"), number(&db, "PRAGMA foreign_keys")], [1, 1]);
}
