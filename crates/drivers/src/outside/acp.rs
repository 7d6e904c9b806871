//! Any agent of the Agent Client Protocol, version 1. Messages are read field by field, so that an agent's
//! additions and newer kinds of update do no harm.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};
use tenon_types::json::{list_of, text_of};
use tenon_types::{Category, Object, Usage, text};

use super::dialect::{AgentCall, AgentEvent, AgentFailure, CallEffect, Dialect, End, Outbox, UsageReport};
use super::journal::MESSAGE_LIMIT;
use super::{AgentSetup, SERVER};

const VERSION: u64 = 1;
const AUTHENTICATION_REQUIRED: i64 = -32000;

/// It has one request open at a time.
#[derive(Clone, Copy, PartialEq)]
enum OwnRequest {
    Initialize,
    Session,
    Setting,
    Prompt,
}

pub(super) struct Acp {
    setup: Arc<AgentSetup>,
    /// The one to resume, until the reply names one.
    session: Option<String>,
    /// The protocol has no system prompt, so a new session's first message starts with it.
    needs_role: bool,
    open: Option<OwnRequest>,
    last_id: u64,
    /// The categories of the options that are still to be set, with their values.
    settings: Vec<(&'static str, String)>,
    model: Option<String>,
    /// The message that is coming in, and its id.
    message: (String, Value),
    /// The last whole one, unless a call has been refused since.
    last_message: String,
    /// All that is known of each call that has not ended.
    calls: HashMap<String, Object>,
    is_stopping: bool,
}

/// The protocol has no code for a login that the agent's provider has refused.
fn is_about_login(message: &str) -> bool {
    let message = message.to_lowercase().replace(['-', '_'], " ");
    ["api key", "unauthorized", "authentication", "not logged in", "token refresh"]
        .iter()
        .any(|words| message.contains(words))
}

impl Acp {
    pub fn new(setup: Arc<AgentSetup>, session: Option<String>) -> Self {
        let wanted = [("thought_level", &setup.program.effort), ("model", &setup.program.model)];
        let settings =
            wanted.into_iter().filter_map(|(category, value)| Some((category, value.clone()?))).collect();
        Self {
            setup,
            needs_role: session.is_none(),
            session,
            open: None,
            last_id: 0,
            settings,
            model: None,
            message: Default::default(),
            last_message: String::new(),
            calls: HashMap::new(),
            is_stopping: false,
        }
    }

