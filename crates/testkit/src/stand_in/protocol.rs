//! The three protocols, as the real agents were seen to speak them.

use std::io::Write;

use serde_json::{Value, json};

use super::{Login, Stop, has_quirk, text};
use crate::Vendor;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Codex,
    Claude,
    Acp,
}

pub(super) enum Heard {
    Open { resume: Option<String>, system: String, server: Option<Value> },
    Prompt(String),
    Steer(Value, String),
    Interrupt,
    Verdict(bool),
}

pub(super) struct Protocol {
    kind: Kind,
    pub session: String,
    pub model: String,
    /// An API key, which it prefers to its login.
    pub key: Option<String>,
    /// Tokens of input and output, of the conversation and of the turn.
    pub total: [u64; 2],
    used: [u64; 2],
    /// The id of the request that is being answered.
    request: Value,
    turn: String,
    serial: u64,
}

fn print(line: &str) {
    let _ = std::io::stdout().write_all(format!("{line}\n").as_bytes());
}

impl Protocol {
    /// Claude Code's conversation is opened by its arguments.
    pub fn of(arguments: &[String]) -> (Self, Option<Heard>) {
        let has = |word| arguments.iter().any(|it| it == word);
        let after = |flag| arguments.iter().skip_while(|it| *it != flag).nth(1).cloned();
        let kind = if has("app-server") {
            Kind::Codex
        } else if has("-p") {
            Kind::Claude
        } else {
            Kind::Acp
        };
        let servers: Option<Value> = after("--mcp-config").and_then(|json| serde_json::from_str(&json).ok());
        let opening = (kind == Kind::Claude).then(|| Heard::Open {
            resume: after("--resume"),
            system: after("--append-system-prompt").unwrap_or_default(),
            server: servers.map(|mut servers| servers["mcpServers"]["tenon"].take()),
        });
        let (session, total, used, request, turn, serial) = Default::default();
        (
            Self {
                kind,
                session,
                model: after("--model").unwrap_or("stand-in".into()),
                key: std::env::var("ANTHROPIC_API_KEY").ok().filter(|_| kind == Kind::Claude),
                total,
                used,
                request,
                turn,
                serial,
            },
            opening,
        )
    }

    pub fn login(&self) -> Option<Login> {
        let vendor = match self.kind {
            Kind::Codex => Vendor::Codex,
            Kind::Claude => Vendor::Claude,
            Kind::Acp => Vendor::OpenCode,
        };
        Some(Login { vendor, home: std::env::home_dir()?, server: std::env::var("STAND_IN_TOKENS").ok()? })
    }

    /// `$SESSION` and `$TURN` stand for the present ones.
    pub fn emit(&self, line: &Value) {
        let line = line.as_str().map_or_else(|| line.to_string(), String::from);
        print(&line.replace("$SESSION", &self.session).replace("$TURN", &self.turn));
    }

    fn send(&mut self, mut line: Value) {
        self.serial += 1;
        match self.kind {
            Kind::Codex => {}
            Kind::Acp => line["jsonrpc"] = json!("2.0"),
            Kind::Claude if line["uuid"].is_null() => line["uuid"] = json!(format!("line-{}", self.serial)),
            Kind::Claude => {}
        }
        print(&line.to_string());
    }

    fn reply(&mut self, result: Value) {
        self.send(json!({"id": self.request, "result": result}));
    }

    fn notify(&mut self, method: &str, name: &str, value: Value) {
        self.send(
            json!({"method": method, "params": {"threadId": self.session, "turnId": self.turn, name: value}}),
        );
    }

    fn update(&mut self, kind: &str, mut update: Value) {
        update["sessionUpdate"] = json!(kind);
        self.send(
            json!({"method": "session/update", "params": {"sessionId": self.session, "update": update}}),
        );
    }

    fn options(&self) -> Value {
        json!([{"id": "m", "category": "model", "type": "select", "currentValue": self.model}])
    }

