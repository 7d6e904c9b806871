//! Syntax highlighting. Each UI gives the kinds its own colours.

use std::sync::{Arc, OnceLock};

use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

/// Longer lines, and lines after so many or nested deeper, stay plain: the grammars backtrack.
const LONGEST_LINE: usize = 240;
const MOST_LINES: usize = 1000;
const DEEPEST: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Comment,
    /// A string.
    Text,
    /// Also what is built in.
    Constant,
    Keyword,
    /// What is being defined.
    Name,
    Inserted,
    Deleted,
}

/// The first entry that fits the innermost scope decides.
const KINDS: [(&str, Kind); 19] = [
    ("comment", Kind::Comment),
    ("string", Kind::Text),
    ("constant", Kind::Constant),
    ("keyword.operator", Kind::Plain),
    ("keyword", Kind::Keyword),
    ("storage", Kind::Keyword),
    ("entity.name.tag", Kind::Keyword),
    ("entity.name", Kind::Name),
    ("entity.other.attribute-name", Kind::Constant),
    ("support.type", Kind::Constant),
    ("support.class", Kind::Constant),
    ("support.function", Kind::Constant),
    ("support.macro", Kind::Constant),
    ("variable.language", Kind::Constant),
    ("markup.inserted", Kind::Inserted),
    ("markup.deleted", Kind::Deleted),
    ("markup.heading", Kind::Name),
    ("markup.raw", Kind::Constant),
    ("meta.diff", Kind::Comment),
];

/// A shared handle on the grammars, which load on first use.
#[derive(Clone, Default)]
pub struct Syntaxes(Arc<OnceLock<Grammars>>);

struct Grammars {
    set: SyntaxSet,
    kinds: Vec<(Scope, Kind)>,
}

impl Syntaxes {
    fn grammars(&self) -> &Grammars {
        self.0.get_or_init(|| Grammars {
            set: SyntaxSet::load_defaults_newlines(),
            kinds: KINDS.iter().filter_map(|(name, kind)| Some((Scope::new(name).ok()?, *kind))).collect(),
        })
    }

    /// For a language's name or a file's extension, if there is a grammar for it or for one like it.
    pub fn highlighter(&self, language: &str) -> Option<Highlighter> {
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
pub struct Highlighter {
    syntaxes: Syntaxes,
    parser: ParseState,
    scopes: ScopeStack,
    left: usize,
}

impl Highlighter {
    /// Pieces that make up the whole of `line`.
    pub fn line<'a>(&mut self, line: &'a str) -> Vec<(Kind, &'a str)> {
        self.parse(line).unwrap_or_else(|| vec![(Kind::Plain, line)])
    }

    fn parse<'a>(&mut self, line: &'a str) -> Option<Vec<(Kind, &'a str)>> {
        self.left = self.left.checked_sub(1)?;
        if line.len() > LONGEST_LINE || self.scopes.len() > DEEPEST {
            return None;
        }
        let Grammars { set, kinds } = self.syntaxes.grammars();
        let kind = |scopes: &ScopeStack| {
            let of = |scope: &Scope| kinds.iter().find(|(prefix, _)| prefix.is_prefix_of(*scope));
            scopes.as_slice().iter().rev().find_map(of).map_or(Kind::Plain, |(_, kind)| *kind)
        };
        let mut pieces = Vec::new();
        let mut start = 0;
        for (at, change) in self.parser.parse_line(&format!("{line}\n"), set).ok()? {
            let end = at.min(line.len());
            if end > start {
                pieces.push((kind(&self.scopes), line.get(start..end)?));
                start = end;
            }
            self.scopes.apply(&change).ok()?;
        }
        pieces.push((kind(&self.scopes), line.get(start..)?));
        Some(pieces)
    }
}
