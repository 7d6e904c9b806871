//! The host on this machine: one catalog, one permission check, and one way out for every result.

mod extensions;
mod outside_agent;
mod session;
mod subagent;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_types::{
    Call, CallContext, CallId, CancellationToken, Code, Fault, FileIntent, FileState, Grant, Host, Intent,
    Materials, Object, Permitted, SessionId, ToolResult, ToolSpec, TurnId, async_trait, text,
};

use self::subagent::AgentTool;
pub use self::subagent::SubagentSetup;
use crate::audit::Audit;
use crate::catalog::{Catalog, CatalogEntry};
use crate::checkpoints::{self, Sight, Tracker};
use crate::commands::{CommandSettings, Commands, Programs};
use crate::files::{APPLY_PATCH, FILE_CHANGED, Files, SessionParts};
use crate::permission::Permit;
use crate::project::Project;
use crate::scope::Scope;
use crate::tool::{Proposal, Tool};
use crate::{WriteListener, lock};

/// The most that a model gets of an error's own words.
const MESSAGE_LIMIT: usize = 8 * 1024;

/// A built-in tool, as the configuration names it. `bash` includes `Job`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolName {
    Read,
    List,
    Find,
    Search,
    Write,
    Edit,
    Bash,
    Command,
    ProjectContext,
    ProjectMemory,
    WebSearch,
    Agent,
    Todo,
    AskUser,
}

impl ToolName {
    fn covers(self, tool: &str) -> bool {
        let tools: &[&str] = match self {
            Self::Read => &["Read"],
            Self::List => &["ListFiles"],
            Self::Find => &["Find"],
            Self::Search => &["Search"],
            Self::Write => &["Write"],
            Self::Edit => &["Edit"],
            Self::Bash => &["Bash", "Job"],
            Self::Command => &["Command"],
            Self::ProjectContext => &["ProjectContext"],
            Self::ProjectMemory => &["ProjectMemory"],
            Self::WebSearch => &["WebSearch"],
            Self::Agent => &["Agent"],
            Self::Todo => &["Todo"],
            Self::AskUser => &["AskUser"],
        };
        tools.contains(&tool)
    }
}

pub struct HostSettings {
    pub commands: CommandSettings,
    /// `None` is all of them.
    pub tools: Option<Vec<ToolName>>,
    /// Tenon's home, which holds the user's own guidance and skills.
    pub home: PathBuf,
    /// They join the catalog, whatever `tools` says.
    pub further_tools: Vec<Arc<dyn Tool>>,
    /// Globs of the names of tools whose calls need no approval.
    pub allowed_tools: Vec<String>,
    /// The state folder, for a host that keeps checkpoints. Only such a one finds out what commands change.
    pub checkpoints_in: Option<PathBuf>,
}

pub struct LocalHost {
    scope: Arc<Scope>,
    files: Arc<Files>,
    commands: Arc<Commands>,
    project: Arc<Project>,
    changes: Arc<Tracker>,
    checkpoints_in: Option<PathBuf>,
    commands_write: bool,
    catalog: Arc<Catalog>,
    /// For the effect that was prepared last. Effects take turns.
    permit: Mutex<Option<(CallId, Permit)>>,
    /// The call of this turn that the user typed, and the tool for it.
    typed: Mutex<Option<CallId>>,
    shell: Arc<dyn Tool>,
    audit: Audit,
    session: OnceLock<SessionId>,
    turn: Mutex<Option<TurnId>>,
    write_listener: OnceLock<Arc<dyn WriteListener>>,
    /// The names of those that no subagent gets.
    role_tools: Vec<String>,
    /// Its calls are a part of its parent's turn, which it neither begins nor ends.
    is_subagent: bool,
}