    fn ask(&mut self, asked: OwnRequest, method: &str, params: Value, out: &mut Outbox) {
        self.open = Some(asked);
        self.last_id += 1;
        out.lines.push(json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
    }

    fn open_session(&mut self, capabilities: &Value, out: &mut Outbox) {
        let AgentSetup { scope, tools, tenon, .. } = &*self.setup;
        let env = json!([{"name": tools.variable.0, "value": tools.variable.1.expose()}]);
        let server =
            json!({"name": SERVER, "command": tenon.to_string_lossy(), "args": tools.arguments, "env": env});
        let mut params = json!({"cwd": scope.cwd.to_string_lossy(), "mcpServers": [server]});
        let can = |name: &str| capabilities["sessionCapabilities"][name].is_object();
        if can("additionalDirectories") {
            params["additionalDirectories"] =
                scope.extra_dirs.iter().map(|folder| folder.to_string_lossy()).collect();
        }
        let method = match &self.session {
            None => "session/new",
            Some(_) if can("resume") => "session/resume",
            Some(_) if capabilities["loadSession"] == true => "session/load",
            Some(_) => return out.events.push(AgentEvent::Lost),
        };
        if let Some(session) = &self.session {
            params["sessionId"] = json!(session);
        }
        self.ask(OwnRequest::Session, method, params, out);
    }

    /// Sets the next of the wanted options.
    fn configure(&mut self, options: &Value, out: &mut Outbox) {
        let chosen = list_of(options).iter().find(|option| option["category"] == "model");
        self.model = chosen.map(|option| text_of(&option["currentValue"]).into()).or(self.model.take());
        let Some((category, value)) = self.settings.pop() else { return out.events.push(AgentEvent::Ready) };
        match list_of(options).iter().find(|option| option["category"] == category) {
            Some(option) if option["currentValue"] == value => self.configure(options, out),
            Some(option) => {
                let params = json!({"sessionId": self.session, "configId": option["id"], "value": value});
                self.ask(OwnRequest::Setting, "session/set_config_option", params, out);
            }
            None => {
                let field = if category == "model" { category } else { "effort" };
                let message =
                    format!("It offers no choice of {field}, so leave that out or give it in `args`");
                out.fail(AgentFailure::new(Category::InvalidRequest, message));
            }
        }
    }

    fn reply(&mut self, message: &Value, out: &mut Outbox) {
        let Some(asked) = self.open.take_if(|_| message["id"] == self.last_id) else { return };
        let result = &message["result"];
        let error = &message["error"];
        if !error.is_null() {
            let category = match error["code"].as_i64() {
                Some(AUTHENTICATION_REQUIRED) => Category::Access,
                _ if asked == OwnRequest::Session && self.session.is_some() => {
                    return out.events.push(AgentEvent::Lost);
                }
                _ if asked == OwnRequest::Setting => Category::InvalidRequest,
                Some(-32002) => Category::Session,
                Some(-32800) => Category::Cancelled,
                Some(-32602..=-32600) => Category::InvalidRequest,
                _ if is_about_login(text_of(&error["message"])) => Category::Access,
                _ => Category::Unknown,
            };
            self.end_message(out);
            return out.fail(AgentFailure::new(category, text_of(&error["message"])).with(error));
        }
        match asked {
            OwnRequest::Initialize if result["protocolVersion"] != VERSION => {
                let message = format!(
                    "It speaks version {} of the protocol, and Tenon {VERSION}",
                    result["protocolVersion"]
                );
                out.fail(AgentFailure::new(Category::Runtime, message).with(result));
            }
            OwnRequest::Initialize => self.open_session(&result["agentCapabilities"], out),
            OwnRequest::Session | OwnRequest::Setting => {
                self.session.get_or_insert_with(|| text_of(&result["sessionId"]).into());
                self.configure(&result["configOptions"], out);
            }
            OwnRequest::Prompt => self.finish(result, out),
        }
    }

    fn finish(&mut self, result: &Value, out: &mut Outbox) {
        let count = |name: &str| result["usage"][name].as_u64();
        let usage = Usage {
            input_tokens: count("inputTokens"),
            cache_read_tokens: count("cachedReadTokens"),
            cache_write_tokens: count("cachedWriteTokens"),
            output_tokens: count("outputTokens"),
            cost: None,
        };
        // No request is free, so zeroes stand for a figure that it does not have.
        out.events.extend(
            (usage.uncached_tokens() > Some(0)).then_some(AgentEvent::Used(UsageReport::Apart(usage))),
        );
        let reason = text_of(&result["stopReason"]);
        out.events.extend(self.session.clone().filter(|_| reason != "cancelled").map(AgentEvent::Taken));
        // What it said before a call that was stopped is no report.
        if self.is_stopping {
            self.last_message.clear();
        }
        self.end_message(out);
        let last = std::mem::take(&mut self.last_message);
        let stopped = |category| {
            End::Failed(
                AgentFailure::new(category, format!("It stopped with the reason {reason:?}")).with(result),
            )
        };
        out.events.push(AgentEvent::Ended(match reason {
            "end_turn" if self.is_stopping && last.trim().is_empty() => End::Interrupted,
            "end_turn" => End::Finished(last),
            "cancelled" => End::Interrupted,
            "max_tokens" => stopped(Category::Context),
            "refusal" => stopped(Category::InvalidRequest),
            _ => stopped(Category::Unknown),
        }));
    }

    fn end_message(&mut self, out: &mut Outbox) {
        let (words, _) = std::mem::take(&mut self.message);
        if !words.is_empty() {
            if !words.trim().is_empty() {
                self.last_message.clone_from(&words);
            }
            out.events.push(AgentEvent::Said(words));
        }
    }

    fn update(&mut self, update: &Value, out: &mut Outbox) {
        let kind = text_of(&update["sessionUpdate"]);
        if kind.starts_with("agent_") || kind.starts_with("tool_call") || kind == "plan" {
            out.events.extend(self.session.clone().map(AgentEvent::Taken));
        }
        match kind {
            "agent_message_chunk" => {
                if update["messageId"] != self.message.1 {
                    self.end_message(out);
                    self.message.1 = update["messageId"].clone();
                }
                let room = MESSAGE_LIMIT.saturating_sub(self.message.0.len());
                self.message.0 += text::head(text_of(&update["content"]["text"]), room);
            }
            "tool_call" | "tool_call_update" => {
                let id = text_of(&update["toolCallId"]);
                if kind == "tool_call" && !self.calls.contains_key(id) {
                    self.end_message(out);
                }
                let call = self.merge(update);
                // Until then its arguments may be incomplete.
                if call["status"] != "pending" {
                    out.events.push(AgentEvent::Began(self.describe(&call)));
                }
                if call["status"] == "completed" || call["status"] == "failed" {
                    self.calls.insert(id.into(), Object::new());
                    let texts = list_of(&call["content"])
                        .iter()
                        .filter_map(|part| part["content"]["text"].as_str().or(part["newText"].as_str()));
                    let output = texts.collect::<Vec<_>>().join("\n");
                    out.events.push(AgentEvent::Finished {
                        id: id.into(),
                        output,
                        failed: call["status"] == "failed",
                    });
                }
            }
            "usage_update" => {
                let total = update["cost"]["amount"]
                    .as_f64()
                    .filter(|&cost| cost >= 0.0 && update["cost"]["currency"] == "USD")
                    .map(|cost| Usage { cost: Some(cost), ..Usage::default() });
                out.events.extend(total.map(|total| AgentEvent::Used(UsageReport::Total(total))));
            }
            _ => {}
        }
    }

    /// An update has only the fields that have changed.
    fn merge(&mut self, update: &Value) -> Value {
        let call = self.calls.entry(text_of(&update["toolCallId"]).into()).or_default();
        let changed = update.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        call.extend(changed.map(|(name, value)| (name.clone(), value.clone())));
        call.clone().into()
    }

    fn describe(&self, call: &Value) -> AgentCall {
        let title = text_of(&call["title"]);
        let kind = call["kind"].as_str().unwrap_or("other");
        let places = list_of(&call["locations"]).iter().chain(list_of(&call["content"]));
        let paths: Vec<_> = places.filter_map(|place| place["path"].as_str()).map(PathBuf::from).collect();
        let mut input = call["rawInput"].as_object().cloned().unwrap_or_default();
        // The protocol does not say which server a tool is from. Agents name both in the title.
        let operation = self
            .setup
            .operations
            .iter()
            .find(|name| kind == "other" && title.contains(SERVER) && title.contains(*name));
        let (name, effect) = match kind {
            _ if let Some(name) = operation => (name.as_str(), CallEffect::Operation),
            "execute" => {
                let given = input.get("command").unwrap_or(&Value::Null);
                let parts: Vec<_> = list_of(given).iter().map(text_of).collect();
                let command = given.as_str().map_or_else(
                    || if parts.is_empty() { title.into() } else { parts.join(" ") },
                    String::from,
                );
                input.insert("command".into(), json!(command));
                ("Bash", CallEffect::Command(command))
            }
            _ => {
                let subject =
                    paths.first().map_or(("name", title.into()), |path| ("path", path.to_string_lossy()));
                input.entry(subject.0).or_insert(subject.1.into());
                match kind {
                    "edit" | "delete" | "move" => (kind, CallEffect::Change(paths)),
                    "read" | "search" | "think" => (kind, CallEffect::Read(paths)),
                    _ => (kind, CallEffect::Other),
                }
            }
        };
        AgentCall { id: text_of(&call["toolCallId"]).into(), name: name.into(), input: input.into(), effect }
    }
}

impl Dialect for Acp {
    fn open(&mut self, out: &mut Outbox) {
        let client = json!({"name": "tenon", "title": "Tenon", "version": env!("CARGO_PKG_VERSION")});
        let params = json!({"protocolVersion": VERSION, "clientCapabilities": {}, "clientInfo": client});
        self.ask(OwnRequest::Initialize, "initialize", params, out);
    }

