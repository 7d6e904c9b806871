//! A role's operations as its agent's tools.

use std::sync::Arc;

use serde_json::Value;
use tenon_agent::Config;
use tenon_drivers::{LentTools, ServeTools};
use tenon_ops::{Effect, RoleToolServer, Spec, TOKEN_VARIABLE, answer_for_agent};
use tenon_tasks::Seat;
use tenon_types::{
    CallContext, CancellationToken, Fault, Object, Secret, Tool, ToolResult, ToolSpec, async_trait,
};

use crate::Result;
use crate::caller::{Caller, role_of};
use crate::conversation::RoleToken;
use crate::services::Services;
use crate::task::LoadedTask;
use crate::tasks::LoadedTasks;
use crate::workspaces::Workspaces;

/// In the state folder: the sockets of outside agents' role sessions.
pub(crate) const ROLE_SOCKETS: &str = tenon_types::layout::ROLE_SOCKETS;
/// Of a change's answer, an agent needs no more than these.
const ESSENTIALS: &[&str] = &["id", "status", "stage", "runs", "run", "verdict", "contextRef"];

struct RoleTool {
    tasks: Arc<LoadedTasks>,
    token: String,
    /// For a Leader, whose merges can end its jobs.
    workspaces: Option<Arc<Workspaces>>,
    spec: &'static Spec,
    tool: ToolSpec,
    /// The arguments that the agent's place implies.
    implied: Object,
}

pub(crate) fn all(
    tasks: &Arc<LoadedTasks>,
    task: &LoadedTask,
    token: &RoleToken,
    seat: Seat,
    roles: &[String],
) -> Vec<Arc<dyn Tool>> {
    let role = role_of(seat);
    let projects = task.board().task().plan.projects.len();
    let tools = tenon_ops::specs().filter(|spec| spec.roles.contains(&role)).map(|spec| {
        let (tool, implied) = spec.tool(role, projects, roles);
        let value = |name| if name == "task" { task.id.to_string() } else { seat.actor().to_string() };
        Arc::new(RoleTool {
            tasks: Arc::clone(tasks),
            token: token.secret.clone(),
            workspaces: (seat == Seat::Leader).then(|| Arc::clone(&task.workspaces)),
            spec,
            tool,
            implied: implied.into_iter().map(|name| (name.into(), value(name).into())).collect(),
        }) as Arc<dyn Tool>
    });
    tools.collect()
}

/// Serves them to an outside agent, until the token is revoked.
pub(crate) fn server(services: &Services, token: &RoleToken, config: Config) -> ServeTools {
    let folder = services.state_dir.join(ROLE_SOCKETS);
    let closed = token.revoked.clone();
    let token = Secret::new(&token.secret);
    Box::new(move |tools| {
        let client = RoleToolServer { tools, token, secrets: config.all_secrets(), closed }.open(&folder)?;
        Ok(LentTools {
            arguments: client.arguments(),
            variable: (TOKEN_VARIABLE, client.token),
            socket: client.socket,
        })
    })
}

impl RoleTool {
    async fn answer(&self, given: &Object, cancel: &CancellationToken) -> Result<Value> {
        let Self { spec, tool, implied, .. } = self;
        let mut input = implied.clone();
        for (field, value) in given.iter().filter(|(_, value)| !value.is_null()) {
            // Where the record is the task itself, `id` names it.
            let is_task = field == "id"
                && tool.input_schema["properties"].get("id").is_none()
                && implied.contains_key("task");
            input.insert(if is_task { "task".into() } else { field.clone() }, value.clone());
        }
        let mut output = Caller::role(&self.tasks, &self.token, spec.path, &input, cancel).await?;
        if let (Effect::Change, Some(fields)) = (spec.effect, output.as_object_mut()) {
            let is_plain = |value: &Value| {
                value.is_string()
                    || value.as_array().is_some_and(|all| !all.is_empty() && all.iter().all(Value::is_string))
            };
            fields.retain(|field, value| ESSENTIALS.contains(&field.as_str()) && is_plain(value));
        }
        Ok(output)
    }
}

#[async_trait]
impl Tool for RoleTool {
    fn spec(&self) -> ToolSpec {
        self.tool.clone()
    }

    async fn run(&self, input: &Object, context: &CallContext) -> ToolResult {
        let mut result =
            answer_for_agent(self.answer(input, &context.cancel).await.as_ref().map_err(Fault::clone));
        result.text += self.workspaces.as_ref().map_or("", |it| it.leader_jobs.take_notice());
        result
    }
}
