//! Claude Code: `claude -p`, with stream-json both ways.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};
use tenon_types::json::{list_of, text_of};
use tenon_types::{Category, Digest, Steer, TurnId, Usage};

use super::dialect::{
    AgentCall, AgentEvent, AgentFailure, CallEffect, Dialect, End, Outbox, UsageReport, by_status,
    content_text,
};
use super::{AgentSetup, SERVER};

/// They need a person, a later turn or another workspace.
const UNFIT_TOOLS: &[&str] = &[
    "AskUserQuestion",
    "CronCreate",
    "EnterPlanMode",
    "EnterWorktree",
    "ExitPlanMode",
    "ExitWorktree",
    "Monitor",
    "PushNotification",
    "RemoteTrigger",
    "ScheduleWakeup",
];

pub(super) struct Claude {
    setup: Arc<AgentSetup>,
    resume: Option<String>,
    has_begun: bool,
    /// The ids of Tenon's messages, with those of the steering that it has not taken yet.
    sent: HashSet<String>,
    steering: HashMap<String, String>,
    is_stopping: bool,
    /// The ids of its own lines.
    seen: HashSet<String>,
    /// What each of its model's messages has used. One comes in several lines.
    used: HashMap<String, Usage>,
    /// The kind of the last error that it put in a message's place.
    error: String,
    /// When the used-up allowance is renewed.
    reset: Option<u64>,
}

impl Claude {
    pub fn new(setup: Arc<AgentSetup>, resume: Option<String>) -> Self {
        Self {
            setup,
            resume,
            has_begun: false,
            sent: HashSet::new(),
            steering: HashMap::new(),
            is_stopping: false,
            seen: HashSet::new(),
            used: HashMap::new(),
            error: String::new(),
            reset: None,
        }
    }

    /// Gives the message's id, by which it is confirmed.
    fn say(&mut self, text: &str, out: &mut Outbox) -> String {
        let random = Digest::of(TurnId::random().as_str());
        let part = |from: usize, length: usize| &random.as_str()[from..from + length];
        let id = format!("{}-{}-4{}-8{}-{}", part(0, 8), part(8, 4), part(12, 3), part(15, 3), part(18, 12));
        out.lines.push(json!({"type": "user", "uuid": id, "message": {"role": "user", "content": text}}));
        self.sent.insert(id.clone());
        id
    }

    fn assistant(&mut self, line: &Value, out: &mut Outbox) {
        let message = &line["message"];
        if let Some(error) = line["error"].as_str() {
            return self.error = error.into();
        }
        for block in list_of(&message["content"]) {
            match text_of(&block["type"]) {
                "text" if line["parent_tool_use_id"].is_null() => {
                    out.events.push(AgentEvent::Said(text_of(&block["text"]).into()))
                }
                "tool_use" => {
                    let name = text_of(&block["name"]);
                    let mut input = block["input"].clone();
                    let effect = effect(name, &input);
                    if let (Some(fields), CallEffect::Read(paths) | CallEffect::Change(paths)) =
                        (input.as_object_mut(), &effect)
                    {
                        fields
                            .extend(paths.first().map(|path| ("path".into(), path.to_string_lossy().into())));
                    }
                    let name = operation(name).unwrap_or(name).into();
                    let id = text_of(&block["id"]).into();
                    out.events.push(AgentEvent::Began(AgentCall { id, name, input, effect }));
                }
                _ => {}
            }
        }
        let names =
            ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"];
        let before = self.used.entry(text_of(&message["id"]).into()).or_default();
        let added = usage(&message["usage"], names).since(before);
        *before += added;
        out.events.push(AgentEvent::Used(UsageReport::Part(added)));
    }

