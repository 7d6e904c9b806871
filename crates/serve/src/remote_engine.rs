//! Fits a session to another engine, which the protocol gives its tools only once, and lets take calls back.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use tenon_host::{OVERVIEW, SessionHost};
use tenon_types::{
    Call, CancellationToken, Code, Fault, FileIntent, FileState, Host, Intent, Materials, ToolResult,
    ToolSpec, TurnId, async_trait,
};
use tenon_wire::RemoteEngine;

/// A session's host, as another engine's calls reach it.
pub struct HostForEngine {
    host: Arc<dyn SessionHost>,
    engine: Arc<RemoteEngine>,
    /// All that are usable, however many, once every extension has brought its own.
    tools: OnceLock<Arc<[ToolSpec]>>,
}

impl HostForEngine {
    pub fn new(host: Arc<dyn SessionHost>, engine: Arc<RemoteEngine>) -> Self {
        Self { host, engine, tools: OnceLock::new() }
    }
}

#[async_trait]
impl Host for HostForEngine {
    fn tools(&self) -> Arc<[ToolSpec]> {
        self.tools.get().cloned().unwrap_or_else(|| self.host.tools())
    }

    async fn ready(&self) -> Result<(), Fault> {
        self.host.ready().await?;
        let tools = self.host.usable_tools().await;
        self.tools.get_or_init(|| tools.into());
        Ok(())
    }

    fn normalise(&self, call: &mut Call) {
        self.host.normalise(call);
    }

    async fn prepare(&self, call: &Call) -> Result<Intent, ToolResult> {
        match self.engine.withdrawal().run_until_cancelled(self.host.prepare(call)).await {
            Some(prepared) => prepared,
            None => Err(Fault::new(Code::TOOL_CANCELLED, "Not run: the engine took the call back").into()),
        }
    }

    async fn run(&self, call: &Call, intent: &Intent, cancel: &CancellationToken) -> ToolResult {
        let stop = self.engine.withdrawal();
        let mut run = self.host.run(call, intent, &stop);
        tokio::select! {
            biased;
            () = cancel.cancelled() => stop.cancel(),
            result = &mut run => return result,
        }
        run.await
    }

    async fn output(&self) -> String {
        self.host.output().await
    }

    async fn check(&self, command: &str, cancel: &CancellationToken) -> ToolResult {
        self.host.check(command, cancel).await
    }

    async fn settle(&self, files: &[FileIntent]) -> ToolResult {
        self.host.settle(files).await
    }

    fn remember(&self, files: &[FileState], sources: &[&str]) {
        self.host.remember(files, sources);
    }

    fn begin_turn(&self, id: &TurnId) {
        self.host.begin_turn(id);
    }

    async fn materials(&self) -> Result<Materials, Fault> {
        let mut materials = self.host.materials().await?;
        // It would join the prompt, which the fake model must get word for word.
        materials.changed.retain(|material| material.source != OVERVIEW || self.engine.adapter() != "fake");
        Ok(materials)
    }

    async fn finish_turn(&self) -> Vec<PathBuf> {
        self.host.finish_turn().await
    }
}
