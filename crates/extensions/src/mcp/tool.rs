//! A server's tool as the host sees it.

use std::sync::Arc;

use serde_json::Value;
use tenon_host::tool::Tool;
use tenon_types::{
    CallContext, CancellationToken, Code, Fault, Intent, Object, ToolResult, ToolSpec, async_trait, text,
};

use super::connection::only_reads;
use super::failure::LOST;
use super::{Server, describe, names, schema, text_of};

const DESCRIPTION_LIMIT: usize = 4096;
const TOOL_FAILED: Code = Code::new("mcp_tool_failed");

/// A tool as a model gets it.
pub struct OfferedTool {
    pub spec: ToolSpec,
    /// The server's name for it.
    own_name: String,
    /// Arguments by the model's name, and by the server's.
    renamed: Vec<(String, String)>,
}

impl Server {
    /// From an entry of its list. The error says why no model can get the tool.
    pub fn offer(&self, listed: &Value) -> Result<OfferedTool, String> {
        let own_name = listed["name"].as_str().filter(|name| !name.is_empty()).ok_or("it has no name")?;
        if listed["execution"]["taskSupport"] == "required" {
            return Err("it runs only as an MCP task".into());
        }
        let schema::Adapted { schema, notes, renamed } = schema::adapt(&listed["inputSchema"])?;
        let about = ["description", "title", "name"].map(|field| text_of(&listed[field]).trim());
        let about = self.around.secrets.mask(about.into_iter().find(|it| !it.is_empty()).unwrap_or(own_name));
        let words: Vec<_> = [&*about].into_iter().chain(notes.iter().map(String::as_str)).collect();
        let spec = ToolSpec {
            name: names::tool_name(&self.definition.name, own_name),
            description: text::clip(&words.join("\n"), DESCRIPTION_LIMIT, "").into_owned(),
            input_schema: schema,
            read_only: only_reads(listed),
        };
        Ok(OfferedTool { spec, own_name: own_name.into(), renamed })
    }
}

pub(super) struct McpTool {
    pub server: Arc<Server>,
    pub offer: OfferedTool,
}

impl McpTool {
    async fn call(
        &self,
        input: &Object,
        intent: &Intent,
        cancel: &CancellationToken,
    ) -> Result<Value, Fault> {
        let OfferedTool { spec, own_name, renamed } = &self.offer;
        let connected = cancel.run_until_cancelled(self.server.connect()).await;
        let connection =
            connected.ok_or(Fault::new(Code::TOOL_CANCELLED, "Not run: the user cancelled the turn"))??;
        // A server that has been started again may be another program now.
        let tools = self.server.tools();
        let listed = tools.iter().find(|listed| listed["name"] == **own_name);
        let Some(listed) = listed.filter(|listed| *intent != Intent::Read || only_reads(listed)) else {
            return Err(Fault::new(
                Code::UNKNOWN_TOOL,
                "Not run: the server has changed or withdrawn this tool",
            ));
        };
        // Models send `null` for an option that they leave out.
        let is_given = |(name, value): &(&String, &Value)| {
            let property = &spec.input_schema["properties"][name];
            !value.is_null()
                || property["nullable"] == true
                || matches!(text_of(&property["type"]), "" | "null")
        };
        let as_named = |(name, value): (&String, &Value)| {
            (
                renamed.iter().find(|(ours, _)| ours == name).map_or(name, |(_, own)| own).clone(),
                value.clone(),
            )
        };
        let arguments: Object = input.iter().filter(is_given).map(as_named).collect();
        connection.call(listed, arguments.into(), cancel).await.map_err(|fault| match fault.code == LOST {
            true => fault.hint("The next call starts the server again."),
            false => fault,
        })
    }
}

#[async_trait]
impl Tool for McpTool {
    fn spec(&self) -> ToolSpec {
        self.offer.spec.clone()
    }

    fn needs_approval(&self) -> bool {
        !self.offer.spec.read_only
    }

    async fn run(&self, input: &Object, context: &CallContext) -> ToolResult {
        match self.call(input, &context.intent, &context.cancel).await {
            Ok(result) => {
                let (text, images) = describe(&result);
                let error = (result["isError"] == true)
                    .then(|| Fault::new(TOOL_FAILED, "The tool reports a failure"));
                ToolResult { text, images, error, ..ToolResult::default() }
            }
            Err(fault) => fault.into(),
        }
    }
}