    fn result(&mut self, line: &Value, out: &mut Outbox) {
        let is_error = line["is_error"] == true || line["subtype"] != "success";
        let answers = list_of(&line["user_message_uuids"]);
        if !answers.is_empty() && !answers.iter().any(|id| self.sent.contains(text_of(id))) {
            return;
        } else if is_error && !self.has_begun && self.resume.is_some() {
            return out.events.push(AgentEvent::Lost);
        }
        let mut total = Usage::default();
        for model in line["modelUsage"].as_object().into_iter().flat_map(|models| models.values()) {
            total += usage(
                model,
                ["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens"],
            );
        }
        if total != Usage::default() {
            total.cost = line["total_cost_usd"].as_f64();
            out.events.push(AgentEvent::Used(UsageReport::Total(total)));
        }
        out.events.extend(
            answers.iter().filter_map(|id| self.steering.remove(text_of(id))).map(AgentEvent::Steered),
        );
        if !is_error {
            // Steering that came during its last reply starts a further turn, which is part of this one.
            if self.steering.is_empty() || self.is_stopping {
                out.events.push(AgentEvent::Ended(End::Finished(text_of(&line["result"]).into())));
            }
            return;
        }
        let category =
            match (line["api_error_status"].as_u64(), text_of(&line["terminal_reason"]), self.error.as_str())
            {
                (_, reason, _) if reason.starts_with("aborted") => {
                    return out.events.push(AgentEvent::Ended(End::Interrupted));
                }
                (_, "prompt_too_long" | "blocking_limit", _) => Category::Context,
                (_, _, "authentication_failed" | "billing_error") => Category::Access,
                // Another session has kept the lock for too long, and is about to save a new token.
                _ if text_of(&line["result"]).starts_with("Failed to refresh OAuth token") => {
                    Category::Access
                }
                (Some(status), ..) => by_status(status),
                (_, _, "rate_limit") => Category::RateLimit,
                (_, _, "invalid_request") => Category::InvalidRequest,
                (_, _, "server_error" | "overloaded") => Category::Availability,
                _ => Category::Unknown,
            };
        let said: Vec<_> =
            list_of(&line["errors"]).iter().chain([&line["result"]]).filter_map(Value::as_str).collect();
        let message =
            if said.is_empty() { format!("Its turn ended as {}", line["subtype"]) } else { said.join("; ") };
        out.fail(AgentFailure::new(category, message).with(line).until(self.reset));
    }
}

fn usage(counts: &Value, names: [&str; 4]) -> Usage {
    let [input_tokens, cache_read_tokens, cache_write_tokens, output_tokens] =
        names.map(|name| counts[name].as_u64());
    Usage { input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, cost: None }
}

fn operation(tool: &str) -> Option<&str> {
    tool.strip_prefix("mcp__")?.strip_prefix(SERVER)?.strip_prefix("__")
}

fn effect(tool: &str, input: &Value) -> CallEffect {
    let paths = || {
        ["file_path", "notebook_path", "path"]
            .iter()
            .filter_map(|name| input[name].as_str())
            .map(PathBuf::from)
            .collect()
    };
    match tool {
        "Bash" => CallEffect::Command(text_of(&input["command"]).into()),
        "Edit" | "MultiEdit" | "NotebookEdit" | "Write" => CallEffect::Change(paths()),
        // A subagent's calls are reported one by one.
        "Agent" | "Glob" | "Grep" | "Read" | "Skill" | "Task" | "TodoWrite" | "ToolSearch" | "WebSearch" => {
            CallEffect::Read(paths())
        }
        _ if operation(tool).is_some() => CallEffect::Operation,
        _ if tool.starts_with("mcp__") || UNFIT_TOOLS.contains(&tool) => CallEffect::Beyond,
        _ => CallEffect::Other,
    }
}

