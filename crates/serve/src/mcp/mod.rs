//! The table of operations as an MCP server.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::{RequestContext, ServerInitializeError, serve_server_with_ct};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tenon_agent::mcp::Lines;
use tenon_ops::protocol::REQUEST_LIMIT;
use tenon_types::{CancellationToken, Code, Fault, ToolResult, ToolSpec, text};
use tokio::io::{AsyncRead, AsyncWrite};

/// Serves until the input ends or `stop` is cancelled.
pub async fn serve(
    instructions: &'static str,
    tools: Vec<Arc<dyn tenon_types::Tool>>,
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
    stop: &CancellationToken,
) -> Result<(), Fault> {
    let failed = |cause: &dyn std::fmt::Display| {
        Fault::new(Code::IO_ERROR, format!("The connection failed: {}", text::line(&cause.to_string(), 300)))
            .hint("This command is for an MCP client to start.")
    };
    let tools = tools.into_iter().map(|tool| (describe(tool.spec()), tool)).collect();
    let refusal = format!("The request is over {} MiB or a million values. Shorten it.", REQUEST_LIMIT >> 20);
    let lines = Lines::<RoleServer, _>::new(input, output, refusal);
    match serve_server_with_ct(Server { instructions, tools }, lines, stop.child_token()).await {
        Ok(running) => running.waiting().await.map(drop).map_err(|error| failed(&error)),
        Err(ServerInitializeError::ConnectionClosed(_) | ServerInitializeError::Cancelled) => Ok(()),
        Err(error) => Err(failed(&error)),
    }
}

struct Server {
    instructions: &'static str,
    tools: Vec<(Tool, Arc<dyn tenon_types::Tool>)>,
}

fn describe(tool: ToolSpec) -> Tool {
    let schema = Arc::new(tool.input_schema.as_object().cloned().unwrap_or_default());
    // To say that a change is not destructive would promise that it only adds.
    let hints = ToolAnnotations::new().read_only(tool.read_only).destructive(!tool.read_only);
    Tool::new(tool.name, tool.description, schema).with_annotations(hints)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("tenon", env!("CARGO_PKG_VERSION")))
            .with_instructions(self.instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.iter().map(|(listed, _)| listed.clone()).collect()))
    }

    async fn call_tool(
        &self,
        CallToolRequestParams { name, arguments, .. }: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some((_, tool)) = self.tools.iter().find(|(listed, _)| listed.name == name) else {
            return Err(ErrorData::invalid_params(
                format!("There is no tool {:?}", text::line(&name, 80)),
                None,
            ));
        };
        let input = arguments.unwrap_or_default();
        let call = context.ct.run_until_cancelled(tool.call(&input, &context.ct)).await;
        let cancelled =
            || Fault::new(Code::TOOL_CANCELLED, "No longer waited for; a change may still be made").into();
        let result: ToolResult = call.unwrap_or_else(cancelled);
        let content = vec![ContentBlock::text(result.for_model())];
        let mut answer = if result.error.is_some() {
            CallToolResult::error(content)
        } else {
            CallToolResult::success(content)
        };
        answer.structured_content = result.output.map(Into::into);
        Ok(answer.into())
    }
}