    fn model(&self) -> Option<&str> {
        self.setup.program.model.as_deref().or(self.model.as_deref())
    }

    fn prompt(&mut self, text: &str, out: &mut Outbox) {
        let text = if std::mem::take(&mut self.needs_role) {
            format!("{}\n\n{text}", self.setup.prompt)
        } else {
            text.into()
        };
        let params = json!({"sessionId": self.session, "prompt": [{"type": "text", "text": text}]});
        self.ask(OwnRequest::Prompt, "session/prompt", params, out);
    }

    fn interrupt(&mut self, out: &mut Outbox) {
        self.is_stopping = true;
        out.lines.push(
            json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": self.session}}),
        );
    }

    fn hear(&mut self, message: Value, out: &mut Outbox) {
        let Some(method) = message["method"].as_str() else { return self.reply(&message, out) };
        // Before the prompt, updates replay the history.
        let params = &message["params"];
        let is_live = self.open == Some(OwnRequest::Prompt);
        match (method, message.get("id")) {
            ("session/update", None)
                if is_live && params["sessionId"].as_str() == self.session.as_deref() =>
            {
                self.update(&params["update"], out)
            }
            ("session/request_permission", Some(_)) if is_live => {
                self.end_message(out);
                let call = self.merge(&params["toolCall"]);
                let call = self.describe(&call);
                let effect = call.effect.clone();
                out.events.extend(self.session.clone().map(AgentEvent::Taken));
                out.events.extend([AgentEvent::Began(call), AgentEvent::Asked { request: message, effect }]);
            }
            ("session/request_permission", Some(_)) => self.answer(&message, Some("No turn is running"), out),
            (_, Some(id)) => out.lines.push(
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "Unknown method"}}),
            ),
            (_, None) => {}
        }
    }

    /// Never for good, which would outlast this role's scope.
    fn answer(&mut self, request: &Value, refusal: Option<&str>, out: &mut Outbox) {
        if refusal.is_some() {
            self.last_message.clear();
        }
        let kind = if refusal.is_none() { "allow_once" } else { "reject_once" };
        let outcome =
            match list_of(&request["params"]["options"]).iter().find(|option| option["kind"] == kind) {
                Some(option) if !self.is_stopping => {
                    json!({"outcome": "selected", "optionId": option["optionId"]})
                }
                _ => json!({"outcome": "cancelled"}),
            };
        out.lines.push(json!({"jsonrpc": "2.0", "id": request["id"], "result": {"outcome": outcome}}));
    }
}