    pub fn hear(&mut self, line: &Value, is_busy: bool) -> Option<Heard> {
        let params = &line["params"];
        let optional = |value: &Value| value.as_str().map(String::from);
        let method = line["method"].as_str().or(line["type"].as_str());
        if !is_busy {
            self.request = line["id"].clone();
        }
        match method {
            None => {
                let result = &line["result"];
                return Some(Heard::Verdict(
                    result["decision"] == "accept"
                        || result["action"] == "accept"
                        || result["outcome"]["optionId"] == "once",
                ));
            }
            Some("control_response") => {
                return Some(Heard::Verdict(line["response"]["response"]["behavior"] == "allow"));
            }
            Some("initialize") => {
                self.reply(json!({"protocolVersion": 1, "agentCapabilities": {"loadSession": true}}))
            }
            Some("account/read") => {
                let is_unsaved = std::env::args().any(|word| word.contains("ephemeral"));
                let token = self.login().filter(|_| !is_unsaved).and_then(|login| login.token(None).ok());
                let account = token.filter(|token| !token.is_empty()).map(|_| json!({"type": "chatgpt"}));
                let is_needed = self.login().is_some() || has_quirk("logged-out");
                self.reply(json!({"account": account, "requiresOpenaiAuth": is_needed}))
            }
            Some("account/login/start") => {
                self.key = optional(&params["apiKey"]);
                let is_saved = std::env::args().all(|word| !word.contains("ephemeral"));
                self.login()
                    .filter(|_| is_saved)
                    .map(|login| login.save(&json!({"OPENAI_API_KEY": self.key})));
                self.reply(json!({"type": "apiKey"}));
            }
            Some("thread/start" | "thread/resume" | "session/new" | "session/load") => {
                self.model = optional(&params["model"]).unwrap_or(self.model.clone());
                return Some(Heard::Open {
                    resume: optional(&params["threadId"]).or(optional(&params["sessionId"])),
                    system: text(&params["developerInstructions"]).into(),
                    server: params["config"]
                        .get("mcp_servers.tenon")
                        .or(params["mcpServers"].get(0))
                        .cloned(),
                });
            }
            Some("session/set_config_option") => {
                self.model = text(&params["value"]).into();
                self.reply(json!({"configOptions": self.options()}));
            }
            Some("turn/start") => return optional(&params["input"][0]["text"]).map(Heard::Prompt),
            Some("session/prompt") => return optional(&params["prompt"][0]["text"]).map(Heard::Prompt),
            Some("user") if is_busy => {
                return Some(Heard::Steer(line["uuid"].clone(), text(&line["message"]["content"]).into()));
            }
            Some("user") => return optional(&line["message"]["content"]).map(Heard::Prompt),
            Some("turn/steer") if params["expectedTurnId"] == self.turn => {
                return Some(Heard::Steer(
                    params["clientUserMessageId"].clone(),
                    text(&params["input"][0]["text"]).into(),
                ));
            }
            Some("turn/interrupt" | "session/cancel" | "control_request") => return Some(Heard::Interrupt),
            Some(_) => {}
        }
        None
    }

    pub fn opened(&mut self) {
        match self.kind {
            Kind::Codex => {
                self.reply(json!({"thread": {"id": self.session}}));
                self.report_total();
            }
            Kind::Acp => {
                self.update(
                    "agent_message_chunk",
                    json!({"content": {"type": "text", "text": "Replayed history. "}}),
                );
                self.reply(json!({"sessionId": self.session, "configOptions": self.options()}));
            }
            Kind::Claude => {}
        }
    }

    pub fn lost(&mut self) {
        if self.kind != Kind::Claude {
            return self.send(
                json!({"id": self.request, "error": {"code": -32600, "message": "No such conversation"}}),
            );
        }
        self.send(json!({"type": "result", "subtype": "error_during_execution", "is_error": true, "errors": ["No conversation found"]}));
        std::process::exit(1);
    }

