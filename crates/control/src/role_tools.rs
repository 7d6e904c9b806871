//! A role's operations as its agent's tools.

use std::sync::Arc;

use serde_json::{Value, json};
use tenon_agent::Config;
use tenon_drivers::{LentTools, ServeTools};
use tenon_ops::*;
use tenon_tasks::{Board, IntegrationState, RoleSession, Seat, TaskState, code};
use tenon_types::{
    CallContext, Fault, Object, Secret, Tool, ToolResult, ToolSpec, TurnEffect, async_trait, layout,
};

use crate::Result;
use crate::caller::{Caller, role_of};
use crate::conversation::RoleToken;
use crate::services::Services;
use crate::task::LoadedTask;
use crate::tasks::LoadedTasks;
use crate::workspaces::Workspaces;

/// Of a change's answer, an agent needs no more than these.
const ESSENTIALS: &[&str] =
    &["id", "status", "stage", "runs", "run", "verdict", "contextRef", "flaky", "takenIn"];
/// The operations after which it is for others to act.
const HANDOVERS: &[&str] = &[
    QuestionAsk::PATH,
    ReviewRequest::PATH,
    RunRetry::PATH,
    WorkDispatch::PATH,
    WorkReject::PATH,
    WorkSynthesize::PATH,
];
/// The argument by which a call does not end the turn.
const KEEP_WORKING: &str = "keep_working";

struct RoleTool {
    operation: &'static OperationSpec,
    spec: ToolSpec,
    /// The arguments that the agent's seat gives.
    implied: Object,
    seat: Seat,
    /// Only the turn of Tenon's own agent can be ended by a result.
    is_native: bool,
    token: String,
    tasks: Arc<LoadedTasks>,
    workspaces: Arc<Workspaces>,
}

pub(crate) fn all(
    tasks: &Arc<LoadedTasks>,
    task: &LoadedTask,
    token: &RoleToken,
    session: &RoleSession,
    roles: &[String],
) -> Vec<Arc<dyn Tool>> {
    let seat = session.seat;
    let role = role_of(seat);
    let projects = task.board().task().plan.projects.len();
    let is_native = session.agent.is_native();
    let tools = tenon_ops::specs().filter(|spec| spec.roles.contains(&role)).map(|operation| {
        let (mut spec, implied) = operation.tool(role, projects, roles);
        if is_native && (HANDOVERS.contains(&operation.path) || operation.path == WorkAccept::PATH) {
            spec.input_schema["properties"][KEEP_WORKING] = json!({"type": "boolean"});
        }
        let value = |name| if name == "task" { task.id.to_string() } else { seat.actor().to_string() };
        Arc::new(RoleTool {
            operation,
            spec,
            implied: implied.into_iter().map(|name| (name.into(), value(name).into())).collect(),
            seat,
            is_native,
            token: token.secret.clone(),
            tasks: Arc::clone(tasks),
            workspaces: Arc::clone(&task.workspaces),
        }) as Arc<dyn Tool>
    });
    tools.collect()
}

#[async_trait]
impl Tool for RoleTool {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    fn is_offered(&self) -> bool {
        self.seat != Seat::Leader || is_of_use(self.operation.path, &self.workspaces.store.board())
    }

    async fn run(&self, given: &Object, context: &CallContext) -> ToolResult {
        let mut input = self.implied.clone();
        input.extend(self.operation.normalize(given.clone()));
        let mut keeps_working = input.remove(KEEP_WORKING).is_some_and(|it| it == true || it == "true");
        let mut output =
            Caller::role(&self.tasks, &self.token, self.operation.path, input, &context.cancel).await;
        if self.operation.effect == Effect::Change {
            output.iter_mut().for_each(keep_essentials);
        }
        let mut result = answer_for_agent(output.as_ref().map_err(Fault::clone));
        // The Leader's merges can end its jobs.
        if self.seat == Seat::Leader {
            result.text += self.workspaces.leader_jobs.take_notice();
            let untold = self.workspaces.untold.take(&self.workspaces.store.board());
            result.text += &crate::left_out::section(untold.iter());
            // Or the task could be completed before it has read that.
            keeps_working |= !untold.is_empty();
        }
        if self.is_native && keeps_working {
            result.turn = Some(TurnEffect::Continues);
        } else if self.is_native && self.leaves_nothing_to_do(&output) {
            result.turn = Some(TurnEffect::Ends);
        }
        result
    }
}

impl RoleTool {
    fn leaves_nothing_to_do(&self, output: &Result<Value>) -> bool {
        let board = self.workspaces.store.board();
        match (output, self.operation.path, self.seat) {
            (Err(fault), ..) => fault.code == code::REVIEW_PENDING,
            (Ok(_), ReviewVerdict::PATH, Seat::Reviewer(review)) => {
                board.reviews.get(review).is_ok_and(|review| review.findings.is_some())
            }
            (Ok(_), WorkAccept::PATH, _) => board.leader_can_only_wait(),
            (Ok(_), path, _) => HANDOVERS.contains(&path) && board.will_wake_leader(),
        }
    }
}

/// Whether the task has come far enough for the Leader to use an operation. Tools come in a few groups and
/// then stay, since each change of them costs the provider's cache.
fn is_of_use(path: &str, board: &Board) -> bool {
    let is_started = board.task().state != TaskState::Draft;
    let has_items = board.items.iter().len() > 0;
    match path {
        ArtifactRead::PATH => board.artifacts.iter().len() > 0,
        ArtifactSave::PATH | ReviewRequest::PATH | TaskComplete::PATH | TaskDiff::PATH | TaskSync::PATH => {
            is_started
        }
        IntegrationContinue::PATH | IntegrationShow::PATH => board.integrations.iter().any(|merge| {
            !matches!(merge.state, IntegrationState::Running { .. } | IntegrationState::Committed { .. })
        }),
        RunCancel::PATH | RunLog::PATH | RunRetry::PATH | RunShow::PATH => board.runs.iter().len() > 0,
        WorkAccept::PATH | WorkReject::PATH | WorkSubmit::PATH | WorkWithdraw::PATH => {
            is_started && has_items
        }
        WorkEdit::PATH | WorkRetire::PATH | WorkShow::PATH => has_items,
        WorkSynthesize::PATH => board.runs.iter().any(|run| run.lane().is_some()),
        _ => true,
    }
}

/// Serves them to an outside agent, until the token is revoked.
pub(crate) fn server(services: &Services, token: &RoleToken, config: Config) -> ServeTools {
    let folder = services.state_dir.join(layout::ROLE_SOCKETS);
    let closed = token.revoked.clone();
    let token = Secret::new(&token.secret);
    Box::new(move |tools| {
        let client = RoleToolServer { tools, token, secrets: config.all_secrets(), closed }.open(&folder)?;
        let arguments = client.arguments();
        Ok(LentTools { arguments, variable: (TOKEN_VARIABLE, client.token), socket: client.socket })
    })
}

fn keep_essentials(output: &mut Value) {
    let is_plain = |value: &Value| {
        value.is_string()
            || value.as_array().is_some_and(|all| !all.is_empty() && all.iter().all(Value::is_string))
    };
    if let Some(fields) = output.as_object_mut() {
        fields.retain(|field, value| ESSENTIALS.contains(&field.as_str()) && is_plain(value));
    }
}
