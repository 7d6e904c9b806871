//! The commands that print keys. They run outside the sandbox, so only the user may name one.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tenon_models::TokenCommand;
use tenon_types::config::{FieldKind, FieldType};
use tenon_types::{Fault, Secret, Secrets, lock};

use super::{Config, Credential, Fields, invalid};

/// By their text, so that all sessions share a token.
#[derive(Default)]
pub(super) struct TokenCommands(Mutex<BTreeMap<String, Arc<TokenCommand>>>);

impl Config {
    /// It never starts in a project, whose files could take the place of the programs that it names.
    pub(super) fn token_command(&self, command: &Secret) -> Arc<TokenCommand> {
        let new = || {
            let cwd = if self.home.is_dir() { self.home.clone() } else { "/".into() };
            Arc::new(TokenCommand::new(command.expose().into(), cwd, self.environment.variables.clone()))
        };
        Arc::clone(lock(&self.token_commands.0).entry(command.expose().into()).or_insert_with(new))
    }

    /// Adds the tokens that have been printed so far. Later ones reach the sessions by themselves.
    pub(crate) fn add_tokens(&self, secrets: &mut Secrets) {
        for token in lock(&self.token_commands.0).values().filter_map(|command| command.last_token()) {
            secrets.add_provider_key("API_KEY", &token);
        }
    }

    /// `--config` may name a file that came with a repository. One that keeps the user's whole home is their own.
    pub(super) fn refuse_repository_commands(&self, of_file: &mut Value) -> Result<(), Fault> {
        let has_command = Fields::values(Vec::new(), of_file).into_iter().any(|(_, kind, value)| {
            let credential = value.as_str().filter(|_| kind == FieldKind::Credential).map(Credential::parse);
            matches!(credential, Some(Ok(Credential::Command(_))))
        });
        if !has_command || self.file.parent() == Some(&self.home) {
            return Ok(());
        }
        let user_home = self.environment.get("HOME").and_then(|home| Path::new(home).canonicalize().ok());
        let file = tenon_host::scope::resolved(self.file.clone());
        let is_repository = |folder: &Path| {
            [".git", ".hg", ".jj", ".svn"].iter().any(|mark| folder.join(mark).exists())
                && Some(folder) != user_home.as_deref()
        };
        if !file.ancestors().any(is_repository) {
            return Ok(());
        }
        Err(invalid(format!(
            "{} is in a repository, so its `credentialRef` cannot be a command",
            file.display()
        ))
        .hint("Put the command in your own configuration, or pass it with --credential-ref."))
    }
}
