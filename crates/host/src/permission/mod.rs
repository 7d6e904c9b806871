//! The one place where a validated call is allowed, refused or put to the user.

mod mode;
mod rules;
pub(crate) mod shell;

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use tenon_types::{
    Action, Approval, Approver, Call, CancellationToken, Code, Fault, Grant, Grants, Intent, Permitted,
    Secrets, ToolResult, Verdict,
};

pub use self::mode::Mode;
use self::rules::SessionRules;
use crate::audit::Audit;
use crate::commands::Commands;
use crate::lock;
use crate::scope::Scope;
use crate::tool::{Proposal, lacks};

/// The user of an interactive session, and what they have decided so far.
pub struct ApprovalGate {
    approver: Arc<dyn Approver>,
    /// The system cannot confine commands, and the user has not waived that.
    asks_each_command: bool,
    state: Mutex<GateState>,
    /// Held while an effect runs, and while the processes of a wider mode are ended.
    running: tokio::sync::Mutex<()>,
}

struct GateState {
    mode: Mode,
    rules: SessionRules,
    /// Cancelled and replaced when the mode narrows.
    narrowed: CancellationToken,
}

/// The leave for one call to run.
#[derive(Default)]
pub(crate) struct Permit {
    /// The user was asked, which took time.
    pub was_asked: bool,
    revoked: CancellationToken,
}

impl ApprovalGate {
    pub fn new(approver: Arc<dyn Approver>, flags: &Grants, asks_each_command: bool) -> Self {
        let state = GateState {
            mode: Mode::of(flags),
            rules: SessionRules::default(),
            narrowed: CancellationToken::new(),
        };
        Self { approver, asks_each_command, state: state.into(), running: tokio::sync::Mutex::default() }
    }

    /// Logs its questions and their answers.
    #[must_use]
    pub fn audited(self, audit: &Audit) -> Self {
        Self { approver: audit.watching(self.approver), ..self }
    }

    fn mode(&self) -> Mode {
        lock(&self.state).mode
    }

    async fn decide(
        &self,
        scope: &Scope,
        call: &Call,
        proposal: &Proposal,
        must_ask: bool,
    ) -> Result<Permit, Fault> {
        let of_call = Action::Call { tool: call.name.clone(), input: Default::default() };
        let action = proposal.action.as_ref().unwrap_or(&of_call);
        let is_command = matches!(action, Action::Command { .. } | Action::Input { .. });
        let asks_anyway = is_command && self.asks_each_command;
        // A question that is open when the mode narrows is withdrawn, and the call decided anew.
        loop {
            let (permit, lacking, wanted) = {
                let state = lock(&self.state);
                if state.mode == Mode::ReadOnly {
                    return Err(read_only());
                }
                let given = if is_command { state.mode.for_commands(&scope.grants) } else { Grants::new() };
                let lacking = &(&proposal.needs | &given) - &state.mode.grants(&scope.grants);
                let permit = Permit { was_asked: false, revoked: state.narrowed.clone() };
                if lacking.is_empty() && !asks_anyway && !must_ask {
                    return Ok(permit);
                }
                let wanted = if asks_anyway { None } else { state.rules.missing(action, &lacking) };
                if wanted.as_ref().is_some_and(SessionRules::is_empty) {
                    return Ok(permit);
                }
                (permit, lacking, wanted)
            };
            let shown = proposal
                .action
                .clone()
                .unwrap_or_else(|| Action::Call { tool: call.name.clone(), input: call.input.clone() });
            let approval = Approval {
                call_id: call.id.clone(),
                action: masked(shown, &scope.secrets),
                grants: lacking,
                such_calls: wanted.as_ref().map(|rules| scope.secrets.mask(&rules.offer()).into_owned()),
            };
            let verdict = permit.revoked.run_until_cancelled(self.approver.approve(approval)).await;
            match verdict {
                Some(Verdict::Deny { note }) => return Err(denied(note)),
                Some(Verdict::NobodyToAsk) => return Err(nobody_to_ask()),
                _ if permit.revoked.is_cancelled() => continue,
                Some(Verdict::Session) => lock(&self.state).rules.add(wanted.unwrap_or_default()),
                Some(Verdict::Once) | None => {}
            }
            return Ok(Permit { was_asked: true, ..permit });
        }
    }

