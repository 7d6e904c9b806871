//! `--output-schema`: the answer is JSON that fits a JSON Schema.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use boon::{CompileError, Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use serde::de::IgnoredAny;
use serde_json::Value;
use tenon_engine::AnswerForm;
use tenon_types::text;

use crate::exit::Failure;

/// The model is sent all of it.
const FILE_LIMIT: u64 = 256 << 10;
const LONGEST_COMPLAINT: usize = 2000;
/// The validator wants an address for it.
const ADDRESS: &str = "file:///output-schema.json";

pub struct OutputSchema {
    /// On one line.
    text: String,
    compiled: Schemas,
    index: SchemaIndex,
}

impl OutputSchema {
    pub fn load(path: &Path) -> Result<Self, Failure> {
        let refuse = |why: String, hint: &str| {
            let why = text::line(&why, LONGEST_COMPLAINT);
            Failure::usage(format!("--output-schema {} {why}", path.display()), hint)
        };
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(FILE_LIMIT + 1).read_to_end(&mut bytes))
            .map_err(|error| refuse(format!("cannot be read: {error}"), "Name a file with a JSON Schema."))?;
        if bytes.len() as u64 > FILE_LIMIT {
            return Err(refuse("is over 256 KiB".into(), "Shorten it: the model is sent all of it."));
        }
        let schema: Value = serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)
            .map_err(|error| refuse(format!("is not JSON: {error}"), "Mend the file."))?;
        let text = schema.to_string();
        let mut compiled = Schemas::new();
        let mut compiler = Compiler::new();
        // It loads nothing, since the model would not see what it referred to.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let unusable = |error: CompileError| {
            let hint = "Give one JSON Schema, of draft 4 to 2020-12, that refers to no other file.";
            refuse(format!("is no usable schema: {error:#}"), hint)
        };
        compiler.add_resource(ADDRESS, schema).map_err(unusable)?;
        let index = compiler.compile(ADDRESS, &mut compiled).map_err(unusable)?;
        Ok(Self { text, compiled, index })
    }
}

impl AnswerForm for OutputSchema {
    fn request(&self) -> String {
        format!(
            "When the work is done, give as your final answer one JSON value that fits this JSON Schema, and \
             nothing else:\n{}",
            self.text
        )
    }

    fn extract(&self, words: &str) -> Result<String, String> {
        let json = find_json(words.trim());
        let value: Value = serde_json::from_str(json).map_err(|error| format!("It is not JSON: {error}"))?;
        self.compiled.validate(&value, self.index).map_err(|error| {
            let causes: Vec<_> = error.causes.iter().map(ToString::to_string).collect();
            format!("It does not fit the schema: {}", text::line(&causes.join("; "), LONGEST_COMPLAINT))
        })?;
        Ok(json.into())
    }
}

impl fmt::Debug for OutputSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Models put a code block or a sentence around it. Without any JSON, it is all the words.
fn find_json(words: &str) -> &str {
    let block = words.split_once("```").and_then(|(_, rest)| rest.split_once('\n')?.1.rsplit_once("```"));
    let mut candidates = [Some(words), block.map(|(content, _)| content.trim())].into_iter().flatten();
    let whole = candidates.find(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    whole.or_else(|| set_apart(words)).unwrap_or(words)
}

/// The one object or list that stands apart from the words around it, as that in `args[0]` does not.
fn set_apart(words: &str) -> Option<&str> {
    let mut found = None;
    let mut end = 0;
    for (start, _) in words.match_indices(['{', '[']) {
        if start < end {
            continue;
        }
        let before = &words[..start];
        let last = before.chars().next_back().filter(|letter| !letter.is_whitespace() && *letter != ':');
        let mut values = serde_json::Deserializer::from_str(&words[start..]).into_iter::<IgnoredAny>();
        match values.next() {
            Some(Ok(_)) => end = start + values.byte_offset(),
            _ if last.is_some()
                && !words[start..].split(['}', ']']).take(1).any(|inner| inner.contains('"')) =>
            {
                continue;
            }
            // An object within one that is broken off is not the answer.
            _ => return None,
        }
        if last.is_some_and(|letter| !"`*>".contains(letter)) {
            continue;
        }
        let json = &words[start..end];
        let lead = before.trim_end_matches([' ', '\t', '`', '*']);
        let rest = words[end..].trim_start_matches([' ', '.', '\r']);
        let signs = [
            lead.is_empty() || lead.ends_with(['\n', ':', '>']),
            rest.is_empty() || rest.starts_with('\n'),
            json.contains('"'),
        ];
        if signs.iter().filter(|sign| **sign).count() >= 2 && found.replace(json).is_some() {
            return None;
        }
    }
    found
}
