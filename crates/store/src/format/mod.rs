//! The store's tables, as the migrations that have made them.

use rusqlite::Connection;
use serde_json::Value;
use tenon_migrate::{Format, Migration};

use crate::IMPORTED;
use crate::error::Error;
use crate::rows::{self, GO_ON, key};

pub(crate) const FORMAT: Format<Error> = Format {
    failpoint: "store.migrate",
    // "Tenn"
    application_id: 0x5465_6e6e,
    layout: "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL",
    migrations: &[
        Migration::Sql(concat!(include_str!("1-sessions.sql"), include_str!("1-tasks.sql"))),
        Migration::Rust(add_recency),
    ],
};

/// Lets a search read a store of format 1, which it may not change.
pub(crate) const VIEW_OF_FIRST: &str =
    "CREATE TEMP VIEW sessions AS SELECT *, updated_at AS recency FROM main.sessions";

/// Format 1 knew only the time, so that gives the order of what it holds.
fn add_recency(db: &Connection) -> Result<(), Error> {
    db.execute_batch(include_str!("2-recency.sql"))?;
    let mut insert = db.prepare("INSERT OR IGNORE INTO prompts VALUES (?1, ?2)")?;
    for number in db.prepare("SELECT number FROM sessions")?.query_map([], |row| row.get(0))? {
        let number = number?;
        rows::despite_damage(rows::read(db, number, 0, |row| {
            let sender = [(r#"{"type":"turn_started""#, "/setup/model"), (r#"{"type":"steered""#, "/id")];
            if let Some((_, sender)) = sender.into_iter().find(|(start, _)| row.body.starts_with(start))
                && serde_json::from_str::<Value>(row.body)?.pointer(sender).is_some_and(|it| it != IMPORTED)
            {
                insert.execute([key(number, row.revision), row.at])?;
            }
            GO_ON
        }))?;
    }
    Ok(())
}
