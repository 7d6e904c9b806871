//! The six tools as the model is told of them, and the checking of its arguments.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tenon_types::{
    CallContext, CancellationToken, Fault, Grant, Intent, Object, ToolResult, ToolSpec, async_trait, text,
};

use self::ArgumentKind::{Flag, Number, Required, Text};
use super::change::{PlannedChange, RefusedChange};
use super::{Files, go_on, invalid};
use crate::tool::{Proposal, Tool, blocking, parse};

#[derive(Clone, Copy)]
enum ArgumentKind {
    /// A text that must be given.
    Required,
    Text,
    Flag,
    /// A whole number from the first to the second.
    Number(u64, u64),
}

const POSITIVE: ArgumentKind = Number(1, u32::MAX as u64);

/// A name, a kind and a description, which is empty where the name says it all.
type Argument = (&'static str, ArgumentKind, &'static str);

/// Accepted from programs that speak the wire protocol, and not worth the model's attention.
const UNLISTED: &str = "-";

/// What other agents' tools call these arguments, for the correction.
const OTHER_NAMES: &[(&str, &[&str])] = &[
    ("path", &["file_path", "file", "filename", "directory", "dir"]),
    ("find", &["old_string", "old_str", "old_text", "search"]),
    ("replace", &["new_string", "new_str", "new_text"]),
    ("all", &["replace_all"]),
    ("content", &["text", "file_text"]),
    ("pattern", &["query"]),
    ("glob", &["include"]),
    ("offset", &["start_line"]),
    ("ignore_case", &["-i", "case_insensitive"]),
];

struct FileToolSpec {
    name: &'static str,
    description: &'static str,
    arguments: &'static [Argument],
}

const READ: FileToolSpec = FileToolSpec {
    name: "Read",
    description: "Read a text file, or view a PNG, JPEG or WebP image. Each line comes as `number|text`; the \
                  number and bar are not in the file. A long file comes in pages.",
    arguments: &[
        ("path", Required, "Relative to the working folder, or absolute"),
        ("offset", Number(0, u32::MAX as u64), "First line, from 1"),
        ("limit", POSITIVE, "Most lines; default 2000"),
    ],
};

const EDIT: FileToolSpec = FileToolSpec {
    name: "Edit",
    description: "Replace exact text in a file. `find` must occur once, unless `all` is set. Line endings \
                  and encoding are kept. The result shows the change, so there is no need to read it again.",
    arguments: &[
        ("path", Required, ""),
        (
            "find",
            Required,
            "Literal text with its exact indentation, without line numbers; just enough to be unique",
        ),
        ("replace", Required, "Literal text to put in its place"),
        ("all", Flag, "Replace every occurrence"),
    ],
};

const WRITE: FileToolSpec = FileToolSpec {
    name: "Write",
    description: "Create a file, and any missing folders. To change part of a file, use Edit.",
    arguments: &[
        ("path", Required, ""),
        ("content", Required, "The whole text"),
        ("overwrite", Flag, "Replace an existing file, which you must have read as it is now"),
    ],
};

const LIST: FileToolSpec = FileToolSpec {
    name: "ListFiles",
    description: "List a folder, without ignored files. Folders end in /.",
    arguments: &[
        ("path", Text, "Default ."),
        ("recursive", Flag, ""),
        ("max_entries", POSITIVE, "Default 200"),
    ],
};

const FIND: FileToolSpec = FileToolSpec {
    name: "Find",
    description: "Find files and folders by glob, without ignored ones.",
    arguments: &[
        ("pattern", Required, "Such as *.rs (a name at any depth) or src/**/*.{ts,tsx}"),
        ("path", Text, "Folder to look in; default ."),
    ],
};

const SEARCH: FileToolSpec = FileToolSpec {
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
    ],
};

