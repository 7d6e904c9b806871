//! Pages of a listing, and the cursors between them.

use serde::Serialize;
use tenon_types::{Code, Digest, Fault, text};

use crate::error::Error;

pub(crate) const PAGE_SIZE: u8 = 20;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next_cursor: Option<String>,
}

/// The recency and the number of the item after which a listing goes on.
pub(crate) type CursorKey = (i64, i64);

/// Binds cursors to one query.
pub(crate) struct Pager(String);

impl Pager {
    pub fn of(query: &str) -> Self {
        Self(text::head(Digest::of(query).as_str(), 8).into())
    }

    pub fn position(&self, cursor: Option<&str>) -> Result<Option<CursorKey>, Error> {
        let parse = |cursor: &str| {
            let (recency, number) =
                cursor.trim().strip_prefix(&self.0)?.strip_prefix('.')?.split_once('.')?;
            Some((recency.parse().ok()?, number.parse().ok()?))
        };
        let invalid = || refuse(Code::INVALID_CURSOR, "The cursor is not from this listing");
        cursor.map(|cursor| parse(cursor).ok_or_else(invalid)).transpose()
    }

    /// For a listing that is read from its start.
    pub fn page_after<T>(
        &self,
        cursor: Option<&str>,
        limit: u8,
        mut items: impl Iterator<Item = (CursorKey, T)>,
    ) -> Result<Page<T>, Error> {
        if self.position(cursor)?.is_some_and(|start| !items.any(|(position, _)| position == start)) {
            return Err(stale());
        }
        self.page(limit, items.map(Ok))
    }

    /// Takes one item more than the page holds, to learn whether another page follows.
    pub fn page<T>(
        &self,
        limit: u8,
        items: impl Iterator<Item = Result<(CursorKey, T), Error>>,
    ) -> Result<Page<T>, Error> {
        let limit = usize::from(limit);
        let mut found = items.take(limit + 1).collect::<Result<Vec<_>, _>>()?;
        let has_more = found.len() > limit;
        found.truncate(limit);
        let last = found.last().filter(|_| has_more);
        Ok(Page {
            next_cursor: last.map(|((recency, number), _)| format!("{}.{recency}.{number}", self.0)),
            items: found.into_iter().map(|(_, item)| item).collect(),
        })
    }
}

pub(crate) fn stale() -> Error {
    refuse(Code::new("cursor_stale"), "The list has changed at the cursor")
}

fn refuse(code: Code, message: &str) -> Error {
    Fault::new(code, message).hint("Start again without --cursor.").into()
}
