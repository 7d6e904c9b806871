//! A role's operations as its agent's tools.

use std::sync::Arc;

use serde_json::Value;
use tenon_agent::Config;
use tenon_drivers::{LentTools, ServeTools};
use tenon_ops::{Effect, RoleToolServer, TOKEN_VARIABLE, answer_for_agent};
use tenon_tasks::Seat;
use tenon_types::{Fault, Object, Secret, Tool, layout, tool_from_fn};

use crate::caller::{Caller, role_of};
use crate::conversation::RoleToken;
use crate::services::Services;
use crate::task::LoadedTask;
use crate::tasks::LoadedTasks;

/// Of a change's answer, an agent needs no more than these.
const ESSENTIALS: &[&str] = &["id", "status", "stage", "runs", "run", "verdict", "contextRef"];

pub(crate) fn all(
    tasks: &Arc<LoadedTasks>,
    task: &LoadedTask,
    token: &RoleToken,
    seat: Seat,
    roles: &[String],
) -> Vec<Arc<dyn Tool>> {
    let role = role_of(seat);
    let projects = task.board().task().plan.projects.len();
    let shared = Arc::new((Arc::clone(tasks), token.secret.clone(), Arc::clone(&task.workspaces)));
    let tools = tenon_ops::specs().filter(|spec| spec.roles.contains(&role)).map(|spec| {
        let (tool, implied) = spec.tool(role, projects, roles);
        let value = |name| if name == "task" { task.id.to_string() } else { seat.actor().to_string() };
        let implied: Object = implied.into_iter().map(|name| (name.into(), value(name).into())).collect();
        let shared = Arc::clone(&shared);
        tool_from_fn(tool, move |given, context| {
            let mut input = implied.clone();
            input.extend(spec.normalize(given));
            let shared = Arc::clone(&shared);
            async move {
                let (tasks, token, workspaces) = &*shared;
                let mut output = Caller::role(tasks, token, spec.path, input, &context.cancel).await;
                if spec.effect == Effect::Change {
                    output.iter_mut().for_each(keep_essentials);
                }
                let mut result = answer_for_agent(output.as_ref().map_err(Fault::clone));
                // The Leader's merges can end its jobs.
                if seat == Seat::Leader {
                    result.text += workspaces.leader_jobs.take_notice();
                }
                result
            }
        })
    });
    tools.collect()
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
