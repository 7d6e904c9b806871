//! The store's tables, as the migrations that have made them.

use tenon_migrate::{Format, Migration};

use crate::error::Error;

pub(crate) const FORMAT: Format<Error> = Format {
    failpoint: "store.migrate",
    // "Tenn"
    application_id: 0x5465_6e6e,
    layout: "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL",
    migrations: &[Migration::Sql(concat!(include_str!("1-sessions.sql"), include_str!("1-tasks.sql")))],
};