    /// Runs an effect unless the mode has narrowed since its permit, and cancels it if that happens.
    /// The effect heeds `stop`, which is a child of the turn's `cancel`.
    pub(crate) async fn under(
        &self,
        permit: Option<Permit>,
        cancel: &CancellationToken,
        stop: &CancellationToken,
        effect: impl Future<Output = ToolResult>,
    ) -> ToolResult {
        let _running = self.running.lock().await;
        let Some(Permit { revoked, .. }) = permit.filter(|permit| !permit.revoked.is_cancelled()) else {
            let fault = Fault::new(Code::PERMISSION_DENIED, "Not run: the user narrowed your permissions");
            return fault.into();
        };
        let watch = async {
            revoked.cancelled().await;
            stop.cancel();
            std::future::pending().await
        };
        let mut result: ToolResult = tokio::select! {
            biased;
            never = watch => never,
            result = effect => result,
        };
        if let Some(fault) = &mut result.error
            && fault.code == Code::TOOL_CANCELLED
            && !cancel.is_cancelled()
        {
            fault.message += ", because the user narrowed your permissions";
        }
        result
    }

    /// What the model is told of the mode.
    pub(crate) fn permitted(&self, flags: &Grants) -> Permitted {
        let mode = self.mode();
        Permitted { grants: mode.grants(flags), text: mode.describe(flags, self.asks_each_command) }
    }
}

impl fmt::Debug for ApprovalGate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApprovalGate").field("mode", &self.mode()).finish_non_exhaustive()
    }
}

impl Scope {
    /// Whoever can be asked.
    pub fn user(&self) -> Option<Arc<dyn Approver>> {
        self.gate.as_ref().map(|gate| Arc::clone(&gate.approver))
    }

    /// Whether a call can have the grant, at once or by asking.
    pub(crate) fn can_get(&self, grant: Grant) -> bool {
        self.gate.is_some() || self.grants.contains(&grant)
    }

    /// What every command gets now.
    pub(crate) fn for_commands(&self) -> Grants {
        self.gate.as_ref().map_or_else(|| self.grants.clone(), |gate| gate.mode().for_commands(&self.grants))
    }

    pub(crate) fn runs_commands_unasked(&self) -> bool {
        match &self.gate {
            Some(gate) => {
                !gate.asks_each_command && gate.mode().grants(&self.grants).contains(&Grant::Command)
            }
            None => self.grants.contains(&Grant::Command),
        }
    }

    /// What a command that the user typed gets beyond that.
    pub(crate) fn for_typed_commands(&self) -> Grants {
        self.gate.iter().filter(|gate| gate.mode() != Mode::ReadOnly).map(|_| Grant::Write).collect()
    }

    /// The leave for what the user typed, which is also withdrawn when the mode narrows.
    pub(crate) fn vouch(&self) -> Permit {
        let revoked = self.gate.as_ref().map(|gate| lock(&gate.state).narrowed.clone());
        Permit { was_asked: false, revoked: revoked.unwrap_or_default() }
    }

    /// With `must_ask`, no grant or mode covers the call.
    pub(crate) async fn decide(
        &self,
        call: &Call,
        proposal: &Proposal,
        must_ask: bool,
    ) -> Result<Permit, ToolResult> {
        match &self.gate {
            // A read is put to the user only if it has something to show.
            Some(gate) if proposal.intent != Intent::Read || proposal.action.is_some() => {
                let permit = gate.decide(self, call, proposal, must_ask).await?;
                if let (Some(change), false) = (&proposal.action, permit.was_asked)
                    && !change.changes().is_empty()
                {
                    gate.approver.inform(&call.id, masked(change.clone(), &self.secrets)).await;
                }
                Ok(permit)
            }
            _ => match proposal.needs.difference(&self.grants).next() {
                Some(grant) => Err(lacks(*grant, &call.name)),
                None => Ok(Permit::default()),
            },
        }
    }
}

