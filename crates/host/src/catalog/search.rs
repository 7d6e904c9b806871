//! `ToolSearch`: how the model finds extension tools that are too many to offer, or are yet to come.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use tenon_types::{CallContext, Code, Fault, Object, ToolResult, ToolSpec, async_trait, text};

use super::{Catalog, CatalogEntry};
use crate::lock;
use crate::tool::{Tool, parse};

pub(super) const NAME: &str = "ToolSearch";
const MOST_FOUND: usize = 8;
const MOST_WORDS: usize = 32;
/// Of the names in its description.
const NAME_BYTES: usize = 4096;

pub(super) struct ToolSearch(pub Arc<Catalog>);

#[derive(Deserialize)]
struct ToolSearchInput {
    query: String,
}

pub(super) fn spec(hidden: &[&str], starting: &[String]) -> ToolSpec {
    let mut description = String::from(
        "Finds further tools by name or by what they do, and loads them so that you can call them.",
    );
    if !hidden.is_empty() {
        description +=
            &format!(" There are {}: {}.", hidden.len(), text::line(&hidden.join(", "), NAME_BYTES));
    }
    if !starting.is_empty() {
        let names = starting.join(", ");
        description +=
            &format!(" These servers are starting; search for one's name to wait for its tools: {names}.");
    }
    let query = json!({"type": "string", "description": "Exact names, or keywords"});
    let input_schema = json!({"type": "object", "properties": {"query": query}, "required": ["query"]});
    ToolSpec { name: NAME.into(), description, input_schema, read_only: true }
}

/// The best first. If the query names tools, it finds those alone.
fn rank(entries: &[Arc<CatalogEntry>], query: &str) -> Vec<Arc<CatalogEntry>> {
    let is_in_name = |letter: char| letter.is_alphanumeric() || "_-".contains(letter);
    let names: Vec<_> = query.split(|letter| !is_in_name(letter)).take(MOST_WORDS).collect();
    let is_named =
        |entry: &&Arc<CatalogEntry>| names.iter().any(|name| entry.spec.name.eq_ignore_ascii_case(name));
    if entries.iter().any(|entry| is_named(&entry)) {
        return entries.iter().filter(is_named).cloned().collect();
    }
    let texts: Vec<_> = entries
        .iter()
        .map(|entry| (entry.spec.name.to_lowercase(), entry.spec.description.to_lowercase()))
        .collect();
    let mut scores = vec![0; entries.len()];
    let words = query.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    for word in words.take(MOST_WORDS) {
        let word = word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word);
        let weight = |(name, about): &(String, String)| {
            3 * usize::from(name.contains(word)) + usize::from(about.contains(word))
        };
        let weights: Vec<_> = texts.iter().map(weight).collect();
        // A word counts the more, the fewer tools have it.
        let rarity = 1 + 100 * entries.len() / weights.iter().filter(|&&weight| weight > 0).count().max(1);
        scores.iter_mut().zip(weights).for_each(|(score, weight)| *score += weight * rarity);
    }
    let mut found: Vec<_> = scores.into_iter().zip(entries).filter(|(score, _)| *score > 0).collect();
    found.sort_by_key(|(score, _)| Reverse(*score));
    found.into_iter().map(|(_, entry)| Arc::clone(entry)).collect()
}

impl ToolSearch {
    /// Whether what is starting may be what the query is after.
    fn should_wait(&self, query: &str) -> bool {
        let state = lock(&self.0.state);
        state.starting.iter().any(|name| query.contains(&name.to_lowercase()))
            || rank(&state.joined, query).is_empty()
    }

    fn load(&self, query: &str) -> String {
        let state = &mut *lock(&self.0.state);
        let (usable, withheld): (Vec<_>, Vec<_>) =
            rank(&state.joined, query).into_iter().partition(|entry| self.0.is_usable(entry));
        let (best, rest) = usable.split_at(usable.len().min(MOST_FOUND));
        for entry in best {
            state.load(&entry.spec.name);
        }
        self.0.offer(state);
        let names = |entries: &[Arc<CatalogEntry>]| {
            let names: Vec<_> = entries.iter().map(|entry| entry.spec.name.as_str()).collect();
            text::line(&names.join(", "), NAME_BYTES)
        };
        let mut lines =
            vec![if best.is_empty() { "No tool was loaded." } else { "You can now call:" }.to_owned()];
        lines.extend(
            best.iter().map(|it| format!("{}: {}", it.spec.name, text::line(&it.spec.description, 160))),
        );
        for (lead, names) in [
            ("These match less well. Search for a name to load it", names(rest)),
            ("These match, but the user has not allowed them (--allow-tool)", names(&withheld)),
            ("Still starting", state.starting.join(", ")),
        ] {
            if !names.is_empty() {
                lines.push(format!("{lead}: {names}"));
            }
        }
        lines.join("\n")
    }
}

#[async_trait]
impl Tool for ToolSearch {
    fn spec(&self) -> ToolSpec {
        spec(&[], &[])
    }

    async fn run(&self, input: &Object, context: &CallContext) -> ToolResult {
        let query = match parse::<ToolSearchInput>(input) {
            Ok(input) => input.query.to_lowercase(),
            Err(fault) => return fault.into(),
        };
        self.0.refresh();
        if self.should_wait(&query) {
            let named = lock(&self.0.state)
                .starting
                .iter()
                .find(|name| query.contains(&name.to_lowercase()))
                .cloned();
            if context.cancel.run_until_cancelled(self.0.started(named.as_deref())).await.is_none() {
                return Fault::new(Code::TOOL_CANCELLED, "Cancelled while a server was starting").into();
            }
        }
        ToolResult::ok(self.load(&query))
    }
}
