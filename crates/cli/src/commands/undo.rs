//! `tenon undo`.

use std::path::PathBuf;

use serde::Serialize;
use tenon_session::undo::{self, Direction, Report};
use tenon_store::Store;
use tenon_types::SessionId;

use super::Consent;
use super::sessions::turn::TurnName;
use crate::exit::{Exit, Failure};
use crate::flags::StoreFlags;
use crate::out::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// The session [default: the one of this root with the latest turn to undo]
    #[arg(long, value_name = "ID", value_parser = super::sessions::parse_id)]
    session: Option<SessionId>,
    /// The project to find that session in [default: here]
    #[arg(long, value_name = "DIR", conflicts_with = "session")]
    root: Option<PathBuf>,
    /// The session's turn, counted from 1, or its id [default: the last that is not undone]
    #[arg(long, value_name = "N", requires = "session")]
    turn: Option<TurnName>,
    /// Reverse the latest undo instead
    #[arg(long)]
    redo: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    config: StoreFlags,
}

#[derive(Serialize)]
struct Outcome {
    applied: bool,
    #[serde(flatten)]
    report: Report,
}

pub async fn execute(args: Args, format: Format) -> Result<Exit, Failure> {
    let config = args.config.load()?;
    args.config.require_store(&config)?;
    let state = config.state_dir();
    let store = Store::open(config.state_dir()).await?;
    let (direction, verb, done, reverse) = match args.redo {
        false => (Direction::Undo, "Undo", "Undid", " --redo"),
        true => (Direction::Redo, "Redo", "Redid", ""),
    };
    let id = match args.session {
        Some(id) => store.resolve(&id).await?,
        None => {
            let root = match args.root {
                Some(root) => tenon_host::scope::resolved(std::path::absolute(root)?),
                None => config.place().map_err(Failure::misuse)?.root,
            };
            undo::latest_session(&store, state, root, direction).await?
        }
    };
    let log = store.own_session(&id).await?;
    let turns = TurnName::all(&store, &id).await?;
    let turn = args.turn.map(|turn| turn.among(&turns)).transpose()?;
    let plan = undo::plan(&log, state, direction, turn).await?;

    let what = TurnName::describe(&plan.turn, &turns, &id);
    if format == Format::Text {
        let lines: String = plan.lines().iter().map(|line| format!("  {line}\n")).collect();
        out::data(&format!("{verb} {what}\n{lines}"))?;
    }
    let applied = args.consent.given(format, &format!("{verb} this turn ({})", plan.summary())).await?;
    let planned = plan.collisions.len();
    let report = if applied { undo::apply(plan).await? } else { Report::clone(&plan) };
    format.print(&Outcome { applied, report }, |Outcome { report, .. }| {
        let late: String = report.collisions[planned..].iter().map(|kept| format!("  {kept}\n")).collect();
        let mut retry = String::new();
        if !report.collisions.is_empty() {
            let flags =
                format!("{} --session {id} --turn {}", if args.redo { " --redo" } else { "" }, report.turn);
            retry = format!("\nTo try the kept files again: tenon undo{flags}");
        }
        match applied {
            true => format!(
                "{late}{done} it: {}. To go back: tenon undo{reverse} --session {id}{retry}",
                report.summary()
            ),
            false => "This was a dry run, and changed nothing.".into(),
        }
    })?;
    Ok(Exit::Success)
}
