//! The file tools as the model is told of them.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::de::DeserializeOwned;
use tenon_types::{
    CallContext, CancellationToken, Fault, Grant, Intent, Object, ToolResult, ToolSpec, async_trait,
};

use super::change::{PlannedChange, RefusedChange};
use super::{Files, go_on};
use crate::definition::ArgumentKind::{self, Edits, Flag, Number, Required, Text, Texts};
use crate::definition::{ToolDefinition, UNLISTED};
use crate::tool::{Proposal, Tool, blocking, parse};

pub(crate) const APPLY_PATCH: &str = "apply_patch";

const POSITIVE: ArgumentKind = Number(1, u32::MAX as u64);

const READ: ToolDefinition = ToolDefinition {
    name: "Read",
    description: "Read a text file, PDF or notebook, or view an image. Each line comes as `number|text`; the \
                  number and bar are not in the file. A long file comes in pages.",
    arguments: &[
        ("path", Required, "Relative to the working folder, or absolute"),
        ("offset", Number(0, u32::MAX as u64), "First line, from 1"),
        ("limit", POSITIVE, "Most lines; default 2000"),
        ("pages", Text, "Of a PDF, as 3-7"),
    ],
};

const EDIT: ToolDefinition = ToolDefinition {
    name: "Edit",
    description: "Replace exact text in a file. `find` must occur once, unless `all` is set. Line endings \
                  and encoding are kept. The result shows the change, so there is no need to read it again.",
    arguments: &[
        ("path", Required, ""),
        (
            "find",
            Text,
            "Literal text with its exact indentation, without line numbers; just enough to be unique",
        ),
        ("replace", Text, "Literal text to put in its place"),
        ("all", Flag, "Replace every occurrence"),
        ("edits", Edits, "Several instead, in order; all or none"),
        ("cell", Text, "Notebook cell id; without `find`, replace it whole"),
        ("cell_type", Text, UNLISTED),
        ("edit_mode", Text, UNLISTED),
    ],
};

const WRITE: ToolDefinition = ToolDefinition {
    name: "Write",
    description: "Create a file, and any missing folders. To change part of a file, use Edit.",
    arguments: &[
        ("path", Required, ""),
        ("content", Required, "The whole text"),
        ("overwrite", Flag, "Replace an existing file, which you must have read as it is now"),
    ],
};

const PATCH: ToolDefinition = ToolDefinition {
    name: APPLY_PATCH,
    description: "Add, change, move and delete files, all or none:\n*** Begin Patch\n*** Add File: PATH\n+each \
                  line\n*** Delete File: PATH\n*** Update File: PATH\n*** Move to: PATH (optional)\n@@ a line \
                  above the change, such as its function's first (optional)\n context\n-old\n+new\n context\n\
                  *** End Patch\nGive three lines of context on each side, without line numbers. Each further \
                  change of a file starts with @@, in the file's order. To replace a file, delete and add it.",
    arguments: &[("input", Required, "The whole patch"), ("cwd", Text, UNLISTED)],
};

const LIST: ToolDefinition = ToolDefinition {
    name: "ListFiles",
    description: "List a folder, without ignored files. Folders end in /.",
    arguments: &[
        ("path", Text, "Default ."),
        ("recursive", Flag, ""),
        ("max_entries", POSITIVE, "Default 200"),
    ],
};

const FIND: ToolDefinition = ToolDefinition {
    name: "Find",
    description: "Find files and folders by glob, without ignored ones.",
    arguments: &[
        ("pattern", Required, "Such as *.rs (a name at any depth) or src/**/*.{ts,tsx}"),
        ("path", Text, "Folder to look in; default ."),
    ],
};

const SEARCH: ToolDefinition = ToolDefinition {
    name: "Search",
    description: "Search file contents, line by line. Gives each file's path, then its matches as \
                  `number|text`. Skips binary files, and ignored ones unless `path` names them.",
    arguments: &[
        ("pattern", Required, "Literal text, unless `regex` is set"),
        ("path", Text, "File or folder; default ."),
        ("regex", Flag, "Take `pattern` as a Rust regular expression, such as foo|bar"),
        ("glob", Text, "Only files like *.rs or src/**; a leading ! excludes"),
        ("ignore_case", Flag, ""),
        ("context", Number(0, 50), "Lines around each match, which is then marked >"),
        ("max_matches", POSITIVE, "Default 100"),
        ("recursive", Flag, UNLISTED),
        ("output_mode", Text, UNLISTED),
        ("before", Number(0, u32::MAX as u64), UNLISTED),
        ("after", Number(0, u32::MAX as u64), UNLISTED),
        ("offset", Number(0, 10_000), UNLISTED),
        ("multiline", Flag, UNLISTED),
        ("type", Text, UNLISTED),
        ("globs", Texts, UNLISTED),
    ],
};

