//! `tenon sessions`.

pub mod diff;

use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Value, json};
use tenon_engine::{ContextReport, History, unknown_outcome};
use tenon_store::{ListQuery, Page, Receipt, SessionInfo, SessionStatus, Store};
use tenon_types::{Compaction, Event, Recorder, SessionId, TurnResult, Usage, Window, text};

use super::Consent;
use crate::exit::{Exit, Failure};
use crate::flags::StoreFlags;
use crate::out::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    config: StoreFlags,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List sessions, the most recently used first
    List {
        /// Only those of this project
        #[arg(long, value_name = "DIR")]
        root: Option<PathBuf>,
        /// How many, from 1 to 100
        #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u8).range(1..=100))]
        limit: u8,
        /// Go on where an earlier page ended
        #[arg(long)]
        cursor: Option<String>,
    },
    /// Show a session's place, status, usage and receipt
    Show(Id),
    /// Show what fills a session's context window
    Context(Id),
    /// Show what a turn changed in files
    Diff(diff::Args),
    /// After a crash in a command, record its outcome as unknown, so that the session can go on
    Recover {
        #[command(flatten)]
        session: Id,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
struct Id {
    /// The session's id
    #[arg(value_parser = parse_id)]
    id: SessionId,
}

pub fn parse_id(text: &str) -> Result<SessionId, std::convert::Infallible> {
    Ok(SessionId::new(text.trim().to_lowercase()))
}

pub async fn execute(args: Args, format: Format) -> Result<Exit, Failure> {
    let config = args.config.load()?;
    let store = Store::open(config.state_dir()).await?;
    match args.verb {
        Verb::List { root, limit, cursor } => {
            // The project may be gone, and its sessions still stored.
            let root =
                root.map(|root| root.canonicalize().or_else(|_| std::path::absolute(root))).transpose()?;
            format.print(
                &store.list_sessions(ListQuery { root, limit, cursor, ..ListQuery::default() }).await?,
                describe_page,
            )?;
        }
        Verb::Show(Id { id }) => {
            let ((usage, last_turn), receipt) = store.fold(&id, tally).await?;
            format.print(
                &Details { session: store.session(&id).await?, usage, last_turn, receipt },
                describe_details,
            )?;
        }
        Verb::Context(Id { id }) => {
            format.print(&store.fold(&id, History::apply).await?.0.report(), describe_context)?
        }
        Verb::Diff(args) => diff::execute(args, &config, &store, format).await?,
        Verb::Recover { session: Id { id }, consent } => recover(&store, &id, consent, format).await?,
    }
    Ok(Exit::Success)
}

async fn recover(store: &Store, id: &SessionId, consent: Consent, format: Format) -> Result<(), Failure> {
    let log = store.own_session(id).await?;
    let (history, _) = store.fold(id, History::apply).await?;
    let mut recovered = false;
    let mut told = format!("Session {id} is sound, so there is nothing to recover.");
    if let Some(call) = history.call_in_doubt() {
        let outcome = format!(
            "the outcome of {} {} as unknown",
            call.name,
            text::line(&Value::from(call.input.clone()).to_string(), 300)
        );
        recovered = consent.given(format, &format!("Record {outcome}")).await?;
        told = format!("Would record {outcome}.");
        if recovered {
            log.record(&[unknown_outcome(call)]).await?;
            store.checkpoint().await;
            told = format!("Recorded {outcome}. Go on with: tenon run --session {id} \"…\"");
        }
    }
    let report = json!({"id": id, "recovered": recovered, "call": history.call_in_doubt(), "receipt": log.receipt().await?});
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
    match event {
        Event::ModelReplied(reply) => *total += reply.usage,
        Event::Compacted(Compaction::Summary { usage, .. }) => *total += usage,
        Event::TurnStarted { .. } => *last_turn = None,
        Event::TurnFinished(result) => *last_turn = Some(result),
        _ => {}
    }
}

fn describe_page(page: &Page<SessionInfo>) -> String {
    if page.items.is_empty() {
        return "There are no sessions.".into();
    }
    let rows = page.items.iter().map(|session| {
        let prompt = text::line(session.preview.as_deref().unwrap_or_default(), 60);
        [
            session.id.to_string(),
            out::name(&session.status),
            out::age(session.updated_at),
            session.place.root.display().to_string(),
            prompt,
        ]
    });
    let more = page.next_cursor.as_ref().map(|cursor| format!("\nFor more, add --cursor {cursor}"));
    out::table([["ID", "STATUS", "USED", "ROOT", "PROMPT"].map(String::from)].into_iter().chain(rows))
        + &more.unwrap_or_default()
}

fn describe_details(Details { session, usage, last_turn, receipt }: &Details) -> String {
    let id = &session.id;
    let last = last_turn.as_ref().map(|turn| match &turn.error {
        Some(fault) => format!("{}: {}", out::name(&turn.status), fault.message),
        None => format!("{}: {}", out::name(&turn.status), text::line(&turn.text, 200)),
    });
    let next = match session.status {
        SessionStatus::Ready => format!("tenon run --session {id} \"…\""),
        SessionStatus::Running => "wait for the process that has it".into(),
        SessionStatus::NeedsRecovery => format!("tenon sessions recover {id}"),
    };
    let rows = [
        ("Session", id.to_string()),
        ("Status", out::name(&session.status)),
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
    out::table(rows.map(|(label, value)| [label.into(), value]))
}

fn describe_context(report: &ContextReport) -> String {
    let window = match report.window {
        Window::Tokens(tokens) => out::count(tokens, "token"),
        Window::Bytes(bytes) => out::count(bytes, "byte"),
    };
    let share = |bytes: usize| format!("{:5.1}%", 100.0 * bytes as f64 / report.window_bytes.max(1) as f64);
    let rows = report.parts.iter().map(|part| {
        let kept = if part.required { "always" } else { "until compacted" };
        [part.name.clone(), format!("{:>9}", out::number(part.bytes as u64)), share(part.bytes), kept.into()]
    });
    let table =
        out::table([["PART", "    BYTES", "WINDOW", "KEPT"].map(String::from)].into_iter().chain(rows));
    let tokens = out::count(report.estimated_tokens as u64, "token");
    format!("{table}\nAbout {tokens}: {} of a window of {window}.", share(report.used_bytes).trim())
}
