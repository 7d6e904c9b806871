//! The operations for an agent that acts as the user, or as their Operator.

use std::sync::Arc;

use serde_json::{Value, json};
use tenon_tasks::{Task, TaskGrants, invalid, refuse};
use tenon_types::{Code, Fault, Grant, Object, Tool, ToolResult, ToolSpec, text, tool_from_fn};

use super::{answer_for_agent, operator};
use crate::protocol::CallerKind;
use crate::{
    Client, Effect, Operation, OperationSpec, ProjectUpdate, TaskCancel, TaskCreate, TaskDeliver, TaskPause,
    TaskShow, TaskStart,
};

const REQUEST_ID: &str = "request_id";
const YES: &str = "yes";

/// What the user lets that agent give to tasks. An agent's word is not the user's.
#[derive(Clone, Copy, Debug, Default)]
pub struct AllowedGrants {
    pub network: bool,
    pub no_sandbox: bool,
}

impl AllowedGrants {
    /// For an argument that the agent may not give, what the user can do instead.
    fn withholds(self, argument: &str) -> Option<String> {
        let flag = match argument {
            // A setup command has the network.
            "allow_network" | "setup" if !self.network => Grant::Network.flag(),
            "no_sandbox" if !self.no_sandbox => "--no-sandbox",
            // Together they could send any key to any address.
            "adapter" | "endpoint" | "credential_ref" | "allow_http" => {
                return Some(
                    "Only the user chooses that, in the configuration or on the command line.".into(),
                );
            }
            // The first two hand secrets to commands. The last runs hooks, which a task can have written.
            "copy" | "pass_env" | "merge" => {
                return Some("Only the user gives that, on the command line.".into());
            }
            _ => return None,
        };
        Some(format!("The user can allow it by starting this Tenon command with {flag}."))
    }

    /// Whoever directs a task has its grants.
    fn admit(self, task: &Task) -> Result<(), Fault> {
        let TaskGrants { network, no_sandbox } = task.plan.grants;
        for (is_given, name) in [(network, "allow_network"), (no_sandbox, "no_sandbox")] {
            if is_given && let Some(remedy) = self.withholds(name) {
                let message = format!(
                    "{} has wider grants than you, so you may only read, pause or cancel it",
                    task.id
                );
                return refuse(Code::PERMISSION_DENIED, message, remedy);
            }
        }
        Ok(())
    }
}

pub struct UserTools {
    client: Client,
    allowed: AllowedGrants,
    /// The user's own arguments for each task that is started.
    start_with: Object,
}

impl UserTools {
    pub fn new(mut client: Client, speaker: CallerKind, allowed: AllowedGrants) -> Self {
        client.caller.speaker = speaker;
        Self { client, allowed, start_with: Object::new() }
    }

    #[must_use]
    pub fn starting_with(self, start_with: Object) -> Self {
        Self { start_with, ..self }
    }

    fn is_operator(&self) -> bool {
        self.client.caller.speaker == CallerKind::Operator
    }