impl Dialect for Claude {
    fn arguments(&self) -> Vec<String> {
        let AgentSetup { program, scope, prompt, tools, tenon, .. } = &*self.setup;
        let servers = json!({"mcpServers": {SERVER: {"command": tenon.to_string_lossy(), "args": tools.arguments, "alwaysLoad": true}}});
        // Tenon's sandbox is around it, in which its own cannot start.
        let settings = json!({"sandbox": {"enabled": false}});
        let options = [
            ("--input-format", Some("stream-json".into())),
            ("--output-format", Some("stream-json".into())),
            ("--permission-mode", Some("manual".into())),
            ("--permission-prompt-tool", Some("stdio".into())),
            ("--disallowedTools", Some(UNFIT_TOOLS.join(","))),
            ("--tools", (!self.setup.may_run_commands()).then(String::new)),
            ("--mcp-config", Some(servers.to_string())),
            ("--settings", Some(settings.to_string())),
            ("--append-system-prompt", Some(prompt.clone())),
            ("--model", program.model.clone()),
            ("--effort", program.effort.clone()),
            ("--resume", self.resume.clone()),
        ];
        let folders = scope.extra_dirs.iter().map(|folder| ("--add-dir", Some(folder.display().to_string())));
        let options =
            options.into_iter().chain(folders).filter_map(|(name, value)| Some([name.into(), value?]));
        ["-p", "--verbose", "--replay-user-messages", "--strict-mcp-config"]
            .map(String::from)
            .into_iter()
            .chain(options.flatten())
            .collect()
    }

    fn open(&mut self, out: &mut Outbox) {
        out.events.push(AgentEvent::Ready);
    }

    fn prompt(&mut self, text: &str, out: &mut Outbox) {
        self.say(text, out);
    }

    fn steer(&mut self, steer: &Steer, out: &mut Outbox) {
        let id = self.say(&steer.text, out);
        self.steering.insert(id, steer.id.clone());
    }

    fn interrupt(&mut self, out: &mut Outbox) {
        self.is_stopping = true;
        out.lines.push(json!({"type": "control_request", "request_id": "interrupt", "request": {"subtype": "interrupt"}}));
    }

    fn hear(&mut self, line: Value, out: &mut Outbox) {
        if line["uuid"].as_str().is_some_and(|id| !self.seen.insert(id.into())) {
            return;
        }
        match text_of(&line["type"]) {
            "system" if line["subtype"] == "init" => {
                self.has_begun = true;
                let server = list_of(&line["mcp_servers"]).iter().find(|server| server["name"] == SERVER);
                match server.filter(|server| server["status"] == "failed") {
                    Some(server) => out.fail(
                        AgentFailure::new(Category::Runtime, "It could not start its role's MCP server")
                            .with(server),
                    ),
                    None => {
                        out.events.extend(line["session_id"].as_str().map(|id| AgentEvent::Taken(id.into())))
                    }
                }
            }
            "assistant" if self.has_begun => self.assistant(&line, out),
            "user" => {
                out.events.extend(self.steering.remove(text_of(&line["uuid"])).map(AgentEvent::Steered));
                let results = list_of(&line["message"]["content"])
                    .iter()
                    .filter(|block| block["type"] == "tool_result");
                out.events.extend(results.map(|result| AgentEvent::Finished {
                    id: text_of(&result["tool_use_id"]).into(),
                    output: content_text(&result["content"]),
                    failed: result["is_error"] == true,
                }));
            }
            "rate_limit_event" => {
                let limit = &line["rate_limit_info"];
                self.reset = limit["resetsAt"].as_u64().filter(|_| limit["status"] == "rejected");
            }
            "control_request" if line["request"]["subtype"] == "can_use_tool" => {
                let effect = effect(text_of(&line["request"]["tool_name"]), &line["request"]["input"]);
                out.events.push(AgentEvent::Asked { request: line, effect });
            }
            "control_request" => {
                let response =
                    json!({"subtype": "error", "request_id": line["request_id"], "error": "Unknown request"});
                out.lines.push(json!({"type": "control_response", "response": response}));
            }
            "result" => self.result(&line, out),
            _ => {}
        }
    }

    fn answer(&mut self, request: &Value, refusal: Option<&str>, out: &mut Outbox) {
        let verdict = match refusal {
            None => json!({"behavior": "allow", "updatedInput": request["request"]["input"]}),
            Some(reason) => json!({"behavior": "deny", "message": reason}),
        };
        let response =
            json!({"subtype": "success", "request_id": request["request_id"], "response": verdict});
        out.lines.push(json!({"type": "control_response", "response": response}));
    }
}
