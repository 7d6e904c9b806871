//! Syntax highlighting, in the colours of the theme.

use std::sync::{Arc, OnceLock};

use ratatui::style::Style;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use super::theme::{BAD, BOLD, CODE, DIM, GOOD, PLAIN, WARN};

/// Longer lines, and lines after so many or nested deeper, stay plain: the grammars backtrack.
const LONGEST_LINE: usize = 240;
const MOST_LINES: usize = 1000;
const DEEPEST: usize = 100;

/// The first entry that fits the innermost scope decides.
const STYLES: [(&str, Style); 19] = [
    ("comment", DIM),
    ("string", GOOD),
    ("constant", CODE),
    ("keyword.operator", PLAIN),
    ("keyword", WARN),
    ("storage", WARN),
    ("entity.name.tag", WARN),
    ("entity.name", BOLD),
    ("entity.other.attribute-name", CODE),
    ("support.type", CODE),
    ("support.class", CODE),
    ("support.function", CODE),
    ("support.macro", CODE),
    ("variable.language", CODE),
    ("markup.inserted", GOOD),
    ("markup.deleted", BAD),
    ("markup.heading", BOLD),
    ("markup.raw", CODE),
    ("meta.diff", DIM),
];

/// A shared handle on the grammars, which load on first use.
#[derive(Clone, Default)]
pub struct Syntaxes(Arc<OnceLock<Grammars>>);

struct Grammars {
    set: SyntaxSet,
    styles: Vec<(Scope, Style)>,
}

impl Syntaxes {
    fn grammars(&self) -> &Grammars {
        self.0.get_or_init(|| Grammars {
            set: SyntaxSet::load_defaults_newlines(),
            styles: STYLES
                .iter()
                .filter_map(|(name, style)| Some((Scope::new(name).ok()?, *style)))
                .collect(),
        })
    }

    /// For a language's name or a file's extension, if there is a grammar for it or for one like it.
    pub(super) fn highlighter(&self, language: &str) -> Option<Highlighter> {
        let language = language.to_ascii_lowercase();
        let token = match language.as_str() {
            "" | "text" | "txt" | "plain" | "plaintext" => return None,
            "ts" | "tsx" | "mts" | "typescript" | "jsx" | "mjs" | "cjs" | "node" => "js",
            "shell" | "console" | "shellsession" | "env" | "dockerfile" | "docker" => "sh",
            "toml" | "ini" | "cfg" | "python3" | "starlark" | "bzl" => "py",
            "jsonc" | "json5" | "jsonl" | "ndjson" => "json",
            "kotlin" | "kt" | "kts" | "swift" => "scala",
            "dart" => "java",
            "csharp" => "cs",
            "golang" => "go",
            "scss" | "less" => "css",
            "vue" | "svelte" => "html",
            "proto" | "protobuf" | "cuda" | "cu" | "glsl" => "cpp",
            other => other,
        };
        let parser = ParseState::new(self.grammars().set.find_syntax_by_token(token)?);
        Some(Highlighter { syntaxes: self.clone(), parser, scopes: ScopeStack::new(), left: MOST_LINES })
    }
}

/// Takes the lines of one text in order.
pub(super) struct Highlighter {
    syntaxes: Syntaxes,
    parser: ParseState,
    scopes: ScopeStack,
    left: usize,
}

impl Highlighter {
    /// Pieces that make up the whole of `line`.
    pub fn line<'a>(&mut self, line: &'a str) -> Vec<(Style, &'a str)> {
        self.parse(line).unwrap_or_else(|| vec![(PLAIN, line)])
    }

    fn parse<'a>(&mut self, line: &'a str) -> Option<Vec<(Style, &'a str)>> {
        self.left = self.left.checked_sub(1)?;
        if line.len() > LONGEST_LINE || self.scopes.len() > DEEPEST {
            return None;
        }
        let Grammars { set, styles } = self.syntaxes.grammars();
        let style = |scopes: &ScopeStack| {
            let of = |scope: &Scope| styles.iter().find(|(prefix, _)| prefix.is_prefix_of(*scope));
            scopes.as_slice().iter().rev().find_map(of).map_or(PLAIN, |(_, style)| *style)
        };
        let (mut pieces, mut start) = (Vec::new(), 0);
        for (at, change) in self.parser.parse_line(&format!("{line}\n"), set).ok()? {
            let end = at.min(line.len());
            if end > start {
                pieces.push((style(&self.scopes), line.get(start..end)?));
                start = end;
            }
            self.scopes.apply(&change).ok()?;
        }
        pieces.push((style(&self.scopes), line.get(start..)?));
        Some(pieces)
    }
}
