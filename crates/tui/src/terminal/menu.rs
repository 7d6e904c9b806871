//! The choices below the prompt: files after `@`, commands after `/`, and earlier messages.

use std::ops::Range;

use ratatui::text::Line;
use tenon_session::PUNCTUATION;
use tenon_types::text;

use super::draft::Draft;
use crate::command::COMMANDS;
use crate::fuzzy;
use crate::render::Para;
use crate::render::theme::{ACCENT, DIM, PLAIN};

const MOST_CHOICES: usize = 50;

#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    File(String),
    Command(String),
    Model(String),
    History(String),
}

impl Query {
    /// What the text before the cursor asks for, and the part of it that a choice replaces.
    pub fn of(draft: &Draft) -> Option<(Self, Range<usize>)> {
        let before = draft.editor.before_cursor();
        let word = before.rsplit(char::is_whitespace).next().unwrap_or_default();
        let query = match (before.strip_suffix(word)?, word.split_at_checked(1)) {
            (start, _) if start.starts_with('!') => return None,
            ("/model ", _) => Self::Model(word.into()),
            ("", Some(("/", name))) if !name.contains('/') => Self::Command(name.into()),
            (_, Some(("@", name))) => Self::File(name.into()),
            _ => return None,
        };
        Some((query, before.len() - word.len()..before.len()))
    }
}

#[derive(Clone, Debug)]
pub struct MenuItem {
    pub label: String,
    pub about: String,
    /// What goes into the draft.
    pub text: String,
    /// Enter sends it at once.
    pub is_whole: bool,
}

impl MenuItem {
    fn new(label: &str, text: &str) -> Self {
        Self { label: label.into(), about: String::new(), text: text.into(), is_whole: false }
    }
}

pub struct Menu {
    pub query: Query,
    pub range: Range<usize>,
    /// `None` while they are looked for.
    pub choices: Option<Vec<MenuItem>>,
    pub selected: usize,
}

impl Menu {
    pub fn chosen(&self) -> Option<&MenuItem> {
        self.choices.as_ref()?.get(self.selected)
    }

    pub fn step(&mut self, by: isize) {
        let count = self.choices.as_ref().map_or(1, |choices| choices.len().max(1));
        self.selected = (self.selected + count).saturating_add_signed(by) % count;
    }

    pub fn rows(&self, width: u16, height: usize) -> Vec<Line<'static>> {
        let choices = match &self.choices {
            None => return vec![Para::new(DIM, "  Looking…").row(width)],
            Some(choices) if choices.is_empty() => {
                return vec![Para::new(DIM, "  Nothing matches").row(width)];
            }
            Some(choices) => choices,
        };
        let row = |(at, choice): (usize, &MenuItem)| {
            let (sign, style) = if at == self.selected { ("▸ ", ACCENT) } else { ("  ", PLAIN) };
            let label = format!("{sign}{:18} ", choice.label);
            let label = if choice.about.is_empty() { label.trim_end() } else { &label };
            Para::new(style, label).then(DIM, &choice.about).verbatim().row(width)
        };
        let skipped = (self.selected + 1).saturating_sub(height);
        choices.iter().enumerate().skip(skipped).take(height).map(row).collect()
    }
}

/// Tenon's own commands, and the skills, which are names with descriptions.
pub fn commands(query: &str, skills: &[(String, String)]) -> Vec<MenuItem> {
    let own = COMMANDS.iter().map(|command| MenuItem {
        label: command.usage(),
        about: command.about.into(),
        text: format!("/{} ", command.name),
        is_whole: !command.needs_argument(),
    });
    let skills = skills.iter().filter(|(name, _)| COMMANDS.iter().all(|command| command.name != name));
    let skills = skills.map(|(name, about)| MenuItem {
        label: format!("/{name}"),
        about: format!("Skill: {}", text::line(about, 200)),
        text: format!("/{name} "),
        is_whole: name == query,
    });
    let mut all: Vec<_> = own.chain(skills).collect();
    if query.is_empty() {
        return all;
    }
    all.sort_by_key(|choice| choice.text.len());
    fuzzy::best(query, &all, |choice| &choice.text[1..], MOST_CHOICES).into_iter().cloned().collect()
}

pub fn files(query: &str, files: &[String]) -> Vec<MenuItem> {
    let choice = |path: &String| match path.contains(char::is_whitespace) || path.ends_with(PUNCTUATION) {
        true => MenuItem::new(path, &format!("@\"{path}\" ")),
        false => MenuItem::new(path, &format!("@{path} ")),
    };
    let mut best = fuzzy::best(query, files, |path| path, MOST_CHOICES);
    best.splice(..0, files.iter().find(|path| *path == query));
    best.dedup();
    best.into_iter().map(choice).collect()
}

pub fn models(query: &str, models: &[String]) -> Vec<MenuItem> {
    let choice = |name: &String| MenuItem::new(name, name);
    fuzzy::best(query, models, |name| name, MOST_CHOICES).into_iter().map(choice).collect()
}

pub fn history(query: &str, history: &[String]) -> Vec<MenuItem> {
    let query = query.to_lowercase();
    let found = history.iter().filter(|earlier| text::head(earlier, 4096).to_lowercase().contains(&query));
    found.take(MOST_CHOICES).map(|earlier| MenuItem::new(&text::line(earlier, 300), earlier)).collect()
}