impl LocalHost {
    /// Starts nothing. An error is one of the configuration.
    pub fn new(scope: Arc<Scope>, settings: HostSettings) -> Result<Self, Fault> {
        let is_chosen = |tool: &str| {
            settings.tools.as_ref().is_none_or(|names| match tool {
                APPLY_PATCH => names.contains(&ToolName::Edit) && names.contains(&ToolName::Write),
                _ => names.iter().any(|name| name.covers(tool)),
            })
        };
        let helper = settings.commands.helper.clone();
        let has_shell = is_chosen("Bash") && settings.commands.reviewed.is_none();
        let files = Files::new(Arc::clone(&scope))?;
        let is_confined = settings.commands.confined && settings.allowed_tools.is_empty();
        let commands_write =
            settings.checkpoints_in.is_some() && (scope.can_get(Grant::Write) || !is_confined);
        let commands = Commands::new(Arc::clone(&scope), settings.commands, Arc::clone(&files.secret_files))?;
        let changes = Arc::new(Tracker::new(Arc::clone(&scope)));
        if commands_write {
            commands.tell_of_writes(changes.witness());
        }
        files.join(SessionParts {
            commands: Arc::downgrade(&commands),
            has_shell,
            saved: Arc::clone(&commands.saved),
            helper,
            made_in_turn: Box::new(changes.made_in_turn()),
        });
        let project = Project::new(&scope, &files, settings.home, is_chosen);
        let tools = [files.tools(), commands.tools(), project.tools(), crate::conversation::tools(&scope)];
        let tools = tools.into_iter().flatten().chain([Arc::new(AgentTool(Arc::clone(&project))) as _]);
        let further = settings.further_tools.iter().map(|tool| tool.spec().name);
        let role_tools = further.filter(|name| !ToolName::WebSearch.covers(name)).collect();
        let chosen = tools.map(CatalogEntry::of).filter(|entry| is_chosen(&entry.spec.name));
        let built_in = chosen.chain(settings.further_tools.into_iter().map(CatalogEntry::of)).collect();
        let catalog = Catalog::new(Arc::clone(&scope), built_in, &settings.allowed_tools)?.into();
        Ok(Self {
            changes,
            commands_write,
            checkpoints_in: settings.checkpoints_in,
            session: OnceLock::new(),
            turn: Mutex::default(),
            write_listener: OnceLock::new(),
            typed: Mutex::default(),
            audit: Audit::default(),
            shell: commands.for_user(),
            scope,
            files,
            commands,
            project,
            catalog,
            permit: Mutex::default(),
            role_tools,
            is_subagent: false,
        })
    }

    /// Logs its calls. An interactive session's [`crate::ApprovalGate`] must log to the same.
    #[must_use]
    pub fn audited(self, audit: Audit) -> Self {
        Self { audit, ..self }
    }

    /// For an extension that runs programs of its own.
    pub fn programs(&self) -> Programs {
        Programs(Arc::clone(&self.commands))
    }

    /// Keeps the project's guidance, skills and memory from a session that has no work there.
    pub fn ignore_project(&self) {
        self.project.ignore();
    }

    /// The tool of a call that may go to it.
    fn admit(&self, call: &Call) -> Result<Arc<CatalogEntry>, Box<ToolResult>> {
        if self.is_typed(call) {
            return Ok(CatalogEntry::of(Arc::clone(&self.shell)).into());
        }
        let Some(entry) = self.catalog.find(&call.name) else {
            let offered = self.tools();
            let names: Vec<_> = offered.iter().map(|tool| tool.name.as_str()).collect();
            let fault =
                Fault::new(Code::UNKNOWN_TOOL, format!("There is no tool {:?}", text::line(&call.name, 80)));
            return Err(Box::new(fault.hint(format!("The tools are: {}.", names.join(", "))).into()));
        };
        if let Some(grant) = entry.needs.filter(|grant| !self.scope.can_get(*grant)) {
            return Err(Box::new(crate::tool::lacks(grant, &call.name)));
        }
        if !self.catalog.is_usable(&entry) {
            self.audit.lacks_approval(call);
            return Err(Box::new(self.catalog.unapproved(&call.name)));
        }
        if texts_in(&call.input).any(|text| self.scope.secrets.holds_provider_key(text)) {
            let fault = Fault::new(
                Code::PERMISSION_DENIED,
                "The arguments hold a provider's key, which no tool may get",
            );
            return Err(Box::new(fault.hint("Leave the key out.").into()));
        }
        texts_in(&call.input).for_each(|text| self.scope.secrets.spare_tokens_in(text));
        Ok(entry)
    }

    /// Validates a call, and works out all that it needs.
    async fn propose(&self, tool: &dyn Tool, call: &Call) -> Result<Proposal, ToolResult> {
        let mut proposal = tool.prepare(&call.input).await?;
        match &proposal.intent {
            Intent::Read => {}
            intent if !intent.files().iter().all(|file| self.can_record(&file.path)) => {
                let message =
                    "The file's real name is not UTF-8 or holds a secret, so its change cannot be recorded";
                return Err(Fault::new(Code::INVALID_INPUT, message)
                    .hint("Change it with a command.")
                    .into());
            }
            _ => proposal.needs.extend(tool.needs()),
        }
        Ok(proposal)
    }

