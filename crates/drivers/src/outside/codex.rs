//! `codex app-server`: JSON-RPC without the `jsonrpc` field.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};
use tenon_types::json::{list_of, text_of};
use tenon_types::{Category, Steer, Usage};

use super::dialect::{
    AgentCall, AgentEvent, AgentFailure, CallEffect, Dialect, End, Outbox, UsageReport, by_status,
    content_text,
};
use super::{AgentSetup, SERVER, TOOL_TIMEOUT};

/// The features that give it tools of its own, which it does not always ask for.
const OWN_TOOLS: &[&str] =
    &["browser_use", "computer_use", "multi_agent", "shell_tool", "unified_exec", "view_image"];
/// Messages that may precede the reply to `turn/start`.
const MOST_EARLY: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
enum OwnRequest {
    Initialize,
    Account,
    Login,
    Thread,
    Turn,
    Other,
}

pub(super) struct Codex {
    setup: Arc<AgentSetup>,
    /// The API key that it is to use in place of a login.
    key: Option<String>,
    /// The one to resume, until the reply names one.
    thread: Option<String>,
    turn: Option<String>,
    /// What has come since `turn/start`, until its reply says which turn is this one.
    early: Option<Vec<Value>>,
    wants_interrupt: bool,
    /// By their ids, which count from 1, until each has its reply.
    requests: Vec<Option<OwnRequest>>,
    /// The paths of the changes that are under way.
    changes: HashMap<String, Vec<PathBuf>>,
    said: HashSet<String>,
    last_message: String,
    /// The totals of its subagents' threads.
    others: HashMap<String, Usage>,
    /// When the used-up allowance is renewed.
    reset: Option<u64>,
}

impl Codex {
    pub fn new(setup: Arc<AgentSetup>, thread: Option<String>, key: Option<String>) -> Self {
        Self {
            setup,
            key,
            thread,
            turn: None,
            early: None,
            wants_interrupt: false,
            requests: Vec::new(),
            changes: HashMap::new(),
            said: HashSet::new(),
            last_message: String::new(),
            others: HashMap::new(),
            reset: None,
        }
    }

    fn ask(&mut self, asked: OwnRequest, method: &str, params: Value, out: &mut Outbox) {
        self.requests.push(Some(asked));
        out.lines.push(json!({"id": self.requests.len(), "method": method, "params": params}));
    }

    fn open_thread(&mut self, out: &mut Outbox) {
        let AgentSetup { program, scope, prompt, tools, tenon, .. } = &*self.setup;
        let server = json!({
            "command": tenon.to_string_lossy(), "args": tools.arguments, "env": {tools.variable.0: tools.variable.1.expose()},
            "enabled": true, "required": true, "default_tools_approval_mode": "approve", "omit_tools_from": ["deferred"],
            "tool_timeout_sec": TOOL_TIMEOUT.as_secs(),
        });
        let mut params = json!({
            "cwd": scope.cwd.to_string_lossy(),
            "model": program.model,
            "developerInstructions": prompt,
            // Tenon's sandbox is around it, in which its own cannot start. It still asks before each effect.
            "sandbox": "danger-full-access",
            "approvalPolicy": "untrusted",
            "approvalsReviewer": "user",
            "config": {
                format!("mcp_servers.{SERVER}"): server,
                "shell_environment_policy.ignore_default_excludes": false,
                // The user's connected accounts.
                "features.apps": false,
            },
        });
        if !self.setup.may_run_commands() {
            OWN_TOOLS.iter().for_each(|name| params["config"][format!("features.{name}")] = json!(false));
            params["config"]["web_search"] = json!("disabled");
        }
        let method = match &self.thread {
            None => "thread/start",
            Some(thread) => {
                params["threadId"] = json!(thread);
                params["excludeTurns"] = json!(true);
                "thread/resume"
            }
        };
        self.ask(OwnRequest::Thread, method, params, out);
    }

