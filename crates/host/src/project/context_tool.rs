//! `ProjectContext`: guidance for a path, and the skills' bodies and files.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::Deserialize;
use serde_json::json;
use tenon_types::{CallContext, Code, Fault, Object, ToolResult, ToolSpec, async_trait, text};

use super::skills::{self, Skill};
use super::{FILE_LIMIT, LoadNotes, Project, TextOwner, decode};
use crate::files::{Access, FILE_NOT_FOUND, Files, NON_TEXT_FILE};
use crate::lock;
use crate::scope::Scope;
use crate::tool::{Tool, blocking, parse};

pub(super) const NAME: &str = "ProjectContext";
/// A longer text comes in pages of this size.
const PAGE: usize = text::RESULT_LIMIT - 4096;
const MOST_FILES_NAMED: usize = 40;

pub(super) struct ProjectContext(pub Arc<Project>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ContextInput {
    action: ContextAction,
    name: Option<String>,
    path: Option<String>,
    page: Option<std::num::NonZeroUsize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ContextAction {
    Inspect,
    LoadSkill,
    Reference,
}

#[async_trait]
impl Tool for ProjectContext {
    fn spec(&self) -> ToolSpec {
        ToolSpec {
            name: NAME.into(),
            description:
                "inspect: load the project's guidance for `path`. load_skill: the instructions of the \
                          listed skill `name`. reference: the file `path` of that skill."
                    .into(),
            input_schema: json!({"type": "object", "required": ["action"], "properties": {
                "action": {"type": "string", "enum": ["inspect", "load_skill", "reference"]},
                "name": {"type": "string"},
                "path": {"type": "string"},
                "page": {"type": "integer"},
            }}),
            read_only: true,
        }
    }

    fn is_offered(&self) -> bool {
        self.0.offers_context.load(Ordering::Relaxed)
    }

    async fn run(&self, input: &Object, _: &CallContext) -> ToolResult {
        let project = Arc::clone(&self.0);
        let input = parse::<ContextInput>(input);
        let done = blocking(move || project.answer(input?)).await.flatten();
        done.map_or_else(ToolResult::from, ToolResult::ok)
    }
}

impl Project {
    fn answer(&self, input: ContextInput) -> Result<String, Fault> {
        let page = input.page.map_or(1, usize::from);
        match (input.action, input.path) {
            (ContextAction::Inspect, path) => {
                self.inspect(path.as_deref().filter(|path| !path.is_empty()).unwrap_or("."))
            }
            (ContextAction::LoadSkill, _) => self.load_skill(input.name, page),
            (ContextAction::Reference, Some(path)) => {
                self.page_of(&self.reference(&self.skill(input.name)?, &path)?, page)
            }
            (ContextAction::Reference, None) => Err(Fault::new(Code::INVALID_INPUT, "`path` is missing")
                .hint("Name a file in the skill's folder.")),
        }
    }

    pub(crate) fn load_skill(&self, name: Option<String>, page: usize) -> Result<String, Fault> {
        let skill = self.skill(name)?;
        let content = self.read(&skill.file, skill.owner)?.unwrap_or_default();
        let body = skills::split(&content).map_or(content.as_str(), |(_, body)| body);
        let body = self.page_of(body, page)?;
        let files = other_files(&skill);
        Ok(format!("The skill {}, from {:?}:\n\n{body}{files}", skill.name, skill.file))
    }

    fn inspect(&self, path: &str) -> Result<String, Fault> {
        let files = self.guidance_for(&self.files.resolve(path, Access::Read)?);
        files.iter().filter_map(|file| file.to_str()).for_each(|file| self.touch(file));
        let names: Vec<_> = files.iter().map(|file| self.files.show(file)).collect();
        Ok(match names.is_empty() {
            true => "No guidance applies there.".into(),
            false => format!("This guidance applies there: {}. Any that you lack follows.", names.join(", ")),
        })
    }

    fn skill(&self, name: Option<String>) -> Result<Skill, Fault> {
        let name = name.unwrap_or_default().trim().to_lowercase();
        let find = |skills: &[Skill]| skills.iter().find(|skill| skill.name.to_lowercase() == name).cloned();
        let listed = find(&lock(&self.state).skills.value);
        listed.or_else(|| find(&self.find_skills(&mut LoadNotes::default()))).ok_or_else(|| {
            Fault::new(Code::new("skill_not_found"), format!("There is no skill named {name:?}"))
                .hint("Give as `name` one from the list of skills.")
        })
    }

    /// A file of a skill. It cannot lead out of the skill's folder.
    fn reference(&self, skill: &Skill, path: &str) -> Result<String, Fault> {
        let missing = || {
            Fault::new(FILE_NOT_FOUND, format!("The skill has no file {path:?}"))
                .hint("load_skill lists its files.")
        };
        let folder = skill.file.parent().and_then(|folder| folder.canonicalize().ok()).ok_or_else(missing)?;
        let target = folder
            .join(path)
            .canonicalize()
            .ok()
            .filter(|target| target.starts_with(&folder))
            .ok_or_else(missing)?;
        let content = match skill.owner {
            TextOwner::Project => self.read(&target, TextOwner::Project)?,
            TextOwner::User => {
                let scope = Scope {
                    root: folder.clone(),
                    cwd: folder.clone(),
                    extra_dirs: Vec::new(),
                    private: Vec::new(),
                    ..(*self.scope).clone()
                };
                let files = Files::new(Arc::new(scope))?;
                files.load(&files.resolve(path, Access::Read)?, FILE_LIMIT)?.as_deref().map(decode)
            }
        };
        match content.ok_or_else(missing)? {
            content if content.contains('\0') => {
                Err(Fault::new(NON_TEXT_FILE, format!("{path} is not text")))
            }
            content => Ok(content),
        }
    }

    fn page_of(&self, content: &str, page: usize) -> Result<String, Fault> {
        let content = self.scope.secrets.mask(content);
        let pages = content.len().div_ceil(PAGE).max(1);
        if page > pages {
            return Err(Fault::new(Code::INVALID_INPUT, format!("There is no page {page}"))
                .hint(format!("The last is {pages}.")));
        }
        let before = text::head(&content, (page - 1) * PAGE);
        let through = text::head(&content, page * PAGE);
        let more = if page < pages {
            format!("\n[Page {page} of {pages}. Set `page` for the next.]")
        } else {
            String::new()
        };
        Ok(format!("{}{more}", &through[before.len()..]))
    }
}

/// Names the files beside a skill's own.
fn other_files(skill: &Skill) -> String {
    let folder = skill.file.parent().unwrap_or(Path::new("."));
    let walk = ignore::WalkBuilder::new(folder)
        .standard_filters(false)
        .hidden(true)
        .max_depth(Some(3))
        .sort_by_file_name(Ord::cmp)
        .build();
    let files = walk
        .flatten()
        .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()) && entry.path() != skill.file);
    let names: Vec<_> = files
        .filter_map(|entry| Some(text::line(&entry.path().strip_prefix(folder).ok()?.to_string_lossy(), 80)))
        .take(MOST_FILES_NAMED)
        .collect();
    match names.is_empty() {
        true => String::new(),
        false => format!("\n\n[Its other files, which `reference` reads: {}]", names.join(", ")),
    }
}
