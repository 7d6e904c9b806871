//! One call of a plugin: a line in, a Result out.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tenon_host::commands::{Exchange, ExchangeEnd, Exchanged, Programs};
use tenon_host::tool::{Proposal, Tool};
use tenon_types::{
    CallContext, Code, Fault, Grant, Grants, Intent, Object, ToolResult, ToolSpec, async_trait, text,
};

use super::manifest::{Manifest, PluginRuntime, RuntimeKind, ToolFields};

const PROTOCOL: &str = "god-code-plugin-runtime/1";
const OUTPUT_LIMIT: usize = 1 << 20;

pub(super) struct PluginTool {
    plugin: Arc<Plugin>,
    fields: ToolFields,
}

struct Plugin {
    id: String,
    folder: PathBuf,
    runtime: PluginRuntime,
    grants: Grants,
    programs: Programs,
}

impl PluginTool {
    pub fn all(folder: PathBuf, manifest: Manifest, programs: &Programs) -> impl Iterator<Item = Self> {
        let grants = manifest.grants();
        let programs = programs.clone();
        let Manifest { id, runtime, tools, .. } = manifest;
        let plugin = runtime.map(|runtime| Arc::new(Plugin { id, folder, runtime, grants, programs }));
        tools.into_iter().filter_map(move |fields| Some(Self { plugin: plugin.clone()?, fields }))
    }

    /// The sandbox makes it so, not the plugin's word.
    fn only_reads(&self) -> bool {
        self.plugin.grants.is_empty() && self.plugin.programs.are_confined()
    }
}

#[async_trait]
impl Tool for PluginTool {
    fn spec(&self) -> ToolSpec {
        let ToolFields { name, description, mut input_schema, .. } = self.fields.clone();
        input_schema.insert("type".into(), "object".into());
        input_schema.entry("properties").or_insert(json!({}));
        let mut input_schema = input_schema.into();
        crate::mcp::mend(&mut input_schema);
        ToolSpec { name, description, input_schema, read_only: self.only_reads() }
    }

    fn needs(&self) -> Option<Grant> {
        self.plugin.grants.last().copied()
    }

    fn needs_approval(&self) -> bool {
        !self.plugin.programs.are_confined()
    }

    fn runs_in_sandbox(&self) -> bool {
        true
    }

    async fn prepare(&self, _: &Object) -> Result<Proposal, ToolResult> {
        let intent = if self.only_reads() { Intent::Read } else { Intent::Opaque };
        Ok(Proposal { intent, needs: self.plugin.grants.clone(), action: None })
    }

    async fn run(&self, input: &Object, context: &CallContext) -> ToolResult {
        let Plugin { id, folder, runtime, grants, programs } = &*self.plugin;
        let entry = folder.join(&runtime.entry);
        let (program, arguments) = match runtime.kind {
            RuntimeKind::Subprocess => (entry, Vec::new()),
            RuntimeKind::NodeSubprocess => ("node".into(), vec![entry.to_string_lossy().into_owned()]),
        };
        let request = json!({
            "protocol_version": PROTOCOL,
            "plugin_id": id,
            "tool_name": self.fields.name,
            "input": input,
            "cwd": programs.cwd().to_string_lossy(),
        });
        let exchange = Exchange {
            program,
            arguments,
            folder: folder.clone(),
            variables: &runtime.env_keys,
            grants,
            input: format!("{request}\n").into(),
            timeout: Duration::from_millis(runtime.timeout_ms),
            output_limit: OUTPUT_LIMIT,
        };
        self.plugin.result(programs.exchange(exchange, &context.cancel).await)
    }
}

impl Plugin {
    fn result(&self, Exchanged { end, stdout, stderr }: Exchanged) -> ToolResult {
        const FAILED: Code = Code::new("plugin_process_failed");
        let (code, what) = match end {
            ExchangeEnd::Succeeded => match parse(&stdout) {
                Ok(result) => return result,
                Err(why) => {
                    let start = text::line(&stdout, 200);
                    (Code::new("plugin_invalid_response"), format!("printed {why}: {start:?}"))
                }
            },
            ExchangeEnd::Failed(how) => (FAILED, format!("failed: {how}")),
            ExchangeEnd::NotStarted(_) if !self.folder.exists() => {
                (FAILED, "was uninstalled or replaced after this session began".into())
            }
            ExchangeEnd::NotStarted(why) => (FAILED, format!("did not start: {why}")),
            ExchangeEnd::TimedOut => (
                Code::new("plugin_timeout"),
                format!("took over {} ms, and was killed", self.runtime.timeout_ms),
            ),
            ExchangeEnd::TooMuchOutput => {
                (Code::new("plugin_output_too_large"), "printed over 1 MiB, and was killed".into())
            }
            ExchangeEnd::Cancelled => {
                (Code::TOOL_CANCELLED, "was cancelled, and may have done part of its work".into())
            }
        };
        ToolResult { text: stderr, ..Fault::new(code, format!("The plugin {} {what}", self.id)).into() }
    }
}

fn parse(stdout: &str) -> Result<ToolResult, &'static str> {
    let value: Value =
        serde_json::from_str(stdout.trim_start_matches('\u{feff}')).map_err(|_| "no single JSON value")?;
    let result = tenon_wire::results::from_wire(&value)
        .ok_or("no valid Result (`ok`, and `output` or `error` as an object)")?;
    // Images pass only between two Tenons, of which one has checked them.
    Ok(ToolResult { images: Vec::new(), ..result })
}
