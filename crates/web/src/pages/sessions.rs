//! Stored sessions, and the transcript of one.

use maud::{Markup, html};
use tenon_display::count;
use tenon_store::{ListQuery, SearchQuery, SessionInfo, SessionStatus};
use tenon_types::{SessionId, text};

use crate::Result;
use crate::app::App;
use crate::route::{Address, link};
use crate::show::frame::HtmlPage;
use crate::show::{self, Tone, badge};

const PAGE: u8 = 30;

pub async fn list(app: &App, address: &Address) -> Result<HtmlPage> {
    let query = address.query.get("q");
    let cursor = address.query.get("cursor").map(String::from);
    let (rows, next): (Vec<_>, _) = match query {
        Some(text) => {
            let search = SearchQuery { text: text.into(), limit: PAGE, cursor, ..SearchQuery::default() };
            let page = app.store.search(search).await?;
            let is_in_steps = |hit: &tenon_store::Hit| hit.revision.and(query);
            let rows = page.items.iter().map(|hit| row(&hit.session, is_in_steps(hit), Some(&hit.snippet)));
            (rows.collect(), page.next_cursor)
        }
        None => {
            let page =
                app.store.list_sessions(ListQuery { limit: PAGE, cursor, ..ListQuery::default() }).await?;
            (page.items.iter().map(|session| row(session, None, None)).collect(), page.next_cursor)
        }
    };
    let body = html! {
        .toolbar { h1 { "Sessions" } (show::search(address, "Search all sessions")) }
        @match (rows.is_empty(), query) {
            (true, Some(_)) => (show::empty("Nothing matches", "Titles, prompts, replies, calls and both ends of their results are searched.")),
            (true, None) => (show::empty("No sessions yet", "Each conversation of `tenon`, `tenon run` or a task appears here.")),
            (false, _) => ul.rows data-find=[query] { @for row in rows { (row) } },
        }
        @if let Some(cursor) = next { p.more { a.button href=(address.with(&[("cursor", &cursor)])) { "Older sessions" } } }
    };
    Ok(HtmlPage { is_of_sessions: true, ..HtmlPage::new("Sessions", body) })
}

pub async fn one(app: &App, address: &Address, id: &SessionId) -> Result<HtmlPage> {
    let session = app.store.session(&app.store.resolve(id).await?).await?;
    let steps = super::steps::page(app, address, &session.id, String::new()).await?;
    let body = html! {
        .reading {
            header.heading {
                .what {
                    p.meta { a href="sessions" { "Sessions" } span { (session.id) } }
                    .titled { h1 { (name(&session)) } (state(&session)) }
                    (facts(&session))
                }
            }
            (steps)
        }
    };
    Ok(HtmlPage { is_of_sessions: true, ..HtmlPage::new(name(&session), body) })
}

fn name(session: &SessionInfo) -> String {
    // A task's prompts are Markdown, whose next heading ends what names them.
    let start = session.preview.as_deref().and_then(|it| it.trim_start_matches("# ").split(" # ").next());
    let given = session.title.as_deref().or(start);
    given.map_or_else(|| "An empty session".into(), |words| text::line(&text::plain(words), 100))
}

fn state(session: &SessionInfo) -> Markup {
    match session.status {
        SessionStatus::Running => badge(Tone::Busy, "open"),
        SessionStatus::NeedsRecovery => badge(Tone::Bad, "needs recovery"),
        SessionStatus::Ready => html! {},
    }
}

fn facts(session: &SessionInfo) -> Markup {
    html! {
        p.meta {
            span title=(session.place.root.display()) { (session.place.root.file_name().unwrap_or_default().display()) }
            @if let Some(model) = &session.model { span { (model) } }
            span { (count(session.turns as usize, "turn")) }
            (show::time(session.updated_at))
        }
    }
}

fn row(session: &SessionInfo, query: Option<&str>, snippet: Option<&str>) -> Markup {
    html! {
        li id={ "session-" (session.id) } {
            .what {
                a.name data-row href=(link(&format!("sessions/{}", session.id), &[("q", query.unwrap_or_default())])) { (name(session)) }
                @if let Some(snippet) = snippet { p.snippet { (snippet) } }
                (facts(session))
            }
            (state(session))
        }
    }
}