    pub fn specs(&self) -> impl Iterator<Item = &'static OperationSpec> {
        crate::specs().filter(|spec| spec.is_for(self.client.caller.speaker))
    }

    fn withholds(&self, spec: &OperationSpec, argument: &str) -> Option<String> {
        let of_operator = operator::withholds(spec, argument).filter(|_| self.is_operator());
        // A grant's branch on the remote is by default the delivered one.
        let of_delivery = ((spec.path, argument) == (TaskDeliver::PATH, "branch"))
            .then_some("Only the user names the branch, on the command line.");
        of_operator.or(of_delivery).map(String::from).or_else(|| self.allowed.withholds(argument))
    }

    /// The operation with the arguments that this agent may give.
    pub fn tool(&self, spec: &OperationSpec) -> ToolSpec {
        spec.tool_with(&(spec.schema)(), spec.about.into(), |name| self.withholds(spec, name).is_none())
    }

    fn offer(&self, spec: &OperationSpec) -> ToolSpec {
        let mut tool = self.tool(spec);
        let properties = &mut tool.input_schema["properties"];
        if spec.effect != Effect::Read {
            properties[REQUEST_ID] = json!({"type": "string", "description": "Makes it safe to repeat"});
        }
        if spec.effect == Effect::Destroy {
            properties[YES] = json!({"type": "boolean", "description": "The user has confirmed it"});
        }
        tool
    }

    /// Only the user widens a task's grants, so no agent can between this and the call.
    async fn check_reach(&self, spec: &OperationSpec, input: &Object) -> Result<(), Fault> {
        match spec.path {
            _ if spec.effect == Effect::Read => Ok(()),
            // Its checks would run in the user's own tasks, and its setup and copies in another repository.
            ProjectUpdate::PATH if let Some(remedy) = self.allowed.withholds("no_sandbox") => {
                refuse(Code::PERMISSION_DENIED, "You may not change a project", remedy)
            }
            TaskStart::PATH | TaskCreate::PATH | TaskPause::PATH | TaskCancel::PATH => Ok(()),
            path if path.starts_with("project ") => Ok(()),
            _ => {
                // The first argument is the task, or a record whose id starts with the task's.
                let schema = (spec.schema)();
                let record = schema["required"][0].as_str().and_then(|name| input.get(name)?.as_str());
                let Some(task) = record.and_then(|id| id.split('/').next()) else { return Ok(()) };
                let task =
                    task.parse().or_else(|why: String| invalid(why, "Call it again with such an id."))?;
                self.allowed.admit(&self.client.call(&TaskShow { task }, None).await?.task)
            }
        }
    }

    /// The input as it would be sent, unless the call is beyond this agent.
    pub async fn admit(&self, spec: &OperationSpec, input: Object) -> Result<Object, Fault> {
        let mut input = spec.normalize(input);
        for (argument, _) in input.iter().filter(|(_, value)| **value != false) {
            if let Some(remedy) = self.withholds(spec, argument) {
                return refuse(Code::PERMISSION_DENIED, format!("You may not give `{argument}`"), remedy);
            }
        }
        if spec.effect == Effect::Destroy && input.remove(YES) != Some(true.into()) {
            return Err(Fault::new(Code::CONFIRMATION_REQUIRED, format!("Not confirmed: {}", spec.about))
                .hint("Ask the user, then call it again with `yes`."));
        }

        // A model of Tenon's own agent means nothing to another.
        let names_agent = input.get("agent").and_then(Value::as_array).is_some_and(|flags| {
            flags.iter().filter_map(Value::as_str).any(|flag| !flag.contains('=') && flag != "native")
        });
        for (name, value) in self.start_with.iter().filter(|_| spec.path == TaskStart::PATH && !names_agent) {
            input.entry(name).or_insert_with(|| value.clone());
        }
        self.check_reach(spec, &input).await.map(|()| input)
    }

    async fn answer(&self, name: &str, input: Object) -> Result<Value, Fault> {
        let spec = self.specs().find(|spec| spec.tool_name() == name).ok_or_else(|| {
            Fault::new(Code::UNKNOWN_TOOL, format!("There is no tool {}", text::line(name, 80)))
        })?;
        let mut input = self.admit(spec, input).await?;
        let request_id =
            input.remove(REQUEST_ID).map(|id| id.as_str().map_or_else(|| id.to_string(), String::from));
        let mut output = self.client.call_path(spec.path, input.into(), request_id.as_deref()).await?;
        if self.is_operator() {
            operator::shorten(spec, &mut output);
        }
        Ok(output)
    }

    /// What an agent should know of the tools as a whole.
    pub fn instructions(&self) -> &'static str {
        if self.is_operator() {
            return operator::INSTRUCTIONS;
        }
        "Tenon has a team of agents carry a goal to a checked Git branch. Get checks from project_suggest, and \
         give them to task_start, which returns at once. task_show says what a task waits for and what to do \
         next. With `manual` you lead it yourself: work_create, work_dispatch, run_wait, work_accept, \
         task_complete, task_deliver. Ids are like task-1 and task-1/work-2. Where an answer names a command \
         such as `tenon task work accept`, the tool is its last two words."
    }

    /// As an MCP client gets them.
    pub fn into_tools(self) -> Vec<Arc<dyn Tool>> {
        let all = Arc::new(self);
        let tools = all.specs().map(|spec| {
            let all = Arc::clone(&all);
            tool_from_fn(all.offer(spec), move |input, _| {
                let all = Arc::clone(&all);
                async move { all.call(&spec.tool_name(), input).await }
            })
        });
        tools.collect()
    }

    /// If the future is dropped, a change is still made whole or not at all.
    pub async fn call(&self, name: &str, input: Object) -> ToolResult {
        let answer = self.answer(name, input).await;
        let output = answer.clone().unwrap_or_else(|fault| json!({"error": fault}));
        answer_for_agent(answer.map(|_| &output)).with_output(output)
    }
}