    fn reply(&mut self, message: &Value, out: &mut Outbox) {
        let index = message["id"].as_u64().and_then(|id| usize::try_from(id).ok()?.checked_sub(1));
        let Some(asked) = index.and_then(|index| self.requests.get_mut(index)?.take()) else { return };
        let result = &message["result"];
        let error = &message["error"];
        // Another provider must not be sent OpenAI's key.
        let needs_account = result["requiresOpenaiAuth"] == true;
        match asked {
            OwnRequest::Account if needs_account && let Some(key) = &self.key => {
                self.ask(
                    OwnRequest::Login,
                    "account/login/start",
                    json!({"type": "apiKey", "apiKey": key}),
                    out,
                );
            }
            OwnRequest::Account if needs_account && result["account"].is_null() => {
                out.fail(AgentFailure::new(Category::Access, "It is not logged in").with(result));
            }
            OwnRequest::Login if !error.is_null() => {
                out.fail(AgentFailure::new(Category::Access, text_of(&error["message"])).with(error));
            }
            OwnRequest::Account | OwnRequest::Login => self.open_thread(out),
            OwnRequest::Other => {}
            OwnRequest::Thread if !error.is_null() && self.thread.is_some() => {
                out.events.push(AgentEvent::Lost)
            }
            _ if !error.is_null() => {
                let category =
                    if error["code"] == -32603 { Category::Runtime } else { Category::InvalidRequest };
                out.fail(AgentFailure::new(category, text_of(&error["message"])).with(error));
            }
            OwnRequest::Initialize => {
                out.lines.push(json!({"method": "initialized"}));
                self.ask(OwnRequest::Account, "account/read", json!({}), out);
            }
            OwnRequest::Thread => {
                self.thread = Some(text_of(&result["thread"]["id"]).into());
                out.events.push(AgentEvent::Ready);
            }
            OwnRequest::Turn => {
                self.turn = Some(text_of(&result["turn"]["id"]).into());
                self.early.take().into_iter().flatten().for_each(|early| self.hear(early, out));
                if self.wants_interrupt {
                    self.interrupt(out);
                }
            }
        }
    }

    fn request(&mut self, message: Value, is_stale: bool, out: &mut Outbox) {
        let params = &message["params"];
        let effect = match text_of(&message["method"]) {
            "item/commandExecution/requestApproval" => {
                CallEffect::Command(text_of(&params["command"]).into())
            }
            "item/fileChange/requestApproval" => {
                CallEffect::Change(self.changes.get(text_of(&params["itemId"])).cloned().unwrap_or_default())
            }
            "mcpServer/elicitation/request" if params["serverName"] == SERVER => CallEffect::Operation,
            "mcpServer/elicitation/request"
            | "item/permissions/requestApproval"
            | "item/tool/requestUserInput" => CallEffect::Beyond,
            _ => {
                return out.lines.push(
                    json!({"id": message["id"], "error": {"code": -32601, "message": "Unknown method"}}),
                );
            }
        };
        match is_stale {
            true => self.answer(&message, Some("That turn is over"), out),
            false => out.events.push(AgentEvent::Asked { request: message, effect }),
        }
    }

    fn usage(&mut self, params: &Value, is_own: bool, out: &mut Outbox) {
        let count = |name: &str| params["tokenUsage"]["total"][name].as_u64();
        let read = count("cachedInputTokens");
        let written = count("cacheWriteInputTokens");
        let total = Usage {
            input_tokens: count("inputTokens")
                .map(|all| all.saturating_sub(read.unwrap_or(0)).saturating_sub(written.unwrap_or(0))),
            cache_read_tokens: read,
            cache_write_tokens: written,
            output_tokens: count("outputTokens"),
            cost: None,
        };
        if is_own {
            return out.events.push(AgentEvent::Used(UsageReport::Total(total)));
        }
        let before = self.others.entry(text_of(&params["threadId"]).into()).or_default();
        let added = total.since(before);
        *before += added;
        out.events.push(AgentEvent::Used(UsageReport::Apart(added)));
    }