    pub fn began(&mut self) {
        (self.turn, self.used) = (format!("turn-{}", self.serial), [0; 2]);
        match self.kind {
            Kind::Codex => {
                self.notify("item/completed", "item", json!({"type": "userMessage", "id": "input"}));
                self.reply(json!({"turn": {"id": self.turn}}));
            }
            Kind::Claude => {
                self.send(json!({"type": "system", "subtype": "init", "session_id": self.session}))
            }
            Kind::Acp => {}
        }
    }

    pub fn steered(&mut self, id: &Value) {
        match self.kind {
            Kind::Codex => self.notify(
                "item/completed",
                "item",
                json!({"type": "userMessage", "id": id, "clientId": id}),
            ),
            _ => self.send(json!({"type": "user", "uuid": id, "isReplay": true})),
        }
    }

    /// Claude Code gives a result before it takes up steering that came during its last reply.
    pub fn goes_on_after(&mut self, words: &str) {
        if self.kind == Kind::Claude {
            self.ended(Ok(words.into()));
            self.began();
        }
    }

    /// As OpenCode does.
    pub fn stops_at_a_refusal(&self) -> bool {
        self.kind == Kind::Acp
    }

    fn report_total(&mut self) {
        let [input, output] = self.total;
        if input > 0 {
            self.notify(
                "thread/tokenUsage/updated",
                "tokenUsage",
                json!({"total": {"inputTokens": input, "outputTokens": output}}),
            );
        }
    }

    pub fn replied(&mut self, words: &str, used: Option<[u64; 2]>) {
        for (at, tokens) in used.into_iter().flatten().enumerate() {
            (self.total[at], self.used[at]) = (self.total[at] + tokens, self.used[at] + tokens);
        }
        let id = format!("message-{}", self.serial);
        match self.kind {
            Kind::Codex => {
                self.notify(
                    "item/completed",
                    "item",
                    json!({"type": "agentMessage", "id": id, "text": words}),
                );
                self.report_total();
            }
            Kind::Claude => {
                let usage = used.map(|[input, _]| json!({"input_tokens": input, "output_tokens": 1}));
                self.send(json!({"type": "assistant", "message": {"id": id, "content": [{"type": "text", "text": words}], "usage": usage}}));
            }
            Kind::Acp => <[_; 2]>::from(words.split_at(words.floor_char_boundary(words.len() / 2)))
                .iter()
                .for_each(|half| {
                    self.update(
                        "agent_message_chunk",
                        json!({"messageId": id, "content": {"type": "text", "text": half}}),
                    );
                }),
        }
    }

    fn item(id: &str, name: &str, input: &Value, output: &str, status: &str) -> Value {
        match name {
            "Bash" => {
                json!({"type": "commandExecution", "id": id, "command": input["command"], "aggregatedOutput": output, "status": status})
            }
            "Write" => {
                json!({"type": "fileChange", "id": id, "changes": [{"path": input["path"], "diff": output}], "status": status})
            }
            _ => json!({
                "type": "mcpToolCall", "id": id, "server": "tenon", "tool": name, "arguments": input, "status": status,
                "result": {"content": [{"type": "text", "text": output}]},
            }),
        }
    }

