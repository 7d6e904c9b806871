//! Tells the model that a command met stand-ins for secrets, and which of its changes were not made.

use std::path::Path;

use tenon_sandbox::{Cause, Refusal, Sandbox, WorkTree};
use tenon_types::{Grant, text};

use super::PreparedCommand;
use super::capture::Output;
use super::hints::{Hint, way_to};
use crate::scope::Scope;

const MOST_FILES: usize = 5;
/// How a server turns down a stand-in, in lower case.
const TURNED_DOWN: &[&str] = &["401", "access denied", "api key", "authenticat", "password", "unauthorized"];
/// How a program fails on a stand-in for a key.
const UNUSABLE_KEY: &[&str] = &[
    "decoder routines",
    "decrypt",
    "invalidmessage",
    "key length",
    "key must be",
    "pem data",
    "pem routines",
    "private key",
];
const GIT: &str = " Tenon keeps such a file out of commits, so Git may call it ignored or unchanged here. For the \
                   user it is ignored only if a .gitignore says so.";
const COPY: &str =
    " `cp` skips such a file in this sandbox, and copies the rest. Use `cat FILE > COPY` for it.";

pub fn explain(
    scope: &Scope,
    sandbox: &Sandbox,
    prepared: &PreparedCommand,
    output: &Output,
    failed: bool,
) -> Option<Hint> {
    let (mut covered, refusals) = sandbox.covered();
    let show =
        |path: &Path| text::line(&path.strip_prefix(&scope.cwd).unwrap_or(path).to_string_lossy(), 200);
    let way = way_to(scope, Grant::Secrets, &prepared.grants, prepared.is_typed);
    if !refusals.is_empty() {
        let is_mended_by_grant =
            |it: &Refusal| matches!(it.cause, Cause::WouldLose | Cause::WouldExpose | Cause::WouldRevert);
        let grant = refusals.iter().any(is_mended_by_grant).then_some(Grant::Secrets);
        let each = refusals.iter().take(MOST_FILES).map(|Refusal { path, cause }| {
            let why = match cause {
                Cause::WouldLose => "that would lose a secret which no other file holds",
                Cause::WouldExpose => "that would put a secret where commands can read it",
                Cause::WouldRevert => "it has uncommitted changes that Git does not see here",
                Cause::ChangedMeanwhile => "the user has changed it meanwhile",
                Cause::Failed(error) => error,
            };
            format!("the change to {} was not made: {why}.", show(path))
        });
        return Some(Hint { text: Vec::from_iter(each.chain(grant.map(|_| way))).join(" "), grant });
    }
    let printed = (!covered.is_empty()).then(|| output.text())?;
    let is_turned_down = failed && {
        let printed = printed.to_lowercase();
        let has_network = prepared.grants.contains(&Grant::Network);
        TURNED_DOWN.iter().filter(|_| has_network).chain(UNUSABLE_KEY).any(|sign| printed.contains(sign))
    };
    let is_named = |path: &Path, text: &str| {
        let mut words = text.split(|letter: char| !letter.is_alphanumeric() && !"._-/".contains(letter));
        words.any(|word| word.ends_with(name_of(path)) && prepared.request.cwd.join(word) == path)
    };
    let says =
        |wanted| prepared.shown.split(|letter: char| !letter.is_alphanumeric()).any(|word| word == wanted);
    let is_git = says("git");
    let is_left_out = |path: &Path| {
        is_git && says("commit") && (printed.contains("nothing to commit") || WorkTree::is_tracked(path))
    };
    covered.retain(|path| {
        // A name before a colon is how a search shows a match.
        let is_printed = (failed || is_git || printed.contains(&format!("{}:", name_of(path))))
            && is_named(path, &printed);
        is_turned_down || is_printed || is_named(path, &prepared.shown) || is_left_out(path)
    });
    let shown: Vec<_> = covered.iter().take(MOST_FILES).map(|path| show(path)).collect();
    let mut text = format!(
        "commands see stand-ins for the secrets in {}, while the file itself has the real values. Reading \
         those is seldom needed. {way}",
        shown.join(", ")
    );
    if is_git {
        text += GIT;
    }
    if printed.contains("replaced while being copied") {
        text += COPY;
    }
    (!shown.is_empty()).then_some(Hint { text, grant: None })
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or("/")
}
