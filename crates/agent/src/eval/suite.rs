//! Finding and reading cases. They are somebody else's files: they grant nothing, and no link in them
//! is followed out of its project.

use std::fs;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use tenon_types::{Fault, text};

use super::project::CaseProject;
use super::replies::{self, RecordedReplies};
use super::{at, invalid, read_json};
use crate::config::{self};

const FILE: &str = "case.json";
const PROJECT: &str = "project";
const EXAMPLE: &str = r#"For example: {"prompt": "Fix the failing test.", "check": "make test"}"#;
const FILE_LIMIT: u64 = 64 * 1024;
const MOST_CASES: usize = 10_000;
const CHECK_TIMEOUT_MS: u32 = 120_000;
const LONGEST_CHECK_MS: u32 = 30 * 60_000;

/// A folder of cases.
pub struct Suite {
    pub(super) folder: PathBuf,
    /// The names of the chosen cases, sorted. Never empty.
    pub cases: Vec<String>,
}

impl Suite {
    /// Each filter chooses the case of its name, or else all whose names hold it. None chooses all.
    pub fn open(path: &Path, filters: &[String]) -> Result<Self, Fault> {
        let folder = config::folder("The suite", path)?;
        let is_case = |folder: &Path| {
            [FILE, PROJECT].iter().any(|name| folder.join(name).is_symlink() || folder.join(name).exists())
        };
        let mut all = Vec::new();
        for entry in fs::read_dir(&folder).map_err(at(&folder))? {
            let entry = entry.map_err(at(&folder))?;
            let name = entry.file_name().to_string_lossy().into_owned();
            all.extend((!name.starts_with('.') && is_case(&entry.path())).then_some(name));
            if all.len() > MOST_CASES {
                return Err(invalid(format!("The suite has over {MOST_CASES} cases")).hint("Split it."));
            }
        }
        all.sort();
        if let (true, Some(parent), Some(name)) =
            (folder.join(FILE).exists(), folder.parent(), folder.file_name())
        {
            return Err(invalid(format!("{} is one case, not a suite", path.display())).hint(format!(
                "Name the suite {} and add --case {}.",
                parent.display(),
                name.display()
            )));
        }
        if all.is_empty() {
            return Err(invalid(format!("{} holds no case", path.display()))
                .hint(format!("A case is a folder in it, with a {FILE} and a folder `{PROJECT}`.")));
        }
        let chooses = |filter: &String, name: &String| match all.binary_search(filter) {
            Ok(_) => name == filter,
            Err(_) => name.to_lowercase().contains(&filter.to_lowercase()),
        };
        if let Some(filter) = filters.iter().find(|filter| !all.iter().any(|name| chooses(filter, name))) {
            return Err(invalid(format!("No case is named like `{filter}`"))
                .hint(format!("The cases are: {}", text::line(&all.join(", "), 500))));
        }
        let is_chosen =
            |name: &&String| filters.is_empty() || filters.iter().any(|filter| chooses(filter, name));
        Ok(Self { cases: all.iter().filter(is_chosen).cloned().collect(), folder })
    }

    /// The chosen cases that have a recording.
    pub fn recorded(&self) -> Vec<String> {
        let has_one = |name: &&String| self.folder.join(name).join(replies::FILE).symlink_metadata().is_ok();
        self.cases.iter().filter(has_one).cloned().collect()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct CaseFields {
    prompt: NonBlank,
    check: NonBlank,
    requires: Option<NonBlank>,
    protect: Option<Vec<String>>,
    max_steps: Option<NonZeroU32>,
    check_timeout_ms: Option<NonZeroU32>,
}

/// Text that is not blank.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct NonBlank(String);

impl TryFrom<String> for NonBlank {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.trim().is_empty() { Err("it is empty") } else { Ok(Self(text)) }
    }
}

pub(super) struct Case {
    pub name: String,
    pub folder: PathBuf,
    pub prompt: String,
    pub check: String,
    /// A command that succeeds on a machine that can run the case.
    pub requires: Option<String>,
    pub max_steps: u32,
    pub check_timeout: Duration,
    pub project: CaseProject,
    /// Read only for a run that replays it.
    pub recording: Option<RecordedReplies>,
}

impl Case {
    pub fn read(folder: PathBuf, offline: bool) -> Result<Self, Fault> {
        let path = folder.join(FILE);
        let project = folder.join(PROJECT);
        if let Some(link) = [&folder, &project].into_iter().find(|path| path.is_symlink()) {
            return Err(invalid(format!("{} is a link", link.display())).hint("Put the folder itself there."));
        }
        let missing = |path: &Path| invalid(format!("{} is missing", path.display()));
        let fields: CaseFields =
            read_json(&path, FILE_LIMIT, EXAMPLE)?.ok_or(missing(&path).hint(EXAMPLE))?;
        if !project.is_dir() {
            return Err(missing(&project).hint("Put the files that the model starts from in that folder."));
        }
        let timeout = fields.check_timeout_ms.map_or(CHECK_TIMEOUT_MS, u32::from);
        if timeout > LONGEST_CHECK_MS {
            return Err(invalid(format!("{}: `checkTimeoutMs` is over 30 minutes", path.display()))
                .hint(format!("Give at most {LONGEST_CHECK_MS}.")));
        }
        Ok(Self {
            name: folder.file_name().unwrap_or_default().to_string_lossy().into(),
            prompt: fields.prompt.0,
            check: fields.check.0,
            requires: fields.requires.map(|words| words.0),
            max_steps: fields.max_steps.map_or(u32::MAX, u32::from),
            check_timeout: Duration::from_millis(timeout.into()),
            project: CaseProject::read(project, fields.protect.as_deref())?,
            recording: if offline { RecordedReplies::read(&folder)? } else { None },
            folder,
        })
    }
}