    /// Announces a call, and asks for permission.
    pub fn calls(&mut self, id: &str, name: &str, input: &Value) {
        let pick = |[bash, write, other]: [&str; 3]| {
            String::from(if name == "Bash" {
                bash
            } else if name == "Write" {
                write
            } else {
                other
            })
        };
        match self.kind {
            Kind::Codex => {
                self.notify("item/started", "item", Self::item(id, name, input, "", "inProgress"));
                let method = pick([
                    "item/commandExecution/requestApproval",
                    "item/fileChange/requestApproval",
                    "mcpServer/elicitation/request",
                ]);
                let params = json!({"threadId": self.session, "turnId": self.turn, "itemId": id, "command": input["command"], "serverName": "tenon"});
                self.send(json!({"id": self.request, "method": method, "params": params}));
            }
            Kind::Claude => {
                let tool = pick(["Bash", "Write", &format!("mcp__tenon__{name}")]);
                let input = if name == "Write" { json!({"file_path": input["path"]}) } else { input.clone() };
                self.send(json!({"type": "assistant", "message": {"content": [{"type": "tool_use", "id": id, "name": tool, "input": input}]}}));
                self.send(json!({"type": "control_request", "request_id": id, "request": {"subtype": "can_use_tool", "tool_name": tool, "input": input}}));
            }
            Kind::Acp => {
                let kind = pick(["execute", "edit", "other"]);
                self.update("tool_call", json!({"toolCallId": id, "title": format!("tenon_{name}"), "kind": kind, "status": "pending"}));
                let options = [("always", "allow_always"), ("once", "allow_once"), ("no", "reject_once")];
                let options = options.map(|(id, kind)| json!({"optionId": id, "name": id, "kind": kind}));
                let call =
                    json!({"toolCallId": id, "rawInput": input, "locations": [{"path": input["path"]}]});
                let params = json!({"sessionId": self.session, "toolCall": call, "options": options});
                self.send(
                    json!({"id": self.request, "method": "session/request_permission", "params": params}),
                );
            }
        }
    }

    pub fn called(&mut self, id: &str, name: &str, input: &Value, output: &str, was_allowed: bool) {
        let status = if was_allowed { "completed" } else { "failed" };
        match self.kind {
            Kind::Codex => self.notify("item/completed", "item", Self::item(id, name, input, output, status)),
            Kind::Claude => {
                let result = json!({"type": "tool_result", "tool_use_id": id, "content": output, "is_error": !was_allowed});
                self.send(json!({"type": "user", "message": {"content": [result]}}));
            }
            Kind::Acp => {
                let content = json!([{"type": "content", "content": {"type": "text", "text": output}}]);
                self.update(
                    "tool_call_update",
                    json!({"toolCallId": id, "status": status, "content": content}),
                );
            }
        }
    }

    /// A status of 429 is an allowance that is used up for five hours.
    pub fn ended(&mut self, end: Result<String, Stop>) {
        let reset = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() + 5 * 3600;
        let [input, output] = self.total;
        let models = (input > 0).then(|| json!({"m": {"inputTokens": input, "outputTokens": output}}));
        let mut result = json!({"type": "result", "subtype": "success", "modelUsage": models, "total_cost_usd": input as f64 / 1000.0});
        let mut turn = json!({"id": self.turn, "status": "completed"});
        let usage = json!({"inputTokens": self.used[0], "outputTokens": self.used[1]});
        let mut answer = json!({"id": self.request, "result": {"stopReason": "end_turn", "usage": usage}});
        match end {
            Ok(words) => {
                (result["result"], turn["items"]) =
                    (json!(words), json!([{"type": "agentMessage", "text": words}]))
            }
            Err(Stop::Interrupted) => {
                (result["subtype"], result["terminal_reason"]) =
                    (json!("error_during_execution"), json!("aborted_tools"));
                (turn["status"], answer["result"]["stopReason"]) = (json!("interrupted"), json!("cancelled"));
            }
            Err(Stop::Failed { status, message }) => {
                (result["is_error"], result["api_error_status"], result["result"]) =
                    (json!(true), json!(status), json!(message));
                let info = json!({"httpConnectionFailed": {"httpStatusCode": status}});
                (turn["status"], turn["error"]) =
                    (json!("failed"), json!({"message": message, "codexErrorInfo": info}));
                answer = json!({"id": self.request, "error": {"code": if status == 401 { -32000 } else { -32603 }, "message": message}});
                match self.kind {
                    Kind::Codex if status == 429 => {
                        self.notify(
                            "account/rateLimits/updated",
                            "rateLimits",
                            json!({"primary": {"usedPercent": 100, "resetsAt": reset}}),
                        );
                    }
                    Kind::Claude if status == 429 => {
                        self.send(json!({"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": reset}}));
                    }
                    _ => {}
                }
            }
        }
        match self.kind {
            Kind::Codex => self.notify("turn/completed", "turn", turn),
            Kind::Claude => self.send(result),
            Kind::Acp => self.send(answer),
        }
    }
}