/// What a live session may do. It works while a turn runs, and keeps no process alive.
#[derive(Clone)]
pub struct Permissions {
    pub(crate) scope: Arc<Scope>,
    pub(crate) commands: Weak<Commands>,
}

impl Permissions {
    pub fn mode(&self) -> Mode {
        self.scope.gate.as_ref().map_or_else(|| Mode::of(&self.scope.grants), |gate| gate.mode())
    }

    /// Takes effect when it is first polled. A narrower mode withdraws an open question and any approval
    /// not yet acted on, and ends every process of the session's commands, which this waits for. A
    /// session that is not interactive keeps the grants of its flags.
    pub async fn set_mode(&self, mode: Mode) {
        let Some(gate) = self.scope.gate.clone() else { return };
        {
            let mut state = lock(&gate.state);
            if mode >= std::mem::replace(&mut state.mode, mode) {
                return;
            }
            std::mem::take(&mut state.narrowed).cancel();
        }
        let Some(commands) = self.commands.upgrade() else { return };
        // A task of its own finishes even if the caller stops waiting.
        let ending = tokio::spawn(async move {
            let _running = gate.running.lock().await;
            commands.end_processes().await;
        });
        let _ = ending.await;
    }

    /// Those in force now, for which nothing is asked.
    pub fn grants(&self) -> Grants {
        let flags = &self.scope.grants;
        self.scope.gate.as_ref().map_or_else(|| flags.clone(), |gate| gate.mode().grants(flags))
    }

    /// What the user has allowed for the session, in words that follow "allow". Secrets are masked;
    /// control characters are not.
    pub fn remembered(&self) -> Vec<String> {
        let rules = self.scope.gate.iter().flat_map(|gate| lock(&gate.state).rules.words());
        rules.map(|words| self.scope.secrets.mask(&words).into_owned()).collect()
    }
}

fn masked(mut action: Action, secrets: &Secrets) -> Action {
    let mask_path = |path: &mut std::path::PathBuf| *path = (*secrets.mask(&path.to_string_lossy())).into();
    match &mut action {
        Action::Change { path, before, after } => {
            mask_path(path);
            before.iter_mut().chain(after).for_each(|text| secrets.mask_in_place(text));
        }
        Action::Changes { changes } => {
            *changes = changes.drain(..).map(|change| masked(change, secrets)).collect();
        }
        Action::Command { command, cwd, .. } => {
            mask_path(cwd);
            secrets.mask_in_place(command);
        }
        Action::Input { command, input } => {
            secrets.mask_in_place(command);
            secrets.mask_in_place(input);
        }
        Action::Call { input, .. } => secrets.mask_object(input),
    }
    action
}

fn read_only() -> Fault {
    Fault::new(Code::PERMISSION_DENIED, "The user has made this session read-only")
        .hint("Do what you can by reading, and say what you would change or run.")
}

fn nobody_to_ask() -> Fault {
    Fault::new(Code::PERMISSION_DENIED, "Nobody is there to approve this call, so it was not run")
        .hint("Do what you can without it, and tell the user.")
}

fn denied(note: Option<String>) -> Fault {
    let fault = Fault::new(Code::PERMISSION_DENIED, "The user denied this call, so it was not run");
    match note.as_deref().map(str::trim).filter(|note| !note.is_empty()) {
        Some(note) => fault.hint(format!("Their note: {note}")),
        None => fault.hint("Do not try it in another way. Go on without it, or ask what they want."),
    }
}
