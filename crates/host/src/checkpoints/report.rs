//! An undo or a redo in words.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize, Serializer};
use tenon_types::{SessionId, TurnId};

use super::show;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Undo,
    Redo,
}

/// What an undo or a redo does, or did.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    #[serde(rename = "sessionId")]
    pub session: SessionId,
    #[serde(rename = "turnId")]
    pub turn: TurnId,
    pub direction: Direction,
    pub steps: Vec<Step>,
    pub collisions: Vec<Collision>,
    /// Whole sentences on the turn, such as that its commands were not covered.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub action: Action,
    /// Relative to the root; absolute in an added folder.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// Where it is moved from.
    #[serde(serialize_with = "lossy_if_any", skip_serializing_if = "Option::is_none")]
    pub from: Option<PathBuf>,
    /// Whether a file that is moved gets another content too.
    pub is_edited: bool,
    pub is_folder: bool,
    /// Why the change may not have been the turn's.
    pub doubt: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Brings back what was deleted.
    Restore,
    Revert,
    /// Reverts, and keeps what someone else changed in the same file.
    Merge,
    /// Gives back the name that it had.
    Move,
    Remove,
}

/// A change that stays, wholly or in part.
#[derive(Clone, Debug, Serialize)]
pub struct Collision {
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    pub reason: String,
}

impl Report {
    /// One line for each step, collision and note, with no control characters.
    pub fn lines(&self) -> Vec<String> {
        let steps = self.steps.iter().map(Step::to_string);
        steps.chain(self.collisions.iter().map(Collision::to_string)).chain(self.notes.clone()).collect()
    }

    /// Such as "2 restored, 1 removed, 1 kept".
    pub fn summary(&self) -> String {
        let done = [Action::Restore, Action::Revert, Action::Merge, Action::Move, Action::Remove]
            .map(|action| (self.steps.iter().filter(|step| step.action == action).count(), action.words().1));
        let counts =
            done.into_iter().chain([(self.collisions.len(), "kept")]).filter(|(count, _)| *count > 0);
        let parts: Vec<_> = counts.map(|(count, word)| format!("{count} {word}")).collect();
        if parts.is_empty() { "no file changed".into() } else { parts.join(", ") }
    }
}

impl Action {
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Restore => ("restore", "restored"),
            Self::Revert => ("revert", "reverted"),
            Self::Merge => ("merge", "merged"),
            Self::Move => ("move", "moved"),
            Self::Remove => ("remove", "removed"),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |path| show(path) + if self.is_folder { "/" } else { "" };
        let from = self.from.as_deref().map(|from| name(from) + " back to ").unwrap_or_default();
        write!(f, "{:8} {from}{}", self.action.words().0, name(&self.path))?;
        if self.action == Action::Merge {
            f.write_str(" (someone else's changes stay)")?;
        }
        if self.is_edited {
            f.write_str(" (its edits are taken back too)")?;
        }
        self.doubt.map_or(Ok(()), |doubt| write!(f, " ({doubt}, so perhaps not by the turn)"))
    }
}

impl fmt::Display for Collision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:8} {} ({})", "keep", show(&self.path), self.reason)
    }
}

fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

fn lossy_if_any<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(serializer)
}