/// The names and JSON types of the arguments that a tool takes beyond its schema.
pub(crate) fn unlisted_arguments(tool: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let arguments = [&EDIT, &PATCH, &SEARCH]
        .into_iter()
        .filter(move |spec| spec.name == tool)
        .flat_map(|spec| spec.arguments);
    arguments
        .filter(|(.., description)| *description == UNLISTED)
        .map(|(name, kind, _)| (*name, kind.json_type()))
}

pub(super) fn tools(files: &Arc<Files>) -> Vec<Arc<dyn Tool>> {
    fn tool<I: FileToolInput>(
        files: &Arc<Files>,
        definition: &'static ToolDefinition,
        work: FileWork<I>,
    ) -> Arc<dyn Tool> {
        Arc::new(FileTool { files: files.clone(), definition, work })
    }
    vec![
        tool(files, &READ, FileWork::Look(Files::read)),
        tool(files, &EDIT, FileWork::Change(Files::plan_edit)),
        tool(files, &WRITE, FileWork::Change(Files::plan_write)),
        tool(files, &PATCH, FileWork::Change(Files::plan_patch)),
        tool(files, &LIST, FileWork::Look(Files::list)),
        tool(files, &FIND, FileWork::Look(Files::find)),
        tool(files, &SEARCH, FileWork::Look(Files::search)),
    ]
}

trait FileToolInput: DeserializeOwned + Send + 'static {}

impl<T: DeserializeOwned + Send + 'static> FileToolInput for T {}

enum FileWork<I> {
    Look(fn(&Files, &I, &CancellationToken) -> Result<ToolResult, Fault>),
    Change(fn(&Files, &I) -> Result<PlannedChange, RefusedChange>),
}

struct FileTool<I> {
    files: Arc<Files>,
    definition: &'static ToolDefinition,
    work: FileWork<I>,
}

impl<I: FileToolInput> FileTool<I> {
    fn input(&self, input: &Object) -> Result<I, Fault> {
        self.definition.check(input, self.files.secrets())?;
        parse(input)
    }
}

#[async_trait]
impl<I: FileToolInput> Tool for FileTool<I> {
    fn spec(&self) -> ToolSpec {
        self.definition.spec(matches!(self.work, FileWork::Look(_)))
    }

    fn needs(&self) -> Option<Grant> {
        matches!(self.work, FileWork::Change(_)).then_some(Grant::Write)
    }

    fn is_offered(&self) -> bool {
        match self.work {
            FileWork::Look(_) => true,
            FileWork::Change(_) => {
                self.files.shared.offers_patches.load(Ordering::Relaxed)
                    == (self.definition.name == APPLY_PATCH)
            }
        }
    }

    async fn prepare(&self, input: &Object) -> Result<Proposal, ToolResult> {
        let FileWork::Change(plan) = self.work else { return Ok(Intent::Read.into()) };
        let files = self.files.with_reach();
        let input = self.input(input)?;
        let proposal = blocking(move || plan(&files, &input).map(|plan| files.propose(plan))).await?;
        proposal.map_err(|refusal| *refusal.0)
    }

    async fn run(&self, input: &Object, context: &CallContext) -> ToolResult {
        let input = match go_on(&context.cancel).and_then(|()| self.input(input)) {
            Ok(input) => input,
            Err(fault) => return fault.into(),
        };
        let files = self.files.with_reach();
        let intent = context.intent.clone();
        let cancel = context.cancel.clone();
        let done = match self.work {
            FileWork::Look(look) => {
                let look = move || {
                    files.secret_files.search_once();
                    look(&files, &input, &cancel).unwrap_or_else(Into::into)
                };
                blocking(look).await
            }
            FileWork::Change(plan) => {
                let change = move || files.carry_out(plan(&files, &input), &intent, &cancel);
                blocking(move || change().unwrap_or_else(|refusal| *refusal.0)).await
            }
        };
        done.unwrap_or_else(Into::into)
    }
}
