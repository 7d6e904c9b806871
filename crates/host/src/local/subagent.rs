//! The `Agent` tool, and the host of a subagent. The engine runs the subagent itself.
//!
//! That host has its parent's grants, user, sandbox, checkpoints and audit log. What it knows that its model
//! has read, of files and of guidance, is its own.

use std::sync::{Arc, Mutex};

use serde::Deserialize;
use serde_json::json;
use tenon_types::{Call, CallContext, Code, Fault, Host, Intent, Object, ToolResult, ToolSpec, async_trait};

use super::LocalHost;
use crate::catalog::CatalogEntry;
use crate::files::APPLY_PATCH;
use crate::lock;
use crate::project::Project;
use crate::tool::{Proposal, Tool, parse, try_blocking};

/// What a host has for one call to `Agent`.
pub struct SubagentSetup {
    pub host: Arc<dyn Host>,
    pub prompt: String,
    /// Those of its kind, masked.
    pub instructions: String,
    pub most_steps: Option<u32>,
}

#[derive(Deserialize)]
struct AgentInput {
    prompt: String,
    #[serde(default)]
    subagent_type: String,
}

pub(super) struct AgentTool(pub Arc<Project>);

fn no_subagents() -> ToolResult {
    Fault::new(Code::UNKNOWN_TOOL, "This session cannot start subagents").hint("Do the work yourself.").into()
}

#[async_trait]
impl Tool for AgentTool {
    fn spec(&self) -> ToolSpec {
        ToolSpec {
            name: Call::AGENT.into(),
            description: "Hand a job to a subagent with a context of its own, such as a wide search or long \
                reading. It knows only your prompt, and its last message is the result. Calls in one reply run \
                at once."
                .into(),
            input_schema: json!({
                "type": "object",
                "properties": {
                    "description": {"type": "string", "description": "A few words, for the user"},
                    "prompt": {"type": "string"},
                    "subagent_type": {
                        "type": "string",
                        "description": "explore (default) only reads; general-purpose has your tools",
                    },
                },
                "required": ["description", "prompt"],
            }),
            read_only: false,
        }
    }

    fn is_offered(&self) -> bool {
        self.0.has_subagents()
    }

    /// The call has no effect of its own. Each of the subagent's calls is decided by itself.
    async fn prepare(&self, input: &Object) -> Result<Proposal, ToolResult> {
        if !self.0.has_subagents() {
            return Err(no_subagents());
        }
        if parse::<AgentInput>(input)?.prompt.trim().is_empty() {
            let fault = Fault::new(Code::INVALID_INPUT, "The prompt is empty");
            return Err(fault.hint("Say what the subagent is to do, and to report.").into());
        }
        let is_given =
            |name: &&str| input.get(*name).and_then(|it| it.as_str()).is_some_and(|it| !it.is_empty());
        if let Some(name) = ["isolation", "resume", "task_id"].into_iter().find(is_given) {
            let fault = Fault::new(Code::INVALID_INPUT, format!("`{name}` is not supported"));
            return Err(fault.hint("A subagent starts afresh, and works on your own files.").into());
        }
        Ok(Intent::Read.into())
    }

    async fn run(&self, _: &Object, _: &CallContext) -> ToolResult {
        no_subagents()
    }
}

impl LocalHost {
    pub(super) async fn set_up_subagent(&self, call: &Call) -> Result<SubagentSetup, Fault> {
        let AgentInput { prompt, subagent_type } = parse(&call.input)?;
        let project = Arc::clone(&self.project);
        let kind = try_blocking(move || project.subagent_kind(&subagent_type)).await?;
        if kind.names_servers() {
            self.catalog.started(None).await;
        }
        let mut entries = self.catalog.entries();
        entries.retain(|entry| {
            let name = &entry.spec.name;
            name != Call::AGENT && !self.role_tools.contains(name) && kind.allows(&entry.spec)
        });
        let has = |name: &str| entries.iter().any(|entry| entry.spec.name == name);
        let files = self.files.for_subagent(has(APPLY_PATCH))?;
        if has(APPLY_PATCH) && !(has("Edit") && has("Write")) {
            files.offer_patches(true);
        }
        let project = self.project.for_subagent(&files, has);
        for own in files.tools().into_iter().chain(project.tools()).map(CatalogEntry::of) {
            let is_built_in = self.catalog.is_built_in(&own.spec.name);
            if let Some(entry) = entries.iter_mut().find(|it| is_built_in && it.spec.name == own.spec.name) {
                *entry = own.into();
            }
        }
        let host = Self {
            scope: Arc::clone(&self.scope),
            files,
            commands: Arc::clone(&self.commands),
            project,
            changes: Arc::clone(&self.changes),
            checkpoints_in: None,
            commands_write: self.commands_write,
            catalog: self.catalog.narrowed_to(entries).into(),
            permit: Mutex::default(),
            typed: Mutex::default(),
            shell: Arc::clone(&self.shell),
            audit: self.audit.clone(),
            session: self.session.clone(),
            turn: lock(&self.turn).clone().into(),
            write_listener: self.write_listener.clone(),
            role_tools: Vec::new(),
            is_subagent: true,
        };
        Ok(SubagentSetup {
            host: Arc::new(host),
            prompt,
            instructions: kind.instructions,
            most_steps: kind.most_steps,
        })
    }
}
