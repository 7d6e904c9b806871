//! Looking into one session's log, and settling a call in doubt.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use tenon_engine::ContextReport;
use tenon_session::OwnedSession;
use tenon_store::{Moment, NewEvent, Page, Receipt, SessionInfo, SessionStatus, Store, Turn};
use tenon_types::{Event, SessionId, TurnResult, Usage, Window, text};

use super::{PAGE_SIZE, Paging, catalog};
use crate::commands::Consent;
use crate::exit::{Exit, Failure};
use crate::out::{self, Format, Style};
use crate::signals::Signals;

pub async fn show(store: &Store, id: &SessionId, format: Format) -> Result<(), Failure> {
    let ((usage, last_turn), receipt) = store.fold(id, tally).await?;
    Ok(format
        .print(&Details { session: store.session(id).await?, usage, last_turn, receipt }, describe_details)?)
}

pub async fn history(store: &Store, id: &SessionId, paging: Paging, format: Format) -> Result<(), Failure> {
    let row = |turn: &Turn| {
        let status = turn.result.as_ref().map_or("not finished".into(), |result| out::name(&result.status));
        let number = turn.number.to_string();
        let took = duration(turn.duration_ms);
        [number, turn.id.to_string(), status, out::age(turn.started_at), took, text::line(&turn.prompt, 60)]
    };
    let head = ["TURN", "ID", "STATUS", "STARTED", "TOOK", "PROMPT"];
    let describe = |turns: &[Turn]| out::listing(head, turns.iter().map(row));
    let page = store.history(id, paging.limit, paging.cursor).await?;
    catalog::print_page(&page, "The session has no turns.", describe, format)
}

/// With neither a limit nor a cursor, it is the whole.
pub async fn timeline(
    store: &Store,
    id: &SessionId,
    limit: Option<u8>,
    cursor: Option<String>,
    format: Format,
) -> Result<(), Failure> {
    let (page, start) = match (limit, &cursor) {
        (None, None) => (Page { items: store.timeline(id).await?, next_cursor: None }, None),
        _ => store.timeline_page(id, limit.unwrap_or(PAGE_SIZE), cursor).await?,
    };
    let describe = |moments: &[Moment]| {
        moments.iter().map(|moment| describe_moment(moment, start.unwrap_or(moments[0].at))).collect()
    };
    catalog::print_page(&page, "The session has no events.", describe, format)
}

/// With its time as a distance from `start`.
fn describe_moment(Moment { revision, at, duration_ms, kind, summary }: &Moment, start: Timestamp) -> String {
    let since = duration(at.duration_since(start).as_millis().try_into().ok());
    let took = duration(*duration_ms);
    format!("{revision:>4}  {:>12}  {kind:<15}  {took:>10}  {summary}\n", format!("+{since}"))
}

fn duration(milliseconds: Option<u64>) -> String {
    match milliseconds {
        None => String::new(),
        Some(time @ ..1000) => format!("{time} ms"),
        Some(time @ ..120_000) => format!("{:.1} s", time as f64 / 1000.0),
        Some(time @ ..7_200_000) => format!("{:.1} min", time as f64 / 60_000.0),
        Some(time) => format!("{:.1} h", time as f64 / 3_600_000.0),
    }
}

/// Ends with a signal, or at the first event after its reader has left.
pub async fn watch(store: &Store, id: Option<SessionId>, format: Format) -> Result<Exit, Failure> {
    let id = match id {
        Some(id) => Some(store.resolve(&id).await?),
        None => None,
    };
    let what = id.as_ref().map_or("every session".into(), |id| format!("session {id}"));
    let signals = Signals::watch()?;
    let start = Timestamp::now();
    let mut watcher = store.watch(id).await?;
    out::note(&[(Style::Dim, &format!("Watching {what}. Ctrl-C ends it."))]);
    while let Some(events) = signals.cancel.run_until_cancelled(watcher.next()).await {
        for NewEvent { session, moment, event } in events? {
            let mut record = json!(moment);
            record["sessionId"] = json!(session);
            record["event"] = json!(event);
            let line = match format {
                Format::Json => out::json_line(&record)?,
                Format::Text => format!("{session}  {}", describe_moment(&moment, start)),
            };
            if !out::data_if_read(&line)? {
                return Ok(Exit::Success);
            }
        }
    }
    Ok(signals.exit())
}

