//! A session's servers, as a source of its tools.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tenon_host::tool::Tool;
use tenon_host::{ServerStatus, SourceUpdate, ToolSource};
use tenon_types::{Fault, async_trait, text};

use super::context::LoadedContext;
use super::server::McpState;
use super::tool::McpTool;
use super::{McpDefinition, Server, ServerEnvironment, lock, text_of};

/// Starting processes takes the processor, so servers that no one waits for let the first request out first.
const HEAD_START: Duration = Duration::from_millis(25);

/// Dropping it ends them all.
pub struct Servers {
    all: Vec<Arc<Server>>,
    held: Mutex<LoadedContext>,
    /// Each server's tools, so that only a changed list is adapted again.
    tools: Mutex<Vec<Vec<Arc<dyn Tool>>>>,
    /// For the user, once a turn begins.
    notices: Vec<String>,
    warnings: Mutex<Vec<String>>,
}

impl Servers {
    /// Starts nothing.
    pub fn new(definitions: Vec<McpDefinition>, around: ServerEnvironment, notices: Vec<String>) -> Self {
        let around = Arc::new(around);
        let all: Vec<_> =
            definitions.into_iter().map(|it| Server::new(it, Arc::clone(&around)).into()).collect();
        let tools = vec![Vec::new(); all.len()].into();
        Self { all, held: Mutex::default(), tools, notices, warnings: Mutex::default() }
    }

    /// The disabled ones too.
    pub fn all(&self) -> &[Arc<Server>] {
        &self.all
    }

    /// What is left out, and why.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    fn enabled(&self) -> impl Iterator<Item = &Arc<Server>> {
        self.all.iter().filter(|server| !server.definition.fields.disabled)
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        self.all.iter().for_each(|server| server.closing.cancel());
    }
}

/// Sorted by name, so that the same tools make the same request.
fn adapt(server: &Arc<Server>, warnings: &mut Vec<String>) -> Vec<Arc<dyn Tool>> {
    let mut offers = Vec::new();
    for listed in &*server.tools() {
        match server.offer(listed) {
            Ok(offer) => offers.push(offer),
            Err(cause) => {
                let tool = text::line(text_of(&listed["name"]), 80);
                let server = &server.definition.name;
                warnings.push(format!("The tool {tool:?} of the MCP server {server} is disabled: {cause}"));
            }
        }
    }
    offers.sort_by(|a, b| a.spec.name.cmp(&b.spec.name));
    offers.into_iter().map(|offer| Arc::new(McpTool { server: Arc::clone(server), offer }) as _).collect()
}

#[async_trait]
impl ToolSource for Servers {
    fn remember(&self, sources: &[&str]) {
        lock(&self.held).sources.extend(sources.iter().map(|&source| source.into()));
    }

    async fn ready(&self) -> Result<(), Fault> {
        lock(&self.warnings).extend_from_slice(&self.notices);
        let required: Vec<_> = self.enabled().filter(|server| server.definition.fields.required).collect();
        self.enabled().for_each(|server| server.start(HEAD_START));
        try_join_all(required.into_iter().map(|server| server.connect())).await?;
        Ok(())
    }

    fn take_update(&self) -> SourceUpdate {
        let mut update =
            SourceUpdate { warnings: std::mem::take(&mut lock(&self.warnings)), ..SourceUpdate::default() };
        let mut tools = lock(&self.tools);
        let mut has_changed = false;
        for (server, tools) in self.all.iter().zip(&mut *tools) {
            if matches!(*server.state.borrow(), McpState::Starting { is_first: true }) {
                update.starting.push(server.definition.name.clone());
            }
            let updates = std::mem::take(&mut *lock(&server.updates));
            update.warnings.extend(updates.warnings);
            if updates.has_tools {
                *tools = adapt(server, &mut update.warnings);
                has_changed = true;
            }
            for fetched in updates.context {
                match lock(&self.held).take(fetched, &server.around.secrets) {
                    Ok(material) => update.materials.extend(material),
                    Err(warning) => update.warnings.push(warning),
                }
            }
        }
        SourceUpdate { tools: has_changed.then(|| tools.concat()), ..update }
    }

    async fn started(&self, name: Option<&str>) {
        let is_meant = |server: &&Arc<Server>| {
            name.is_none_or(|name| name == server.definition.name || name.starts_with(&server.prefix))
        };
        join_all(self.enabled().filter(is_meant).map(|server| server.settled())).await;
    }

    fn servers(&self) -> Vec<ServerStatus> {
        let status = |server: &Arc<Server>| {
            let (state, detail) = match &*server.state.borrow() {
                _ if server.definition.fields.disabled => ("disabled", String::new()),
                McpState::Idle => ("idle", String::new()),
                McpState::Starting { .. } => ("starting", String::new()),
                McpState::Up(connection) if connection.is_open() => match server.tools().len() {
                    1 => ("ready", "1 tool".into()),
                    count => ("ready", format!("{count} tools")),
                },
                McpState::Up(_) => ("stopped", "the next call starts it again".into()),
                McpState::Failed(failure) => ("failed", Fault::from((**failure).clone()).to_string()),
            };
            ServerStatus { name: server.definition.name.clone(), state: state.into(), detail }
        };
        let left_out = |notice: &String| ServerStatus {
            name: ".mcp.json".into(),
            state: "not used".into(),
            detail: notice.clone(),
        };
        self.all.iter().map(status).chain(self.notices.iter().map(left_out)).collect()
    }

    async fn close(&self) {
        join_all(self.all.iter().map(|server| server.close())).await;
    }
}
