//! Every operation, for an agent that acts as the user.

use serde_json::{Value, json};
use tenon_types::{Code, Fault, Grant, Object, ToolResult, async_trait, text};

use super::{Offer, Toolkit, answer_for_agent};
use crate::{Client, Effect, Spec};

const REQUEST_ID: &str = "request_id";
const YES: &str = "yes";

/// What the user lets that agent give to tasks. An agent's word is not the user's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Leave {
    pub network: bool,
    pub no_sandbox: bool,
}

impl Leave {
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
            _ => return None,
        };
        Some(format!("The user can allow it by starting `tenon mcp serve` with {flag}."))
    }
}

pub struct UserTools {
    pub client: Client,
    pub leave: Leave,
}

impl UserTools {
    fn offer(&self, spec: &Spec) -> Offer {
        let mut tool =
            spec.tool_with(&(spec.schema)(), spec.about.into(), |name| self.leave.withholds(name).is_none());
        let properties = &mut tool.input_schema["properties"];
        if spec.effect != Effect::Read {
            properties[REQUEST_ID] = json!({"type": "string", "description": "Makes it safe to repeat"});
        }
        if spec.effect == Effect::Destroy {
            properties[YES] = json!({"type": "boolean", "description": "The user has confirmed it"});
        }
        Offer { tool, effect: spec.effect }
    }

    async fn answer(&self, name: &str, mut input: Object) -> Result<Value, Fault> {
        let spec = crate::specs().find(|spec| spec.tool_name() == name);
        let spec = spec.ok_or_else(|| {
            Fault::new(Code::UNKNOWN_TOOL, format!("There is no tool {}", text::line(name, 80)))
        })?;
        input.retain(|_, value| !value.is_null());
        let mut given = input.iter().filter(|(_, value)| **value != false);
        if let Some((argument, remedy)) =
            given.find_map(|(name, _)| Some((name, self.leave.withholds(name)?)))
        {
            return Err(
                Fault::new(Code::PERMISSION_DENIED, format!("You may not give `{argument}`")).hint(remedy)
            );
        }
        if spec.effect == Effect::Destroy && input.remove(YES) != Some(true.into()) {
            return Err(Fault::new(
                Code::new("confirmation_required"),
                format!("Not confirmed: {}", spec.about),
            )
            .hint("Ask the user, then call it again with `yes`."));
        }
        // Where the record is the task itself, `id` names it too.
        let known = &(spec.schema)()["properties"];
        if known.get("id").is_none() && known.get("task").is_some() && !input.contains_key("task") {
            let id = input.remove("id");
            input.extend(id.map(|id| ("task".into(), id)));
        }
        let request_id =
            input.remove(REQUEST_ID).map(|id| id.as_str().map_or_else(|| id.to_string(), String::from));
        self.client.call_path(spec.path, input.into(), request_id.as_deref()).await
    }
}

#[async_trait]
impl Toolkit for UserTools {
    fn instructions(&self) -> &'static str {
        "Tenon has a team of agents carry a goal to a checked Git branch. Get checks from project_suggest, and \
         give them to task_start, which returns at once. task_show says what a task waits for and what to do \
         next. With `manual` you lead it yourself: work_create, work_dispatch, run_wait, work_accept, \
         task_complete, task_deliver. Ids are like task-1 and task-1/work-2. Where an answer names a command \
         such as `tenon task work accept`, the tool is its last two words."
    }

    async fn offers(&self) -> Result<Vec<Offer>, Fault> {
        Ok(crate::specs().map(|spec| self.offer(spec)).collect())
    }

    async fn call(&self, name: &str, input: Object) -> ToolResult {
        let answer = self.answer(name, input).await;
        let output = answer.clone().unwrap_or_else(|fault| json!({"error": fault}));
        answer_for_agent(answer.map(|_| &output)).with_output(output)
    }
}
