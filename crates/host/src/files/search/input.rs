//! The arguments of `Search`, and the ways in which they may be meant.

use std::path::Path;

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use ignore::types::{Types, TypesBuilder};
use serde::Deserialize;
use tenon_types::Fault;

use crate::files::scan::ScanRules;
use crate::files::walk::Glob;
use crate::files::{TEXT_BUDGET, invalid};

const DEFAULT_MATCHES: usize = 100;
const PATTERN_LIMIT: usize = 8 << 10;
const REGEX_MEMORY: usize = 10 << 20;
const MOST_GLOBS: usize = 32;
/// More context than this could not be shown.
const MOST_CONTEXT: usize = TEXT_BUDGET / 8;
/// What is allowed for a match that `offset` passes over, with its context.
const SKIPPED_BYTES: usize = 4096;

#[derive(Deserialize)]
pub(in crate::files) struct Input {
    pub path: Option<String>,
    pub pattern: String,
    pub regex: Option<bool>,
    glob: Option<String>,
    /// A file must match one of these that includes, and none that excludes.
    #[serde(default)]
    globs: Vec<String>,
    /// As ripgrep names them.
    #[serde(rename = "type")]
    file_type: Option<String>,
    #[serde(default)]
    ignore_case: bool,
    #[serde(default)]
    multiline: bool,
    #[serde(default)]
    context: usize,
    before: Option<usize>,
    after: Option<usize>,
    max_matches: Option<usize>,
    /// How many matches, or files, are passed over.
    #[serde(default)]
    pub offset: usize,
    pub recursive: Option<bool>,
    #[serde(default)]
    pub output_mode: OutputMode,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::files) enum OutputMode {
    #[default]
    Content,
    FilesWithMatches,
    Count,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Interpretation {
    pub is_regex: bool,
    /// Those of the globs are part of a name.
    pub has_literal_brackets: bool,
}

pub(super) struct FileFilter<'a> {
    including: Vec<Glob<'a>>,
    excluding: Vec<Glob<'a>>,
    types: Option<Types>,
}

impl FileFilter<'_> {
    pub fn admits(&self, path: &Path) -> bool {
        (self.including.is_empty() || self.including.iter().any(|glob| glob.admits(path)))
            && self.excluding.iter().all(|glob| glob.admits(path))
            && self.types.as_ref().is_none_or(|types| types.matched(path, false).is_whitelist())
    }
}

impl Input {
    pub(super) fn max_matches(&self) -> usize {
        self.max_matches.unwrap_or(DEFAULT_MATCHES)
    }

    pub(super) fn scan_rules(&self) -> ScanRules {
        let keeps_lines = self.output_mode == OutputMode::Content;
        let context = |side: Option<usize>| {
            if keeps_lines { side.unwrap_or(self.context).min(MOST_CONTEXT) } else { 0 }
        };
        ScanRules {
            before: context(self.before),
            after: context(self.after),
            spans_lines: self.multiline,
            max_matches: match self.output_mode {
                OutputMode::Content => self.offset + self.max_matches(),
                OutputMode::FilesWithMatches => 0,
                OutputMode::Count => usize::MAX,
            },
            max_bytes: TEXT_BUDGET + self.offset * SKIPPED_BYTES,
            keeps_lines,
        }
    }

    pub(super) fn as_given(&self) -> Interpretation {
        Interpretation { is_regex: self.regex == Some(true), has_literal_brackets: false }
    }

    /// Those to try, in order, if the search finds nothing as it is given.
    pub(super) fn other_interpretations(&self) -> impl Iterator<Item = Interpretation> {
        let given = self.as_given();
        let tries_regex = self.regex.is_none() && self.may_be_regex();
        let has_brackets = self.globs().any(|glob| Glob::with_literal_brackets(glob).is_some());
        let others = [
            tries_regex.then_some(Interpretation { is_regex: true, ..given }),
            has_brackets.then_some(Interpretation { has_literal_brackets: true, ..given }),
            (tries_regex && has_brackets)
                .then_some(Interpretation { is_regex: true, has_literal_brackets: true }),
        ];
        others.into_iter().flatten()
    }

    /// A dot or a pair of parentheses alone is far more often code, such as `a.b()`.
    pub(super) fn may_be_regex(&self) -> bool {
        self.pattern.contains(['|', '\\', '*', '+', '?', '^', '$', '[', '{'])
    }

    fn globs(&self) -> impl Iterator<Item = &String> {
        self.glob.iter().chain(&self.globs).filter(|glob| !glob.is_empty())
    }

    pub(super) fn filter<'a>(
        &self,
        meant: Interpretation,
        start: &'a Path,
        cwd: &'a Path,
    ) -> Result<FileFilter<'a>, Fault> {
        if self.globs.len() > MOST_GLOBS {
            return Err(invalid(format!("A search may have {MOST_GLOBS} globs")));
        }
        let globs = self.globs().map(|glob| {
            let literal = Glob::with_literal_brackets(glob).filter(|_| meant.has_literal_brackets);
            Glob::new(literal.as_ref().unwrap_or(glob), start, cwd)
        });
        let (excluding, including) =
            globs.collect::<Result<Vec<_>, _>>()?.into_iter().partition(Glob::excludes);
        let types = self.file_type.as_deref().filter(|name| !name.is_empty()).map(|name| {
            let types = TypesBuilder::new().add_defaults().select(name).build();
            types.map_err(|error| invalid(format!("Bad `type`: {error}")).hint("Use `glob`, such as *.rs."))
        });
        Ok(FileFilter { including, excluding, types: types.transpose()? })
    }

    pub(super) fn matcher(&self, meant: Interpretation) -> Result<RegexMatcher, Fault> {
        if self.pattern.is_empty() || self.pattern.len() > PATTERN_LIMIT {
            return Err(invalid(format!("`pattern` must have 1 to {PATTERN_LIMIT} bytes")));
        }
        let one_line = || {
            invalid("`pattern` cannot span lines")
                .hint("Search for one line with `context`, or set `multiline`.")
        };
        if self.pattern.contains(['\n', '\r']) && !self.multiline {
            return Err(one_line());
        }
        let mut builder = RegexMatcherBuilder::new();
        builder.fixed_strings(!meant.is_regex).case_insensitive(self.ignore_case).multi_line(true).crlf(true);
        if self.multiline {
            builder.line_terminator(None).dot_matches_new_line(true);
        }
        let built = builder.size_limit(REGEX_MEMORY).dfa_size_limit(REGEX_MEMORY).build(&self.pattern);
        built.map_err(|error| match error.kind() {
            grep_regex::ErrorKind::NotAllowed(_) => one_line(),
            _ => invalid(format!("Bad `pattern`: {error}"))
                .hint("Correct it, or leave out `regex` to find it literally."),
        })
    }
}