pub(super) fn tools(files: &Arc<Files>) -> Vec<Arc<dyn Tool>> {
    fn tool<I: FileToolInput>(
        files: &Arc<Files>,
        definition: &'static FileToolSpec,
        work: FileWork<I>,
    ) -> Arc<dyn Tool> {
        Arc::new(FileTool { files: files.clone(), definition, work })
    }
    vec![
        tool(files, &READ, FileWork::Look(Files::read)),
        tool(files, &EDIT, FileWork::Change(Files::plan_edit)),
        tool(files, &WRITE, FileWork::Change(Files::plan_write)),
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
    definition: &'static FileToolSpec,
    work: FileWork<I>,
}

impl<I: FileToolInput> FileTool<I> {
    fn input(&self, input: &Object) -> Result<I, Fault> {
        self.definition.check(input, &self.files)?;
        parse(input)
    }
}

#[async_trait]
impl<I: FileToolInput> Tool for FileTool<I> {
    fn spec(&self) -> ToolSpec {
        ToolSpec {
            name: self.definition.name.to_owned(),
            description: self.definition.description.to_owned(),
            input_schema: self.definition.schema(),
            read_only: matches!(self.work, FileWork::Look(_)),
        }
    }

    fn needs(&self) -> Option<Grant> {
        matches!(self.work, FileWork::Change(_)).then_some(Grant::Write)
    }

    async fn prepare(&self, input: &Object) -> Result<Proposal, ToolResult> {
        let FileWork::Change(plan) = self.work else { return Ok(Intent::Read.into()) };
        let files = self.files.clone();
        let input = self.input(input)?;
        let proposal = blocking(move || plan(&files, &input).map(|plan| files.propose(plan))).await?;
        proposal.map_err(|refusal| *refusal.0)
    }

    async fn run(&self, input: &Object, context: &CallContext) -> ToolResult {
        let input = match go_on(&context.cancel).and_then(|()| self.input(input)) {
            Ok(input) => input,
            Err(fault) => return fault.into(),
        };
        let files = self.files.clone();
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

impl FileToolSpec {
    fn listed(&self) -> impl Iterator<Item = &Argument> {
        self.arguments.iter().filter(|(.., description)| *description != UNLISTED)
    }

    fn schema(&self) -> Value {
        let property = |&(name, kind, description): &Argument| {
            let mut schema = json!({"type": match kind {
                Required | Text => "string",
                Flag => "boolean",
                Number(..) => "integer",
            }});
            if !description.is_empty() {
                schema["description"] = description.into();
            }
            (name.to_owned(), schema)
        };
        let mut schema =
            json!({"type": "object", "properties": self.listed().map(property).collect::<Object>()});
        let required: Vec<_> =
            self.listed().filter(|(_, kind, _)| matches!(kind, Required)).map(|(name, ..)| *name).collect();
        if !required.is_empty() {
            schema["required"] = required.into();
        }
        schema
    }

    /// Names all that is wrong with a call at once, so that one more try is enough.
    fn check(&self, input: &Object, files: &Files) -> Result<(), Fault> {
        let given = |name: &str| input.get(name).filter(|value| !value.is_null());
        let is_known = |given: &str| self.arguments.iter().any(|(name, ..)| *name == given);
        let unknown = input.keys().filter(|name| given(name).is_some() && !is_known(name));
        let unknown = unknown.take(8).map(|name| self.correct(&text::line(&files.secrets().mask(name), 40)));
        let wrong = self.arguments.iter().filter_map(|&(name, kind, _)| match (kind, given(name)) {
            (Required, None) => Some(format!("`{name}` is missing")),
            (Required | Text, Some(value)) if !value.is_string() => {
                Some(format!("`{name}` must be a string"))
            }
            (Flag, Some(value)) if !value.is_boolean() => {
                Some(format!("`{name}` must be true or false, unquoted"))
            }
            (Number(least, most), Some(value)) if value.as_u64().is_none_or(|n| n < least || n > most) => {
                Some(format!("`{name}` must be a whole number from {least} to {most}, unquoted"))
            }
            _ => None,
        });
        let problems: Vec<_> = unknown.chain(wrong).collect();
        if problems.is_empty() {
            return Ok(());
        }
        let names = self
            .listed()
            .map(|(name, kind, _)| format!("{name}{}", if matches!(kind, Required) { "" } else { "?" }));
        let hint = format!("{} takes {}.", self.name, names.collect::<Vec<_>>().join(", "));
        Err(invalid(problems.join("; ")).hint(hint))
    }

    fn correct(&self, unknown: &str) -> String {
        let letters = |name: &str| name.replace('_', "").to_lowercase();
        let is_near =
            |name: &str| strsim::normalized_damerau_levenshtein(&letters(unknown), &letters(name)) >= 0.75;
        let is_meant = |name: &&str| {
            let others = OTHER_NAMES.iter().filter(|(own, _)| own == name).flat_map(|(_, others)| *others);
            is_near(name) || others.copied().any(is_near)
        };
        match self.listed().map(|(name, ..)| *name).find(is_meant) {
            Some(meant) => format!("`{unknown}` is not an argument: use `{meant}`"),
            None => format!("`{unknown}` is not an argument"),
        }
    }
}
