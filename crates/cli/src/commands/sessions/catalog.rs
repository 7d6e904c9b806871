//! Listing, searching, naming and branching sessions.

use std::path::{Path, PathBuf};

use tenon_agent::Config;
use tenon_session::stored;
use tenon_store::{ListQuery, Page, SearchQuery, SessionInfo, SessionStatus, Store};
use tenon_types::{Code, Fault, SessionId, text};

use super::turn::TurnName;
use super::{Id, Paging, Selection};
use crate::exit::Failure;
use crate::out::{self, Format};

pub fn status(session: &SessionInfo) -> String {
    match (session.archived, session.status) {
        (true, SessionStatus::Ready) => "archived".into(),
        (_, status) => out::name(&status),
    }
}

fn name(session: &SessionInfo) -> String {
    text::line(session.title.as_deref().or(session.preview.as_deref()).unwrap_or_default(), 60)
}

pub fn table<'a>(sessions: impl IntoIterator<Item = &'a SessionInfo>) -> String {
    let rows = sessions.into_iter().map(|session| {
        let root = session.place.root.display().to_string();
        [session.id.to_string(), status(session), out::age(session.updated_at), root, name(session)]
    });
    out::listing(["ID", "STATUS", "USED", "ROOT", "TITLE"], rows)
}

/// Prints a page, with `nothing` for one that is empty, and the way to the next.
pub fn print_page<T: serde::Serialize>(
    page: &Page<T>,
    nothing: &str,
    describe: impl FnOnce(&[T]) -> String,
    format: Format,
) -> Result<(), Failure> {
    Ok(format.print(page, |page| match (page.items.as_slice(), &page.next_cursor) {
        ([], _) => nothing.into(),
        (items, None) => describe(items),
        (items, Some(cursor)) => format!("{}\nFor more, add --cursor {cursor}", describe(items)),
    })?)
}

pub async fn list(store: &Store, selection: Selection, format: Format) -> Result<(), Failure> {
    let Selection { root, include_archived, paging: Paging { limit, cursor } } = selection;
    let page = store.list_sessions(ListQuery { root, include_archived, limit, cursor }).await?;
    print_page(&page, "There are no sessions.", |sessions| table(sessions), format)
}

pub async fn search(
    store: &Store,
    text: String,
    Selection { root, include_archived, paging: Paging { limit, cursor } }: Selection,
    other_stores: Vec<PathBuf>,
    format: Format,
) -> Result<(), Failure> {
    let names_stores = !other_stores.is_empty();
    let query = SearchQuery { text, root, include_archived, other_stores, limit, cursor };
    let page = store.search(query).await.map_err(invalid_is_misuse)?;
    let describe = |hit: &tenon_store::Hit| {
        let SessionInfo { id, place, updated_at, archived, .. } = &hit.session;
        let archived = if *archived { "  archived" } else { "" };
        let store = if names_stores { format!("  in {}", hit.state_dir.display()) } else { String::new() };
        let age = out::age(*updated_at);
        let root = place.root.display();
        let name = name(&hit.session);
        let heading = out::one_line(&format!("{id}  {age}{archived}  {root}{store}  {name}"));
        format!("{heading}\n    {}\n", hit.snippet)
    };
    let more = if include_archived { "" } else { " For archived ones, add --include-archived." };
    let nothing = format!("No session has that text.{more}");
    print_page(&page, &nothing, |hits| hits.iter().map(describe).collect(), format)
}

fn invalid_is_misuse(fault: Fault) -> Failure {
    if fault.code == Code::INVALID_INPUT { Failure::misuse(fault) } else { fault.into() }
}

pub async fn roots(store: &Store, format: Format) -> Result<(), Failure> {
    let page = Page { items: store.roots().await?, next_cursor: None };
    let describe = |roots: &[tenon_store::Root]| {
        let rows = roots.iter().map(|it| {
            let root = it.root.display().to_string();
            [root, it.sessions.to_string(), it.archived.to_string(), out::age(it.updated_at)]
        });
        out::listing(["ROOT", "SESSIONS", "ARCHIVED", "USED"], rows)
    };
    print_page(&page, "There are no sessions.", describe, format)
}

#[derive(clap::Args)]
pub struct Rename {
    #[command(flatten)]
    session: Id,
    /// The new title
    #[arg(long, required_unless_present = "clear", allow_hyphen_values = true)]
    title: Option<String>,
    /// Take the title away
    #[arg(long, conflicts_with = "title")]
    clear: bool,
    /// Only if the session's metadata revision is this one; it starts at 0
    #[arg(long, value_name = "N")]
    expected_metadata_revision: Option<u32>,
}

impl Rename {
    pub async fn execute(self, config: &Config, store: &Store, format: Format) -> Result<(), Failure> {
        let id = store.resolve(&self.session.id).await?;
        let renamed = stored::rename(config, store, &id, self.title, self.expected_metadata_revision).await;
        Ok(format.print(&renamed.map_err(invalid_is_misuse)?, |session| match &session.title {
            Some(title) => format!("Session {id} is now “{title}”."),
            None => format!("Session {id} has no title now."),
        })?)
    }
}

pub async fn fork(
    store: &Store,
    state_dir: &Path,
    id: &SessionId,
    at: Option<TurnName>,
    format: Format,
) -> Result<(), Failure> {
    let turns = match at {
        Some(at) => Some(at.count(&TurnName::all(store, id).await?, id)?),
        None => None,
    };
    let (fork, warning) = stored::fork(store, state_dir, id, turns).await?;
    if let Some(warning) = warning {
        out::warning(&warning);
    }
    Ok(format.print(&fork, |SessionInfo { id: new, turns, .. }| {
        let turns = out::count((*turns).into(), "turn");
        format!("Session {new} has {turns} of {id}. Go on with: tenon run --session {new} \"…\"")
    })?)
}