    async fn allow(&self, call: &Call) -> Result<Intent, ToolResult> {
        if !self.catalog.is_built_in(&call.name) {
            self.catalog.started(Some(&call.name)).await;
        }
        let entry = self.admit(call).map_err(|refusal| *refusal)?;
        let tool = &*entry.tool;
        let paths = ["path", "cwd"].into_iter().filter_map(|name| call.input.get(name)?.as_str());
        paths.filter(|_| call.name != "ProjectContext").for_each(|path| self.project.touch(path));
        let proposal = self.propose(tool, call).await?;
        proposal.intent.files().iter().for_each(|file| self.project.touch(&file.path.to_string_lossy()));
        let permit = match self.is_typed(call) {
            true => self.scope.vouch(),
            false => self.scope.decide(call, &proposal, self.catalog.must_ask(&entry)).await?,
        };
        if permit.was_asked && self.propose(tool, call).await? != proposal {
            let message = "Not run: its file or folder changed while the user was being asked";
            return Err(Fault::new(FILE_CHANGED, message).hint("Look again, then repeat the call.").into());
        }
        if proposal.intent != Intent::Read {
            *lock(&self.permit) = Some((call.id.clone(), permit));
        }
        Ok(proposal.intent)
    }

    async fn carry_out(&self, call: &Call, intent: &Intent, cancel: &CancellationToken) -> ToolResult {
        let entry = match self.admit(call) {
            Ok(entry) => entry,
            Err(refusal) => return self.release(*refusal),
        };
        let mut context = CallContext::new(call.id.clone(), intent.clone(), cancel.clone());
        context.session_id = self.session.get().cloned();
        context.turn_id = lock(&self.turn).clone();
        let run = entry.tool.run(&call.input, &context);
        self.release(match intent {
            Intent::Read => run.await,
            Intent::File(_) | Intent::Files { .. } => {
                let paths = intent.files().iter().map(|file| file.path.clone()).collect();
                let run = self.with_listener(intent.files(), run);
                self.changes.files(paths, cancel, run, || self.is_busy(Sight::Witnessed)).await
            }
            Intent::Opaque => self.watching(entry.tool.runs_in_sandbox(), cancel, run).await,
        })
    }

    async fn with_listener(
        &self,
        files: &[FileIntent],
        change: impl Future<Output = ToolResult>,
    ) -> ToolResult {
        let Some(listener) = self.write_listener.get() else { return change.await };
        let written = || files.iter().filter(|file| file.after.is_some());
        for file in written() {
            listener.before_write(&file.path).await;
        }
        let mut result = change.await;
        if result.error.is_none() {
            for file in written() {
                let Some(remark) = listener.remark_on(&file.path).await else { continue };
                if files.len() > 1 {
                    result.text += &format!("\n\nAbout {}:", self.files.show(&file.path));
                }
                result.text += &remark;
            }
        }
        result
    }

    /// Masks and caps a result.
    fn release(&self, mut result: ToolResult) -> ToolResult {
        let fit = |words: &mut String, limit| {
            self.scope.secrets.learn_from(&*words);
            self.scope.secrets.mask_in_place(words);
            if words.len() > limit {
                let advice = self.commands.saved.save(words).unwrap_or("Ask for a smaller part.".into());
                *words = text::clip(words, limit, &advice).into_owned();
            }
        };
        if let Some(Fault { message, hint, .. }) = &mut result.error {
            std::iter::once(message).chain(hint).for_each(|words| fit(words, MESSAGE_LIMIT));
        }
        fit(&mut result.text, text::RESULT_LIMIT);
        result.output.iter_mut().for_each(|output| self.scope.secrets.mask_object(output));
        result.file = result.file.filter(|file| self.can_record(&file.path));
        result
    }

    /// The log holds only text, and no secret.
    fn can_record(&self, path: &Path) -> bool {
        path.to_str().is_some_and(|path| !self.scope.secrets.holds_secret(path))
    }

    async fn watching(
        &self,
        runs_in_sandbox: bool,
        cancel: &CancellationToken,
        effect: impl Future<Output = ToolResult>,
    ) -> ToolResult {
        if !self.commands_write {
            return effect.await;
        }
        let sight = if runs_in_sandbox && self.commands.are_witnessed().await {
            Sight::Witnessed
        } else {
            Sight::Unseen
        };
        self.changes.effect(sight, cancel, effect, |sight| self.is_busy(sight)).await
    }