    fn item(&mut self, item: &Value, is_complete: bool, is_own: bool, out: &mut Outbox) {
        let id = text_of(&item["id"]).to_owned();
        let (name, input, effect, output) = match text_of(&item["type"]) {
            "userMessage" => {
                let steer = item["clientId"].as_str().filter(|_| is_complete);
                return out.events.extend(steer.map(|id| AgentEvent::Steered(id.into())));
            }
            "agentMessage" if is_complete && is_own && self.said.insert(id.clone()) => {
                self.last_message = text_of(&item["text"]).into();
                return out.events.push(AgentEvent::Said(self.last_message.clone()));
            }
            "commandExecution" => {
                let command = text_of(&item["command"]);
                let output = text_of(&item["aggregatedOutput"]).into();
                ("Bash".into(), json!({"command": command}), CallEffect::Command(command.into()), output)
            }
            "fileChange" => {
                let changes = list_of(&item["changes"]);
                let paths = changes.iter().flat_map(|change| [&change["path"], &change["kind"]["move_path"]]);
                let paths: Vec<_> = paths.filter_map(Value::as_str).collect();
                let effect: Vec<_> = paths.iter().map(PathBuf::from).collect();
                self.changes.insert(id.clone(), effect.clone());
                let diffs: Vec<_> = changes.iter().map(|change| text_of(&change["diff"])).collect();
                let input = json!({"path": paths.join(" ")});
                ("apply_patch".into(), input, CallEffect::Change(effect), diffs.join("\n"))
            }
            "mcpToolCall" => {
                let server = text_of(&item["server"]);
                let tool = text_of(&item["tool"]);
                let (name, effect) = if server == SERVER {
                    (tool.into(), CallEffect::Operation)
                } else {
                    (format!("{server}_{tool}"), CallEffect::Beyond)
                };
                let output = content_text(&item["result"]["content"]) + text_of(&item["error"]["message"]);
                (name, item["arguments"].clone(), effect, output)
            }
            "webSearch" => {
                let input = json!({"pattern": item["query"]});
                ("web_search".into(), input, CallEffect::Read(Vec::new()), String::new())
            }
            _ => return,
        };
        out.events.push(AgentEvent::Began(AgentCall { id: id.clone(), name, input, effect }));
        if is_complete {
            self.changes.remove(&id);
            let failed = item["status"].as_str().is_some_and(|status| status != "completed");
            out.events.push(AgentEvent::Finished { id, output, failed });
        }
    }

    fn end(&mut self, turn: &Value) -> End {
        let last = list_of(&turn["items"]).iter().rfind(|item| item["type"] == "agentMessage");
        let error = &turn["error"];
        self.turn = None;
        match text_of(&turn["status"]) {
            "completed" => End::Finished(
                last.map_or(std::mem::take(&mut self.last_message), |item| text_of(&item["text"]).into()),
            ),
            "interrupted" => End::Interrupted,
            status => {
                let message = error["message"]
                    .as_str()
                    .map_or_else(|| format!("Its turn ended as {status:?}"), String::from);
                let failure = AgentFailure::new(category(&error["codexErrorInfo"]), message);
                End::Failed(failure.with(error).until(self.reset))
            }
        }
    }
}

/// An error's kind is a name, or an object whose one field is named so.
fn category(info: &Value) -> Category {
    let (name, fields) = info
        .as_object()
        .and_then(|kind| kind.iter().next())
        .map_or((text_of(info), info), |(name, fields)| (name, fields));
    match name {
        _ if let Some(status) = fields["httpStatusCode"].as_u64().filter(|status| *status >= 400) => {
            by_status(status)
        }
        "contextWindowExceeded" => Category::Context,
        "usageLimitExceeded" | "rateLimitExceeded" => Category::RateLimit,
        "unauthorized" => Category::Access,
        _ if name.ends_with("SpendLimitExceeded") => Category::Access,
        "serverOverloaded" | "internalServerError" | "flexUnavailable" => Category::Availability,
        "badRequest" | "modelNotFound" => Category::InvalidRequest,
        _ if name.ends_with("ConnectionFailed") || name.starts_with("response") => Category::Transport,
        "sandboxError" => Category::Runtime,
        _ => Category::Unknown,
    }
}

