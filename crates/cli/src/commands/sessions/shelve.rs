//! Archiving, restoring and deleting sessions.

use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use tenon_session::shelve::{ShelveAction, ShelvePlan, Skipped};
use tenon_store::{SessionInfo, Store};
use tenon_types::{Fault, SessionId};

use super::{catalog, parse_id, parse_root};
use crate::commands::Consent;
use crate::exit::Failure;
use crate::out::{self, Format};

/// In text, a plan or a report lists this many sessions.
const LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Named {
    /// The sessions' ids
    #[arg(required = true, value_name = "ID", value_parser = parse_id)]
    ids: Vec<SessionId>,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub struct Cleanup {
    /// How long a session has not been used, such as 30d; in s, min, h, d or w
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    older_than: SignedDuration,
    /// Compress them, and leave them out of lists
    #[arg(long, required_unless_present = "delete", conflicts_with = "delete")]
    archive: bool,
    /// Delete them for good, archived ones too
    #[arg(long)]
    delete: bool,
    /// Only the sessions of this project
    #[arg(long, value_name = "DIR", value_parser = parse_root)]
    root: Option<PathBuf>,
    #[command(flatten)]
    consent: Consent,
}

/// There is no `m`: whoever meant months would lose every session.
fn parse_age(text: &str) -> Result<SignedDuration, &'static str> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let seconds = match unit.trim() {
        "s" | "second" | "seconds" => Some(1),
        "min" | "minute" | "minutes" => Some(60),
        "h" | "hour" | "hours" => Some(3600),
        "d" | "day" | "days" => Some(86_400),
        "w" | "week" | "weeks" => Some(7 * 86_400),
        _ => None,
    };
    let age = number.parse::<u32>().ok().zip(seconds).map(|(number, seconds)| i64::from(number) * seconds);
    age.map(SignedDuration::from_secs).ok_or("give a whole number with s, min, h, d or w, such as 30d")
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ShelveReport {
    #[serde(flatten)]
    plan: ShelvePlan,
    dry_run: bool,
    next_cursor: (),
}

impl Named {
    /// Nothing is changed unless every session can be.
    pub async fn execute(
        self,
        action: ShelveAction,
        store: &Store,
        state_dir: &Path,
        format: Format,
    ) -> Result<(), Failure> {
        let mut sessions: Vec<SessionInfo> = Vec::new();
        for id in &self.ids {
            let id = store.resolve(id).await?;
            if sessions.iter().all(|session| session.id != id) {
                sessions.push(store.session(&id).await?);
            }
        }
        let mut report = ShelveReport::new(action, sessions, store, self.consent).await?;
        if report.plan.skipped.is_empty() {
            report.carry_out(store, state_dir, self.consent, format).await?;
        } else {
            report.plan.items.clear();
        }
        let Some(Skipped { error, .. }) = report.plan.skipped.pop() else {
            return Ok(format.print(&report, ShelveReport::describe)?);
        };
        if !report.plan.items.is_empty() || !report.plan.skipped.is_empty() {
            out::notes(&report.describe());
        }
        Err(error.into())
    }
}

impl Cleanup {
    pub async fn execute(self, store: &Store, state_dir: &Path, format: Format) -> Result<(), Failure> {
        let action = if self.delete { ShelveAction::Delete } else { ShelveAction::Archive };
        let time = Timestamp::now().checked_sub(self.older_than).unwrap_or(Timestamp::UNIX_EPOCH);
        let mut report =
            ShelveReport::new(action, store.unused_since(time, self.root).await?, store, self.consent)
                .await?;
        report.carry_out(store, state_dir, self.consent, format).await?;
        Ok(format.print(&report, ShelveReport::describe)?)
    }
}

impl ShelveReport {
    async fn new(
        action: ShelveAction,
        sessions: Vec<SessionInfo>,
        store: &Store,
        consent: Consent,
    ) -> Result<Self, Fault> {
        let plan = ShelvePlan::new(store, action, sessions).await?;
        Ok(Self { plan, dry_run: consent.dry_run, next_cursor: () })
    }

    /// Only deleting needs consent, since the other two undo each other.
    async fn carry_out(
        &mut self,
        store: &Store,
        state_dir: &Path,
        consent: Consent,
        format: Format,
    ) -> Result<(), Failure> {
        if self.dry_run || self.plan.items.is_empty() {
            return Ok(());
        }
        if self.plan.action == ShelveAction::Delete {
            if consent.will_ask(format) {
                out::notes(&self.table());
            }
            consent.given(format, &format!("Delete {} for good", self.subject())).await?;
        }
        Ok(self.plan.carry_out(store, state_dir).await?)
    }

    fn subject(&self) -> String {
        match self.plan.items.as_slice() {
            [only] => format!("session {}", only.id),
            items => out::count(items.len() as u64, "session"),
        }
    }

    fn table(&self) -> String {
        let more = self.plan.items.len().saturating_sub(LISTED) as u64;
        let more = if more > 0 { format!("… and {} more\n", out::number(more)) } else { String::new() };
        catalog::table(self.plan.items.iter().take(LISTED)) + &more
    }

    fn describe(&self) -> String {
        let (verb, done) = match self.plan.action {
            ShelveAction::Archive => ("archive", "Archived"),
            ShelveAction::Restore => ("restore", "Restored"),
            ShelveAction::Delete => ("delete", "Deleted"),
        };
        let told = match (self.plan.items.is_empty(), self.dry_run) {
            (true, _) => format!("There is nothing to {verb}.\n"),
            (false, true) => format!("{}Would {verb} {}.\n", self.table(), self.subject()),
            (false, false) => format!("{done} {}.\n", self.subject()),
        };
        let skipped = self.plan.skipped.iter().map(|Skipped { error, .. }| format!("Skipped: {error}\n"));
        told + &skipped.collect::<String>()
    }
}
