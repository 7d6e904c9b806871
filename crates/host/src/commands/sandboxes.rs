//! A session's sandboxes: the one that its commands share, and one for each that got more than they do.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tenon_sandbox::{Credentials, Level, Policy, Report, Sandbox, Witness};
use tenon_types::{Code, Fault, Grant, Grants, Object, ToolSpec};

use super::{Commands, PreparedCommand, denied, environment, outcome, unavailable};
use crate::lock;
use crate::tool::{blocking, parse};

/// The argument by which a command asks for more.
const GRANTS: &str = "grants";

#[derive(Clone)]
pub(super) struct Started {
    pub sandbox: Arc<Sandbox>,
    /// The grants with which commands share it. `None` if it ends with its one command.
    pub shared: Option<Grants>,
}

#[derive(Deserialize)]
struct GrantsInput {
    #[serde(default)]
    grants: Vec<ExtraGrant>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum ExtraGrant {
    Write,
    Git,
    Network,
    Secrets,
}

impl Commands {
    /// Where someone can be asked, a command's tool takes `grants`.
    pub(super) fn offering_grants(&self, mut spec: ToolSpec) -> ToolSpec {
        if self.scope.gate.is_some() && self.settings.confined {
            spec.input_schema["properties"][GRANTS] = json!({
                "type": "array",
                "items": {"type": "string", "enum": ["write", "git", "network", "secrets"]},
                "description": "Asks the user for what the sandbox would block. The command then runs apart \
                    from the others: it does not share their $TMPDIR or servers, and leaves no process behind",
            });
        }
        spec
    }

    /// The other arguments, and the grants that a call asks for.
    pub(super) fn take_grants<'a>(&self, input: &'a Object) -> Result<(Cow<'a, Object>, Grants), Fault> {
        if self.scope.gate.is_none() {
            return Ok((Cow::Borrowed(input), Grants::new()));
        }
        let wrong =
            |_| Fault::new(Code::INVALID_INPUT, "`grants` must be a list of write, git, network or secrets");
        let asked =
            parse::<GrantsInput>(input).map_err(wrong)?.grants.into_iter().filter(|_| self.settings.confined);
        let grants = asked.map(|grant| match grant {
            ExtraGrant::Write => Grant::Write,
            ExtraGrant::Git => Grant::Git,
            ExtraGrant::Network => Grant::Network,
            ExtraGrant::Secrets => Grant::Secrets,
        });
        let mut rest = input.clone();
        rest.remove(GRANTS);
        Ok((Cow::Owned(rest), grants.collect()))
    }

    /// The level of the running sandbox, or else the one that it would get.
    pub async fn level(&self) -> Result<Level, Fault> {
        let known = lock(&self.sandboxes).last().map(|started| started.sandbox.report().level);
        match known {
            Some(level) => Ok(level),
            None if !self.settings.confined => Ok(Level::Off),
            None => Ok(tenon_sandbox::probe(&self.settings.helper).await.map_err(unavailable)?.level),
        }
    }

    /// Whether a command, a background job or a process that one left behind may be running.
    pub fn is_busy(&self) -> bool {
        self.has_busy(|_| true)
    }

    /// The same for only some of the sandboxes.
    pub(crate) fn has_busy(&self, counts: impl Fn(&Report) -> bool) -> bool {
        lock(&self.sandboxes)
            .iter()
            .any(|Started { sandbox, .. }| sandbox.is_busy() && counts(sandbox.report()))
    }

    /// Who hears of each write in the sandboxes that start from now on.
    pub(crate) fn tell_of_writes(&self, witness: Arc<dyn Witness>) {
        self.witness.get_or_init(|| witness);
    }

    /// Whether this machine lets the witness hear. Only a sandbox can tell, so the shared one is started if
    /// there is none. If that fails, so will the command.
    pub(crate) async fn are_witnessed(&self) -> bool {
        let is_witnessed = |started: &Started| started.sandbox.report().is_witnessed;
        let known = lock(&self.sandboxes).last().map(is_witnessed);
        match known {
            Some(known) => known,
            None => self
                .sandbox(&mut PreparedCommand::bash("", PathBuf::new(), Duration::ZERO))
                .await
                .as_ref()
                .map_or(true, is_witnessed),
        }
    }

    pub(super) async fn start_sandbox(
        &self,
        policy: &Policy,
        grants: &Grants,
    ) -> Result<Sandbox, tenon_sandbox::Error> {
        let env = environment::for_commands(&self.settings, &self.scope.secrets, grants);
        Sandbox::start_witnessed(&self.settings.helper, policy, env, self.witness.get().cloned()).await
    }

