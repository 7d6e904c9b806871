//! An agent's process in its sandbox, and the lines of JSON to and from it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tenon_agent::Config;
use tenon_agent::config::DriverName;
use tenon_host::tool::blocking;
use tenon_sandbox::{Claim, Companion, Request, Sandbox};
use tenon_types::log::OrWarn;
use tenon_types::{Category, Fault, ModelError, text};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;

use super::dialect::AgentFailure;
use super::{AgentSetup, keys, known_agents, renewal};

const LINE_LIMIT: u64 = 64 << 20;
/// How many lines may wait for it to read them.
const UNREAD_LIMIT: usize = 1024;
/// How long it has to save its conversation after `SIGTERM`.
const GRACE: Duration = Duration::from_secs(3);

pub(super) struct Process {
    companion: Companion,
    has_own_home: bool,
    /// Without a home of its own, its turn to renew its login.
    claim: Option<Claim>,
    input: mpsc::Sender<Value>,
    is_input_full: bool,
    /// `None` stands for a line that is too long.
    output: mpsc::Receiver<Option<Value>>,
}

/// The path by which another process can start this program.
pub(super) fn tenon(config: &Config) -> PathBuf {
    let path =
        config.helper.read_link().ok().filter(|path| path.is_absolute()).unwrap_or(config.helper.clone());
    // After an upgrade, the new program is in the old one's place.
    path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map_or(path.clone(), PathBuf::from)
}

/// What must be readable for a program to run: itself, and the npm packages that it came with.
fn installation(program: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let real = program.canonicalize().ok().filter(|real| program.is_absolute() && real.is_file());
    let packages = real
        .as_ref()
        .and_then(|real| real.ancestors().filter(|above| above.ends_with("node_modules")).last());
    [packages.map(Path::to_owned), real.as_ref().map(|_| program.into())].into_iter().flatten()
}

impl Process {
    pub async fn start(setup: &Arc<AgentSetup>, arguments: Vec<String>) -> Result<Self, Fault> {
        let name = &setup.program.name;
        let failed = |cause: &dyn std::fmt::Display| {
            Fault::from(ModelError::new(
                Category::Runtime,
                format!("The agent {name} cannot be started: {cause}"),
            ))
            .hint("`tenon doctor` checks the agents and the sandbox.")
            .or_shortage()
        };
        let (mut policy, env) = setup.host.terms().await?;
        let own = Arc::clone(setup);
        let prepared = blocking(move || {
            let known = known_agents::of(&own.program);
            let program = own.config.locate(&own.program)?;
            own.scope.secrets.learn(&known.secrets(&own));
            let files = own.program.fields.args.iter().map(Path::new).chain([&*program, &*own.tenon]);
            policy.read.extend(files.flat_map(installation));
            policy.network = true;
            let agent_home =
                (!policy.unconfined).then(|| known.make_home(&own, renewal::logins(&own))).transpose();
            let claim = policy.unconfined.then(|| renewal::claim_at_start(&own)).flatten();
            // Codex uses a variable only for a provider whose settings name it.
            let passed_over =
                keys::passed_over(&own).filter(|_| own.program.fields.driver != DriverName::Codex);
            Ok::<_, Fault>((program, policy, agent_home, claim, passed_over))
        });
        let (program, mut policy, agent_home, claim, passed_over) = prepared.await??;
        policy.agent_home =
            agent_home.map_err(|error| failed(&format!("{}: {error}", setup.home.display())))?;
        let has_own_home = policy.agent_home.is_some();
        let mut env = environment(setup, env, has_own_home);
        env.retain(|name, _| passed_over.is_none_or(|key| name != key));
        let sandbox =
            Sandbox::start(&setup.config.helper, &policy, env).await.map_err(|error| failed(&error))?;
        if !sandbox.report().unix_sockets {
            return Err(failed(
                &"this system's sandbox allows no Unix sockets, so its role's tools are out of reach",
            )
            .hint(
                "Allow user namespaces. Inside a container that you trust, start the task with --no-sandbox.",
            ));
        }
        let arguments = setup.program.fields.args.iter().cloned().chain(arguments).collect();
        let cwd = setup.scope.cwd.clone();
        let renews_in = policy.agent_home.map(|agent_home| agent_home.home);
        let request = Request { program, arguments, cwd, grace: GRACE, renews_in, ..Request::default() };
        let (companion, stdout, mut stdin) =
            Companion::start_in(sandbox, &request).await.map_err(|error| failed(&error))?;
        let (input, mut unwritten) = mpsc::channel::<Value>(UNREAD_LIMIT);
        let (read, output) = mpsc::channel(4);
        tokio::spawn(async move {
            while let Some(line) = unwritten.recv().await
                && stdin.write_all(format!("{line}\n").as_bytes()).await.is_ok()
            {}
        });
        tokio::spawn(read_lines(stdout, read));
        Ok(Self { companion, has_own_home, claim, input, is_input_full: false, output })
    }

