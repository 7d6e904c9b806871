//! A repository that tasks work on, and what is known about it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tenon_types::Code;

use crate::{Actor, KnowledgeId, LINE_LIMIT, LIST_LIMIT, Result, all_given, code, given, refuse};

const NAME_LIMIT: usize = 64;
const COMMAND_LIMIT: usize = 16 * 1024;
/// Every prompt of the project's tasks carries its knowledge.
const KNOWLEDGE_LIMIT: usize = 2000;

/// Lower case, and safe as the name of a folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProjectName(String);

impl ProjectName {
    /// The nearest legal name to a folder's.
    pub fn like(folder: &str) -> Self {
        let words = folder.split(|c: char| !is_legal(c)).filter(|word| !word.is_empty());
        let name = words.collect::<Vec<_>>().join("-");
        tenon_types::text::head(name.trim_start_matches(['.', '-', '_']), NAME_LIMIT - 8)
            .parse()
            .unwrap_or_else(|_| Self("project".into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn is_legal(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(character)
}

impl fmt::Display for ProjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for ProjectName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase();
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
        if name.len() <= NAME_LIMIT && starts_well && name.chars().all(is_legal) {
            return Ok(Self(name));
        }
        Err(format!(
            "a project's name has up to {NAME_LIMIT} letters, digits and -_. and starts with a letter or digit"
        ))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Project {
    #[serde(rename = "id")]
    pub name: ProjectName,
    /// The top of the user's checkout.
    pub path: PathBuf,
    /// Names Tenon's own repository. A project that is added again gets another.
    pub repository: String,
    #[serde(flatten)]
    pub recipe: Recipe,
    pub knowledge: Vec<Knowledge>,
}

/// How a workspace is made ready, and how work in it is judged. No agent can change it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    pub checks: Vec<String>,
    pub setup: Option<String>,
    /// Globs of the ignored files that are copied into workspaces.
    pub copy: Vec<String>,
}

impl Recipe {
    /// This one with the parts replaced that `new` gives. A single blank entry clears its part.
    pub fn with(&self, new: &Self) -> Result<Self> {
        let list = |what, old: &[String], new: &[String], limit| match new {
            [] => Ok(old.to_vec()),
            [only] if only.trim().is_empty() => Ok(Vec::new()),
            _ => all_given(what, new, limit),
        };
        Ok(Self {
            checks: list("check", &self.checks, &new.checks, COMMAND_LIMIT)?,
            setup: list("setup command", self.setup.as_slice(), new.setup.as_slice(), COMMAND_LIMIT)?.pop(),
            copy: list("glob", &self.copy, &new.copy, LINE_LIMIT)?,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Knowledge {
    pub id: KnowledgeId,
    pub text: String,
    pub by: Actor,
    pub status: KnowledgeState,
}

/// Only what the user has accepted reaches a prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KnowledgeState {
    Proposed,
    Accepted,
    Rejected,
    Retired,
}

impl Project {
    pub fn propose(&mut self, text: &str, by: Actor) -> Result<Knowledge> {
        let status = KnowledgeState::Proposed;
        if self.knowledge.iter().filter(|entry| entry.status == status).count() >= LIST_LIMIT {
            let message = format!("{} has {LIST_LIMIT} open proposals", self.name);
            let hint = "The user must accept or reject some first.";
            return refuse(Code::new("too_many_proposals"), message, hint);
        }
        let id = KnowledgeId(self.name.clone(), self.knowledge.len() as u32 + 1);
        let entry = Knowledge { id, text: given("text", text, KNOWLEDGE_LIMIT)?, by, status };
        self.knowledge.push(entry.clone());
        Ok(entry)
    }

    /// A proposal is accepted or rejected, and what was accepted is retired.
    pub fn decide(&mut self, id: &KnowledgeId, status: KnowledgeState) -> Result<Knowledge> {
        use KnowledgeState::{Accepted, Proposed, Rejected, Retired};
        let list = format!("See `tenon project knowledge list {}`.", self.name);
        let Some(entry) = self.knowledge.iter_mut().find(|entry| entry.id == *id) else {
            return refuse(Code::NOT_FOUND, format!("There is no {id}"), list);
        };
        if !matches!((entry.status, status), (Proposed, Accepted | Rejected) | (Accepted, Retired)) {
            let message =
                format!("{id} is {:?}, so it cannot become {status:?}", entry.status).to_lowercase();
            return refuse(code::ILLEGAL_TRANSITION, message, list);
        }
        entry.status = status;
        Ok(entry.clone())
    }

    pub fn accepted(&self) -> impl Iterator<Item = &Knowledge> {
        self.knowledge.iter().filter(|entry| entry.status == KnowledgeState::Accepted)
    }
}
