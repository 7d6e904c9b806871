//! `tenon sessions`.

mod catalog;
mod conversation;
mod diff;
mod inspect;
mod shelve;
mod transfer;
pub mod turn;

use std::path::PathBuf;

use clap::ArgAction;
use tenon_session::shelve::ShelveAction;
use tenon_session::stored;
use tenon_store::Store;
use tenon_types::SessionId;

use super::Consent;
use crate::exit::{Exit, Failure};
use crate::flags::StoreFlags;
use crate::out::Format;

const PAGE_SIZE: u8 = 20;

#[derive(clap::Args)]
#[command(after_help = "An ID may be shortened to a start that only one session has.")]
#[command(mut_arg("state-dir", |flag| flag.action(ArgAction::Append)))]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    config: StoreFlags,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List sessions, the most recently used first
    List(Selection),
    /// Find the sessions that hold a text; each further --state-dir is searched too
    Search {
        /// Any part of a text, in any letter case; put `--` before one that starts with a dash
        #[arg(required = true)]
        query: Vec<String>,
        #[command(flatten)]
        selection: Selection,
    },
    /// List the projects that have sessions
    Roots,
    /// Show a session's place, status, usage and receipt
    Show(Id),
    /// List a session's turns
    History {
        #[command(flatten)]
        session: Id,
        #[command(flatten)]
        paging: Paging,
    },
    /// Print a session's conversation
    Replay {
        #[command(flatten)]
        session: Id,
        /// With the whole of each call and its result
        #[arg(long)]
        full: bool,
    },
    /// Print one line for each event, with durations
    Timeline {
        #[command(flatten)]
        session: Id,
        /// How many on a page, from 1 to 100 [default: all, or 20 with --cursor]
        #[arg(long, value_parser = clap::value_parser!(u8).range(1..=100))]
        limit: Option<u8>,
        /// Go on where an earlier page ended
        #[arg(long)]
        cursor: Option<String>,
    },
    /// Follow the new events of one session, or of all
    Watch {
        /// The session's id [default: all]
        #[arg(value_parser = parse_id)]
        id: Option<SessionId>,
    },
    /// Show what fills a session's context window
    Context(Id),
    /// Show what a turn changed in files
    Diff(diff::Args),
    /// Check a session's hash chain
    Verify(Id),
    /// Give a session a title, or take it away
    Rename(catalog::Rename),
    /// Branch a conversation into a new session
    Fork {
        #[command(flatten)]
        session: Id,
        /// The last turn to keep, by its number or id [default: the last that finished]
        #[arg(long, value_name = "TURN")]
        at: Option<turn::TurnName>,
    },
    /// After a crash in a command, record its outcome as unknown, so that the session can go on
    Recover {
        #[command(flatten)]
        session: Id,
        #[command(flatten)]
        consent: Consent,
    },
    /// Write a conversation as Markdown or JSON Lines
    Export(transfer::Export),
    /// Store transcripts in JSON Lines as sessions
    Import(transfer::Import),
    /// Compress sessions, and leave them out of lists
    Archive(shelve::Named),
    /// Bring archived sessions back
    Restore(shelve::Named),
    /// Delete sessions for good, with their checkpoints
    Delete(shelve::Named),
    /// Archive or delete the sessions that have not been used for a time
    Cleanup(shelve::Cleanup),
}

#[derive(clap::Args)]
struct Id {
    /// The session's id
    #[arg(value_parser = parse_id)]
    id: SessionId,
}

#[derive(clap::Args)]
struct Paging {
    /// How many, from 1 to 100
    #[arg(long, default_value_t = PAGE_SIZE, value_parser = clap::value_parser!(u8).range(1..=100))]
    limit: u8,
    /// Go on where an earlier page ended
    #[arg(long)]
    cursor: Option<String>,
}

#[derive(clap::Args)]
struct Selection {
    /// Only the sessions of this project
    #[arg(long, value_name = "DIR", value_parser = parse_root)]
    root: Option<PathBuf>,
    /// Archived sessions too
    #[arg(long)]
    include_archived: bool,
    #[command(flatten)]
    paging: Paging,
}

pub fn parse_id(text: &str) -> Result<SessionId, std::convert::Infallible> {
    Ok(SessionId::new(text.trim().to_lowercase()))
}

/// The project may be gone, and its sessions still stored.
fn parse_root(text: &str) -> std::io::Result<PathBuf> {
    std::fs::canonicalize(text).or_else(|_| Ok(std::path::absolute(text)?.components().collect()))
}

pub async fn execute(Args { verb, config: flags }: Args, format: Format) -> Result<Exit, Failure> {
    if !flags.repeated.is_empty() && !matches!(verb, Verb::Search { .. }) {
        return Err(Failure::usage("Only `search` takes several --state-dir", "Give one."));
    }
    let config = flags.load()?;
    if !matches!(verb, Verb::Import(_)) {
        flags.require_store(&config)?;
    }
    let state_dir = config.state_dir();
    let store = &Store::open(config.state_dir()).await?;
    let find = async |session: Id| store.resolve(&session.id).await;
    match verb {
        Verb::List(selection) => catalog::list(store, selection, format).await?,
        Verb::Search { query, selection } => {
            let others = flags.repeated.iter().map(|flag| parse_root(&flag.text)).collect::<Result<_, _>>();
            let others = others.map_err(clap::Error::from)?;
            catalog::search(store, query.join(" "), selection, others, format).await?
        }
        Verb::Roots => catalog::roots(store, format).await?,
        Verb::Rename(rename) => rename.execute(&config, store, format).await?,
        Verb::Fork { session, at } => {
            catalog::fork(store, state_dir, &find(session).await?, at, format).await?
        }
        Verb::Show(session) => inspect::show(store, &find(session).await?, format).await?,
        Verb::History { session, paging } => {
            inspect::history(store, &find(session).await?, paging, format).await?
        }
        Verb::Timeline { session, limit, cursor } => {
            inspect::timeline(store, &find(session).await?, limit, cursor, format).await?
        }
        Verb::Watch { id } => return inspect::watch(store, id, format).await,
        Verb::Context(session) => {
            format.print(&stored::context(store, &find(session).await?).await?, inspect::describe_context)?
        }
        Verb::Diff(args) => diff::execute(args, &config, store, format).await?,
        Verb::Verify(session) => inspect::verify(store, &find(session).await?, format).await?,
        Verb::Recover { session, consent } => {
            inspect::recover(store, &find(session).await?, consent, format).await?
        }
        Verb::Replay { session, full } => {
            conversation::replay(store, &find(session).await?, full, format).await?
        }
        Verb::Export(export) => export.execute(store, format).await?,
        Verb::Import(import) => import.execute(store, flags, format).await?,
        Verb::Archive(named) => named.execute(ShelveAction::Archive, store, state_dir, format).await?,
        Verb::Restore(named) => named.execute(ShelveAction::Restore, store, state_dir, format).await?,
        Verb::Delete(named) => named.execute(ShelveAction::Delete, store, state_dir, format).await?,
        Verb::Cleanup(cleanup) => cleanup.execute(store, state_dir, format).await?,
    }
    Ok(Exit::Success)
}