    /// Ends the jobs and the sandboxes, and waits for that. The next command gets a new sandbox.
    pub(crate) async fn end_processes(&self) {
        let _changing = self.changing.lock().await;
        let mut restored = self.jobs.stop_all().await;
        let all = lock(&self.sandboxes).clone();
        for Started { sandbox, .. } in all {
            restored.extend(sandbox.close().await);
        }
        lock(&self.restored).extend(restored);
    }

    /// Ends every process. If Git's hooks or configuration had to be restored after processes were
    /// ended, it gives a notice for the user.
    pub async fn close(&self) -> Option<String> {
        self.end_processes().await;
        self.saved.close();
        let restored: Vec<PathBuf> = std::mem::take(&mut lock(&self.restored));
        outcome::restored_note(&restored)
    }

    /// The sandbox for a command, whose grants it completes with those that all commands have.
    pub(super) async fn sandbox(&self, prepared: &mut PreparedCommand) -> Result<Started, Fault> {
        let _changing = self.changing.lock().await;
        let common = self.scope.for_commands();
        prepared.grants.extend(&common);
        let shared = (prepared.grants == common || !self.settings.confined).then_some(common);
        self.find_secret_files().await?;
        let known = lock(&self.sandboxes).clone();
        for started in known {
            let is_outdated = started.sandbox.is_outdated().await;
            if !started.sandbox.is_alive() || is_outdated && !started.sandbox.is_busy() {
                let restored = started.sandbox.close().await;
                lock(&self.restored).extend(restored);
            } else if shared.is_some() && started.shared == shared && !is_outdated {
                return Ok(started);
            }
        }
        let policy = self.policy(&prepared.grants).await?;
        let sandbox = self.start_sandbox(&policy, &prepared.grants).await.map_err(unavailable)?;
        if shared.is_some() {
            self.saved.share_in(sandbox.report().temporary.clone());
        }
        let started = Started { sandbox: Arc::new(sandbox), shared };
        let mut all = lock(&self.sandboxes);
        // The result of a job that has ended is still explained by its sandbox.
        all.retain(|old| old.sandbox.is_alive() || Arc::weak_count(&old.sandbox) > 0);
        all.push(started.clone());
        Ok(started)
    }

    /// The policy and the environment that commands get, for a program that runs commands of its own.
    pub(crate) async fn terms(&self) -> Result<(Policy, Vec<(OsString, OsString)>), Fault> {
        let env = environment::for_commands(&self.settings, &self.scope.secrets, &self.scope.for_commands());
        self.find_secret_files().await?;
        Ok((self.policy(&self.scope.for_commands()).await?, env))
    }

    pub(super) async fn find_secret_files(&self) -> Result<(), Fault> {
        let files = Arc::clone(&self.secret_files);
        blocking(move || files.search()).await
    }

    pub(super) async fn policy(&self, grants: &Grants) -> Result<Policy, Fault> {
        let scope = self.scope.clone();
        let executables = self.reviewed.iter().flat_map(|pinned| pinned.executables());
        let folders: Vec<_> = scope.folders().cloned().collect();
        // The sandbox hides these by the same list, and there `sandbox.read` or an agent's login opens one.
        let credentials = Credentials { env: &self.settings.env, folders: &folders }.in_project();
        Ok(Policy {
            unconfined: !self.settings.confined,
            lifetime_lock: self.settings.lifetime_lock.clone(),
            limits: self.settings.limits,
            folders,
            write: grants.contains(&Grant::Write),
            git: grants.contains(&Grant::Git),
            // A message cannot carry a name that is not UTF-8.
            repositories: self
                .secret_files
                .repositories()
                .into_iter()
                .filter(|path| path.to_str().is_some())
                .collect(),
            network: grants.contains(&Grant::Network),
            read: self.settings.read.iter().cloned().chain(executables).collect(),
            agent_home: None,
            private: scope.private.iter().filter(|path| !credentials.contains(path)).cloned().collect(),
            denied_globs: scope.denied_paths.clone(),
            secret_files: (!grants.contains(&Grant::Secrets)).then(|| Arc::clone(&self.secret_files)),
            denied: if self.settings.confined && !scope.denied_paths.is_empty() {
                blocking(move || denied::paths(&scope)).await?
            } else {
                Vec::new()
            },
            newest_landlock: None,
        })
    }
}

impl Started {
    /// The sandbox, if it ends with its command.
    pub fn own(&self) -> Option<&Sandbox> {
        self.shared.is_none().then_some(&self.sandbox)
    }

    /// For a command that did not start after all.
    pub async fn abandon(&self, why: Fault) -> Fault {
        if let Some(sandbox) = self.own() {
            sandbox.close().await;
        }
        why
    }
}