    fn is_busy(&self, sight: Sight) -> bool {
        self.commands.has_busy(|report| report.is_witnessed == (sight == Sight::Witnessed))
    }
}

/// Every string in a call's arguments, names too.
fn texts_in(fields: &Object) -> impl Iterator<Item = &str> {
    let mut texts = Vec::from_iter(fields.keys());
    let mut values = Vec::from_iter(fields.values());
    while let Some(value) = values.pop() {
        match value {
            Value::String(text) => texts.push(text),
            Value::Array(items) => values.extend(items),
            Value::Object(fields) => {
                texts.extend(fields.keys());
                values.extend(fields.values());
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
    texts.into_iter().map(String::as_str)
}

#[async_trait]
impl Host for LocalHost {
    fn tools(&self) -> Arc<[ToolSpec]> {
        self.catalog.offered()
    }

    fn normalise(&self, call: &mut Call) {
        let entries = self.catalog.entries();
        let offered = self.catalog.offered();
        let tools: Vec<_> = entries.iter().map(|entry| &entry.spec).chain(offered.iter()).collect();
        crate::normalise::normalise(call, &tools, |name| self.catalog.is_built_in(name));
    }

    async fn prepare(&self, call: &Call) -> Result<Intent, ToolResult> {
        let decide = async { self.allow(call).await.map_err(|refusal| self.release(refusal)) };
        self.audit.deciding(call, self.is_typed(call), decide).await
    }

    async fn run(&self, call: &Call, intent: &Intent, cancel: &CancellationToken) -> ToolResult {
        let Some(gate) = self.scope.gate.as_ref().filter(|_| *intent != Intent::Read) else {
            return self.audit.finished(call, self.carry_out(call, intent, cancel).await).await;
        };
        let permit = lock(&self.permit).take().filter(|(id, _)| *id == call.id).map(|(_, permit)| permit);
        let stop = cancel.child_token();
        let result = gate.under(permit, cancel, &stop, self.carry_out(call, intent, &stop)).await;
        self.audit.finished(call, result).await
    }

    async fn output(&self) -> String {
        self.commands.live.next().await
    }

    async fn check(&self, command: &str, cancel: &CancellationToken) -> ToolResult {
        self.release(self.watching(true, cancel, self.commands.check(command, cancel)).await)
    }

    async fn settle(&self, files: &[FileIntent]) -> ToolResult {
        self.release(self.files.settle(files).await)
    }

    fn remember(&self, files: &[FileState], sources: &[&str]) {
        files.iter().for_each(|file| self.files.remember(file));
        // In a session that is not interactive, the project retracts them like any source that is gone.
        let is_project = |source: &&str| {
            *source != checkpoints::SOURCE && (self.scope.gate.is_none() || *source != Permitted::SOURCE)
        };
        self.project
            .remember(&self.catalog.remember(sources).into_iter().filter(is_project).collect::<Vec<_>>());
    }

    fn begin_turn(&self, id: &TurnId) {
        if self.is_subagent {
            return;
        }
        *lock(&self.turn) = Some(id.clone());
        self.changes.begin_turn(id);
        self.audit.begin_turn(id);
    }

    async fn ready(&self) -> Result<(), Fault> {
        self.catalog.ready().await
    }

    async fn materials(&self) -> Result<Materials, Fault> {
        if let Some(listener) = self.write_listener.get().filter(|_| !self.is_subagent) {
            listener.before_step();
        }
        let mut materials = self.project.materials().await?;
        let pending = self.catalog.take_materials();
        materials.changed.extend(pending.changed);
        materials.warnings.extend(pending.warnings.into_iter().chain(self.audit.warnings()));
        if !self.is_subagent {
            materials.changed.extend(self.changes.before_step(|| self.is_busy(Sight::Unseen)).await);
        }
        Ok(Materials {
            permitted: self.scope.gate.as_ref().map(|gate| gate.permitted(&self.scope.grants)),
            ..materials
        })
    }

    async fn finish_turn(&self) -> Vec<PathBuf> {
        if self.is_subagent {
            return Vec::new();
        }
        self.project.finish_turn();
        self.files.finish_turn();
        *lock(&self.typed) = None;
        self.audit.finish_turn().await;
        let changed = self.changes.finish_turn(self.is_busy(Sight::Witnessed)).await;
        changed
            .iter()
            .map(|path| self.scope.secrets.mask(&path.to_string_lossy()).into_owned().into())
            .collect()
    }
}