    /// Comes before its first prompt to this model.
    pub async fn prepare_renewal(
        &mut self,
        setup: &Arc<AgentSetup>,
        model: Option<&str>,
    ) -> Result<(), Fault> {
        self.claim = renewal::announce(setup, model, self.has_own_home).await?.or(self.claim.take());
        Ok(())
    }

    /// It never waits. That the agent has gone is learnt from [`Self::next`].
    pub fn send(&mut self, line: Value) {
        self.is_input_full |= matches!(self.input.try_send(line), Err(mpsc::error::TrySendError::Full(_)));
    }

    /// The next message, or `None` at the end of its output. The future may be dropped.
    pub async fn next(&mut self) -> Option<Result<Value, AgentFailure>> {
        if self.is_input_full {
            return Some(Err(AgentFailure::new(
                Category::Runtime,
                "It asks on, but does not read the answers",
            )));
        }
        let words = || format!("It sent a line of over {} MiB, or a million values", LINE_LIMIT >> 20);
        let too_long = || AgentFailure::new(Category::Runtime, words());
        Some(self.output.recv().await?.ok_or_else(too_long))
    }

    /// Why its output has ended.
    pub async fn why_it_ended(&self) -> AgentFailure {
        self.companion.end(GRACE).await;
        let message = match (self.companion.obstacle(), self.companion.exit()) {
            (Some(obstacle), _) => format!("It could not be started: {obstacle}"),
            (_, exit) => format!("It gave no result: {}", exit.as_deref().unwrap_or("it closed its output")),
        };
        AgentFailure::new(Category::Runtime, message + &self.stderr_tail())
    }

    /// The end of its stderr, as a further sentence.
    pub fn stderr_tail(&self) -> String {
        let words = self.companion.last_words();
        if words.is_empty() { words } else { format!(". Its last words: {}", text::plain(&words)) }
    }

    /// Returns once it and all that it started have gone.
    pub async fn end(self) {
        drop((self.input, self.output));
        self.companion.end(Duration::ZERO).await;
    }
}

/// That of commands, with the agent's own keys and settings.
fn environment(
    setup: &AgentSetup,
    of_commands: Vec<(OsString, OsString)>,
    has_own_home: bool,
) -> BTreeMap<OsString, OsString> {
    let known = known_agents::of(&setup.program);
    let fields = &setup.program.fields;
    let keys = known_agents::key_variables(&setup.program);
    let keys = keys.iter().filter_map(|name| Some((name.as_str(), setup.config.environment.get(name)?)));
    // Claude Code takes its servers on the command line, which other users can read. They inherit this.
    let token = (fields.driver == DriverName::Claude)
        .then(|| (setup.tools.variable.0, setup.tools.variable.1.expose()));
    let own = fields.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let added = keys.chain(known.env.iter().copied()).chain(own).chain(token);
    let mut env: BTreeMap<_, _> =
        of_commands.into_iter().chain(added.map(|(name, value)| (name.into(), value.into()))).collect();
    env.retain(|name, _| !(has_own_home && known.folder.is_some_and(|(_, variable)| name == variable)));
    known_agents::adjust(setup, &mut env);
    env
}

/// Passes on the lines that are JSON objects. It reads to the end in any case, so that no write blocks.
async fn read_lines(stdout: pipe::Receiver, lines: mpsc::Sender<Option<Value>>) {
    let mut stdout = BufReader::new(stdout);
    loop {
        let mut line = Vec::new();
        let read = (&mut stdout).take(LINE_LIMIT).read_until(b'\n', &mut line).await;
        match read.or_warn("read an outside agent's output") {
            Some(0) | None => return,
            Some(length) if length as u64 == LINE_LIMIT || text::has_too_many_values(&line) => {
                drop(lines.send(None).await)
            }
            Some(_) => {
                text::mend_surrogates(&mut line);
                if let Ok(message @ Value::Object(_)) = serde_json::from_str(&String::from_utf8_lossy(&line))
                {
                    let _ = lines.send(Some(message)).await;
                }
            }
        }
    }
}
