//! `tenon run --engine`: the same turn, with another engine in the model's place.

use std::sync::Arc;

use serde_json::json;
use tenon_agent::Blueprint;
use tenon_agent::config::{PlainHttp, provider_fields};
use tenon_engine::{OnEmptyReply, OnToolFailure};
use tenon_serve::remote_engine::HostForEngine;
use tenon_types::{Place, Window};
use tenon_wire::RemoteEngine;

use super::{Report, Run, before_the_turn};
use crate::exit::Failure;
use crate::out;
use crate::signals::Signals;

/// The engine minds its own window, so nothing is compacted here.
const BOUNDLESS: Window = Window::Bytes(1 << 30);

impl Run {
    pub(super) async fn in_engine(mut self, command: &str, signals: &Signals) -> Result<Report, Failure> {
        if command.trim().is_empty() {
            return Err(Failure::usage("--engine is empty", "Give it a command, such as \"tenon engine\"."));
        }
        let secrets = self.config.all_secrets();
        let configured = self.config.chain(PlainHttp::Anywhere).map(|chain| chain.primary.endpoint.adapter);
        let preferred = self.config.fields.adapter.or(configured.ok()).map(|adapter| out::name(&adapter));
        let helper = &self.config.helper;
        let around = &self.config.environment;
        let start = RemoteEngine::start(
            command,
            preferred.as_deref(),
            helper,
            &around.current_dir,
            around.variables.clone(),
        );
        let started = before_the_turn(start, signals).await?;
        let engine = started.map(Arc::new).map_err(|mut fault| {
            secrets.mask_in_place(&mut fault.message);
            fault
        })?;
        if engine.adapter() == "fake" && preferred.as_deref() != Some("fake") {
            out::warning("The engine offers no model but `fake`.");
        }
        let name = secrets.mask(&engine.name);
        let adapter = secrets.mask(engine.adapter());
        self.chain.primary.name = format!("the engine {name}");
        self.chain.window = Some(BOUNDLESS);
        self.chain.on_tool_failure = OnToolFailure::TellModel;
        self.chain.on_empty_reply = OnEmptyReply::Accept;
        let patience = self.config.model_timeout();
        let own = Arc::clone(&engine);
        let model = move |blueprint: &mut Blueprint, place: &Place| {
            blueprint.route_calls_through(Arc::new(HostForEngine::new(blueprint.host(), Arc::clone(&own))));
            own.model(&place.cwd, patience)
        };
        let report = self.take_turn(Some(Box::new(model)), &adapter, signals).await;
        engine.close().await;
        let mut report = report?;
        report
            .configuration
            .retain(|field, _| field != "model" && !provider_fields().any(|name| name == field));
        report.configuration.extend([("engine".into(), json!(name)), ("adapter".into(), json!(adapter))]);
        Ok(report)
    }
}