impl Dialect for Codex {
    fn arguments(&self) -> Vec<String> {
        let is_given = self.setup.program.fields.args.iter().any(|word| word == "app-server");
        // Else the key would be saved in the login's place.
        let unsaved = self.key.iter().flat_map(|_| ["-c", r#"cli_auth_credentials_store="ephemeral""#]);
        unsaved.chain((!is_given).then_some("app-server")).map(String::from).collect()
    }

    fn open(&mut self, out: &mut Outbox) {
        let client = json!({"name": "tenon", "title": "Tenon", "version": env!("CARGO_PKG_VERSION")});
        self.ask(OwnRequest::Initialize, "initialize", json!({"clientInfo": client}), out);
    }

    fn prompt(&mut self, text: &str, out: &mut Outbox) {
        self.early = Some(Vec::new());
        let params = json!({"threadId": self.thread, "input": [{"type": "text", "text": text}], "effort": self.setup.program.effort});
        self.ask(OwnRequest::Turn, "turn/start", params, out);
    }

    fn steer(&mut self, Steer { id, text, .. }: &Steer, out: &mut Outbox) {
        let input = json!([{"type": "text", "text": text}]);
        let params = json!({"threadId": self.thread, "expectedTurnId": self.turn, "input": input, "clientUserMessageId": id});
        self.ask(OwnRequest::Other, "turn/steer", params, out);
    }

    fn interrupt(&mut self, out: &mut Outbox) {
        self.wants_interrupt = self.turn.is_none();
        if self.turn.is_some() {
            let params = json!({"threadId": self.thread, "turnId": self.turn});
            self.ask(OwnRequest::Other, "turn/interrupt", params, out);
        }
    }

    fn hear(&mut self, message: Value, out: &mut Outbox) {
        // Its own requests' ids can be the same as Tenon's.
        let Some(method) = message["method"].as_str() else { return self.reply(&message, out) };
        if let Some(early) = &mut self.early {
            let is_kept = early.len() < MOST_EARLY && !method.to_lowercase().ends_with("delta");
            return early.extend(is_kept.then_some(message));
        }
        let params = &message["params"];
        let is_own = params["threadId"].as_str().is_none_or(|thread| Some(thread) == self.thread.as_deref());
        let turn = params["turnId"].as_str().or(params["turn"]["id"].as_str());
        let is_stale =
            self.turn.is_none() || is_own && turn.is_some_and(|turn| Some(turn) != self.turn.as_deref());
        if message.get("id").is_some() {
            return self.request(message, is_stale, out);
        }
        // It announces a turn before it has stored the input, which is the first item.
        if is_own
            && !is_stale
            && (method.starts_with("item/")
                || method == "turn/completed" && params["turn"]["status"] == "completed")
        {
            out.events.extend(self.thread.clone().map(AgentEvent::Taken));
        }
        match method {
            "thread/tokenUsage/updated" => self.usage(params, is_own, out),
            "account/rateLimits/updated" => {
                let windows = [&params["rateLimits"]["primary"], &params["rateLimits"]["secondary"]];
                let used_up =
                    windows.into_iter().filter(|window| window["usedPercent"].as_f64() >= Some(100.0));
                self.reset = used_up.filter_map(|window| window["resetsAt"].as_u64()).max();
            }
            _ if is_stale => {}
            "item/started" | "item/completed" => {
                self.item(&params["item"], method == "item/completed", is_own, out)
            }
            "turn/completed" if is_own => out.events.push(AgentEvent::Ended(self.end(&params["turn"]))),
            _ => {}
        }
    }

    fn answer(&mut self, request: &Value, refusal: Option<&str>, out: &mut Outbox) {
        let verdict = if refusal.is_none() { "accept" } else { "decline" };
        let result = match text_of(&request["method"]) {
            "mcpServer/elicitation/request" => {
                json!({"action": verdict, "content": refusal.is_none().then(|| json!({}))})
            }
            "item/permissions/requestApproval" => json!({"permissions": {}}),
            "item/tool/requestUserInput" => json!({"answers": {}}),
            _ => json!({"decision": verdict}),
        };
        out.lines.push(json!({"id": request["id"], "result": result}));
    }
}
