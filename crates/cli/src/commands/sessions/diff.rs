//! `tenon sessions diff`.

use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use similar::TextDiff;
use tenon_agent::Config;
use tenon_host::checkpoints::{self, ChangeKind, FileChange, Redaction, Texts};
use tenon_host::tool::try_blocking;
use tenon_store::Store;
use tenon_types::{Fault, SessionId, text};

use super::turn::TurnName;
use crate::exit::Failure;
use crate::out::Format;

/// After this, the rest of a file's diff is right but not the shortest.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    #[arg(value_parser = super::parse_id)]
    id: SessionId,
    /// The turn, counted from 1, or its id [default: the last that changed a file]
    #[arg(long, value_name = "N")]
    turn: Option<TurnName>,
}

#[derive(Serialize)]
struct Item {
    path: String,
    kind: ChangeKind,
    /// The name that it had, if it was renamed.
    from: Option<String>,
    /// Whether the last commit has it as the turn left it.
    committed: bool,
    /// Before and after, in octal, if they differ.
    modes: Option<[String; 2]>,
    /// Unified, without the lines that name the file.
    diff: Option<String>,
    /// Why there is no diff.
    hidden: Option<&'static str>,
}

pub async fn execute(args: Args, config: &Config, store: &Store, format: Format) -> Result<(), Failure> {
    let id = &store.resolve(&args.id).await?;
    let turns = TurnName::all(store, id).await?;
    let wanted = args.turn.map(|turn| turn.among(&turns)).transpose()?;
    let place = store.session(id).await?.place;
    let config = config.clone();
    let session = id.clone();
    let (turn, items) = try_blocking(move || {
        let changes = checkpoints::changes(config.state_dir(), &session, wanted.as_ref())?;
        let redaction = config.redaction(&place, &changes)?;
        let items: Result<Vec<_>, _> = changes.iter().map(|change| Item::new(change, &redaction)).collect();
        Ok((changes.first().map(|change| change.turn.clone()).or(wanted), items?))
    })
    .await?;
    let report = json!({"sessionId": id, "turnId": turn, "items": items, "nextCursor": null});
    Ok(format.print(&report, |_| match turn.as_ref().map(|turn| TurnName::describe(turn, &turns, id)) {
        None => format!("No turn of session {id} has a recorded change."),
        Some(turn) if items.is_empty() => format!("There is no recorded change in {turn}"),
        Some(turn) => format!("Changes in {turn}\n{}", items.iter().map(Item::describe).collect::<String>()),
    })?)
}

impl Item {
    fn new(change: &FileChange, redaction: &Redaction) -> Result<Self, Fault> {
        let (diff, hidden) = match change.texts(redaction)? {
            Texts::Hidden(why) => (None, Some(why)),
            Texts::Shown { before, after } => {
                let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(&before, &after);
                (Some(diff.unified_diff().to_string()), None)
            }
        };
        let show = |path| redaction.secrets.mask(&checkpoints::show(path)).into_owned();
        let path = show(&change.path);
        let from = change.from.as_deref().map(show);
        let modes = change.modes().map(|(old, new)| [old, new].map(|mode| format!("{mode:o}")));
        Ok(Self { path, kind: change.kind, from, committed: change.is_committed, modes, diff, hidden })
    }

    fn describe(&self) -> String {
        let name = |side: &str, path: &str, missing| match self.kind == missing {
            true => "/dev/null".into(),
            false => format!("{side}/{}", path.trim_start_matches('/')),
        };
        let mut words = format!(
            "\n--- {}\n+++ {}\n",
            name("a", self.from.as_ref().unwrap_or(&self.path), ChangeKind::Added),
            name("b", &self.path, ChangeKind::Deleted)
        );
        words.extend(self.from.as_ref().map(|_| "Renamed.\n"));
        words.extend(self.committed.then_some("Already committed.\n"));
        words.extend(self.modes.iter().map(|[old, new]| format!("Mode {old} became {new}.\n")));
        words.extend(self.hidden.map(|why| format!("Not shown: {why}.\n")));
        words + &text::escaped(self.diff.as_deref().unwrap_or_default())
    }
}