pub async fn verify(store: &Store, id: &SessionId, format: Format) -> Result<(), Failure> {
    let ((), receipt) = store.fold(id, |(), _| {}).await?;
    let events = out::count(receipt.revision.into(), "event");
    let told = format!("Session {id} is as it was recorded: {events}, digest {}", receipt.digest);
    Ok(format.print(&json!({"id": id, "verified": true, "receipt": receipt}), |_| told)?)
}

pub async fn recover(store: &Store, id: &SessionId, consent: Consent, format: Format) -> Result<(), Failure> {
    let (mut session, ()) = OwnedSession::take(store, id, |(), _| {}).await?;
    let call = session.call_in_doubt().cloned();
    let mut recovered = false;
    let mut told = format!("Session {id} is sound, so there is nothing to recover.");
    if let Some(call) = &call {
        let outcome = format!(
            "the outcome of {} {} as unknown",
            call.name,
            text::line(&Value::from(call.input.clone()).to_string(), 300)
        );
        recovered = consent.given(format, &format!("Record {outcome}")).await?;
        told = format!("Would record {outcome}.");
        if recovered {
            session.settle().await?;
            store.checkpoint().await;
            told = format!("Recorded {outcome}. Go on with: tenon run --session {id} \"…\"");
        }
    }
    let report =
        json!({"id": id, "recovered": recovered, "call": call, "receipt": session.log.receipt().await?});
    Ok(format.print(&report, |_| told)?)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Details {
    #[serde(flatten)]
    session: SessionInfo,
    usage: Usage,
    /// `None` while it has not finished.
    last_turn: Option<TurnResult>,
    receipt: Receipt,
}

fn tally((total, last_turn): &mut (Usage, Option<TurnResult>), event: Event) {
    *total += event.usage().unwrap_or_default();
    match event {
        Event::TurnStarted { .. } => *last_turn = None,
        Event::TurnFinished(result) => *last_turn = Some(result),
        _ => {}
    }
}

fn describe_details(Details { session, usage, last_turn, receipt }: &Details) -> String {
    let id = &session.id;
    let last = last_turn.as_ref().map(|turn| match &turn.error {
        Some(fault) => format!("{}: {}", out::name(&turn.status), fault.message),
        None => format!("{}: {}", out::name(&turn.status), text::line(&turn.text, 200)),
    });
    let next = match session.status {
        _ if session.archived => format!("tenon sessions restore {id}"),
        SessionStatus::Ready => format!("tenon run --session {id} \"…\""),
        SessionStatus::Running => "wait for the process that has it".into(),
        SessionStatus::NeedsRecovery => format!("tenon sessions recover {id}"),
    };
    let rows = [
        ("Session", id.to_string()),
        ("Title", session.title.clone().unwrap_or_default()),
        ("Status", catalog::status(session)),
        ("Forked from", session.forked_from.as_ref().map(SessionId::to_string).unwrap_or_default()),
        ("Root", session.place.root.display().to_string()),
        ("Cwd", session.place.cwd.display().to_string()),
        ("Prompt", session.preview.clone().unwrap_or_default()),
        ("Model", session.model.clone().unwrap_or_default()),
        ("Turns", format!("{}, the last {}", session.turns, out::age(session.updated_at))),
        ("Last turn", last.unwrap_or_else(|| "not finished".into())),
        ("Usage", out::usage(usage)),
        ("Receipt", format!("revision {}, digest {}", receipt.revision, receipt.digest)),
        ("Next", next),
    ];
    out::table(
        rows.into_iter().filter(|(_, value)| !value.is_empty()).map(|(label, value)| [label.into(), value]),
    )
}

pub fn describe_context(report: &ContextReport) -> String {
    let window = match report.window {
        Window::Tokens(tokens) => out::count(tokens, "token"),
        Window::Bytes(bytes) => out::count(bytes, "byte"),
    };
    let share = |bytes: usize| format!("{:5.1}%", 100.0 * bytes as f64 / report.window_bytes.max(1) as f64);
    let rows = report.parts.iter().map(|part| {
        let kept = if part.required { "always" } else { "until compacted" };
        [part.name.clone(), format!("{:>9}", out::number(part.bytes as u64)), share(part.bytes), kept.into()]
    });
    let table = out::listing(["PART", "    BYTES", "WINDOW", "KEPT"], rows);
    let tokens = out::count(report.estimated_tokens as u64, "token");
    format!("{table}\nAbout {tokens}: {} of a window of {window}.", share(report.used_bytes).trim())
}
