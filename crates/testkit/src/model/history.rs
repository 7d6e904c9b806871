//! Reads a request, and holds it to the rules by which OpenAI and Anthropic refuse one.

use std::collections::{HashSet, VecDeque};

use serde_json::Value;

use super::render::signature;
use super::request::{Api, Request, list, text};

/// Whose requests they are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Client {
    Tenon,
    /// It uses parts of the APIs that are not known here. Its calls must still have their results.
    Other,
}

/// Fills in what the body says, and gives each reason to refuse it.
pub(super) fn read(request: &mut Request, client: Client) -> Vec<String> {
    let body = std::mem::take(&mut request.body);
    let mut reader = Reader {
        request,
        problems: Vec::new(),
        unpaired: Vec::new(),
        ids: HashSet::new(),
        waiting: VecDeque::new(),
    };
    reader.require(!text(&body["model"]).is_empty(), "the body names no model");
    reader.tools(&body);
    match reader.request.api {
        Api::Chat => reader.chat(&body),
        Api::Responses => reader.responses(&body),
        Api::Messages => reader.messages(&body),
    }
    reader.close_calls();
    reader.require(!reader.request.user_texts.is_empty(), "the history has no user message");
    reader.request.body = body;
    reader
        .unpaired
        .into_iter()
        .chain(reader.problems.into_iter().filter(|_| client == Client::Tenon))
        .collect()
}

struct Reader<'a> {
    request: &'a mut Request,
    problems: Vec<String>,
    unpaired: Vec<String>,
    ids: HashSet<String>,
    /// The calls that have no result yet.
    waiting: VecDeque<String>,
}

fn is_plain(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-')
}

impl Reader<'_> {
    fn require(&mut self, holds: bool, problem: impl Into<String>) {
        if !holds {
            self.problems.push(problem.into());
        }
    }

    fn only_fields(&mut self, object: &Value, known: &str) {
        for name in object.as_object().into_iter().flat_map(|object| object.keys()) {
            self.require(
                known.split(' ').any(|known| known == name),
                format!("the field {name} is unknown here"),
            );
        }
    }

    fn tools(&mut self, body: &Value) {
        let tools = list(&body["tools"]);
        self.require(body["tools"].is_null() || !tools.is_empty(), "the list of tools is empty");
        self.require(body["tool_choice"].is_null() || !tools.is_empty(), "tool_choice is set without tools");
        // A search is the server's own tool, and has no schema.
        for tool in tools.iter().filter(|tool| !text(&tool["type"]).contains("web_search")) {
            let (name, schema) = match self.request.api {
                Api::Chat => (&tool["function"]["name"], &tool["function"]["parameters"]),
                Api::Responses => (&tool["name"], &tool["parameters"]),
                Api::Messages => (&tool["name"], &tool["input_schema"]),
            };
            let name = text(name).to_owned();
            let combines = ["anyOf", "oneOf", "allOf"].iter().any(|word| schema.get(word).is_some());
            self.require(is_plain(&name), format!("the tool name {name:?} is illegal"));
            self.require(!self.request.tool_names.contains(&name), format!("two tools are named {name}"));
            self.require(
                schema["type"] == "object" && !combines,
                format!("the schema of {name} is no plain object"),
            );
            self.request.tool_names.push(name);
        }
    }

    /// The text of a string or of a list of parts, none of which may be blank.
    fn content(&mut self, content: &Value, [text_type, image_type]: [&str; 2]) -> String {
        let mut texts: Vec<_> = content.as_str().into_iter().collect();
        for part in list(content).iter().filter(|part| part["type"] != image_type) {
            self.require(
                part["type"] == text_type,
                format!("a part of type {} is out of place", part["type"]),
            );
            texts.push(text(&part["text"]));
        }
        let has_content = content.is_string() || !list(content).is_empty();
        self.require(
            has_content && texts.iter().all(|text| !text.trim().is_empty()),
            "a message or text is blank",
        );
        texts.join("\n")
    }

    fn user(&mut self, content: &Value, types: [&str; 2]) {
        self.close_calls();
        let text = self.content(content, types);
        self.request.user_texts.push(text);
    }

    fn call(&mut self, id: &Value, name: &Value, arguments: &Value) {
        let id = text(id);
        let (is_legal, input) = match self.request.api {
            Api::Chat => {
                ((1..=40).contains(&id.len()), serde_json::from_str(text(arguments)).unwrap_or_default())
            }
            Api::Responses => (is_plain(id), serde_json::from_str(text(arguments)).unwrap_or_default()),
            Api::Messages => (is_plain(id), arguments.clone()),
        };
        let is_new = self.ids.insert(id.into());
        self.require(is_legal && is_new, format!("the call id {id:?} is illegal or repeated"));
        self.require(is_plain(text(name)), format!("call {id} has the illegal name {name}"));
        self.require(input.is_object(), format!("the arguments of call {id} are not an object"));
        self.waiting.push_back(id.into());
    }

    fn result(&mut self, id: &Value, content: &Value, types: [&str; 2]) {
        let call = self.waiting.iter().position(|call| id == call).and_then(|at| self.waiting.remove(at));
        self.unpaired.extend(call.is_none().then(|| format!("result {id} follows no such call")));
        let text = self.content(content, types);
        self.request.tool_results.push(text);
    }

    fn close_calls(&mut self) {
        self.unpaired
            .extend(self.waiting.drain(..).map(|id| format!("call {id} is not followed by its result")));
    }

    fn chat(&mut self, body: &Value) {
        self.only_fields(
            body,
            "model messages stream stream_options tools tool_choice temperature reasoning_effort \
             max_tokens max_completion_tokens cache_control tool_stream",
        );
        self.require(
            body["stream_options"].is_null() || body["stream"] == true,
            "stream_options needs stream",
        );
        for (index, message) in list(&body["messages"]).iter().enumerate() {
            let content = &message["content"];
            match text(&message["role"]) {
                "system" if index == 0 => self.request.system = self.content(content, ["text", ""]),
                "user" => self.user(content, ["text", "image_url"]),
                "tool" => self.result(&message["tool_call_id"], content, ["text", ""]),
                "assistant" => {
                    self.close_calls();
                    let calls = list(&message["tool_calls"]);
                    self.require(message["tool_calls"].is_null() || !calls.is_empty(), "tool_calls is empty");
                    if calls.is_empty() || !content.is_null() {
                        self.content(content, ["text", ""]);
                    }
                    for call in calls {
                        self.require(call["type"] == "function", "a call is not of type function");
                        self.call(&call["id"], &call["function"]["name"], &call["function"]["arguments"]);
                    }
                }
                role => self.problems.push(format!("the role {role:?} is out of place")),
            }
        }
    }

    fn responses(&mut self, body: &Value) {
        const INPUT: [&str; 2] = ["input_text", "input_image"];
        self.only_fields(
            body,
            "model input instructions stream store include tools tool_choice temperature reasoning \
             max_output_tokens prompt_cache_key max_tool_calls",
        );
        self.request.system = text(&body["instructions"]).into();
        let items = list(&body["input"]);
        let from_model = |item: &Value| item["role"] == "assistant" || item["type"] == "function_call";
        let mut has_reasoned = false;
        for (index, item) in items.iter().enumerate() {
            let kind = item["type"].as_str().unwrap_or("message");
            has_reasoned = kind == "reasoning" || (has_reasoned && from_model(item));
            self.require(item["id"].is_null() || has_reasoned, "an item has its id but not its reasoning");
            match (kind, text(&item["role"])) {
                ("message", "user") => self.user(&item["content"], INPUT),
                ("message", "assistant") => drop(self.content(&item["content"], ["output_text", ""])),
                ("function_call", _) => self.call(&item["call_id"], &item["name"], &item["arguments"]),
                ("function_call_output", _) => self.result(&item["call_id"], &item["output"], INPUT),
                ("reasoning", _) => {
                    let is_intact = item["encrypted_content"] == signature(text(&item["summary"][0]["text"]));
                    self.require(is_intact, "a reasoning item lacks its encrypted content");
                    let leads_on =
                        items.get(index + 1).is_some_and(|next| from_model(next) || next["type"] == kind);
                    self.require(leads_on, "a reasoning item lacks its following item");
                }
                _ => self.problems.push(format!("the item {item} is unknown")),
            }
        }
    }

    fn messages(&mut self, body: &Value) {
        self.only_fields(
            body,
            "model messages system stream max_tokens tools tool_choice temperature thinking output_config",
        );
        self.require(self.request.headers.contains_key("anthropic-version"), "anthropic-version is missing");
        self.require(body["max_tokens"].is_u64(), "max_tokens is missing");
        if !body["system"].is_null() {
            self.request.system = self.content(&body["system"], ["text", ""]);
        }
        let messages = list(&body["messages"]);
        let blocks = messages.iter().flat_map(|message| list(&message["content"]));
        let marked = blocks.chain(list(&body["system"])).chain(list(&body["tools"]));
        self.require(
            marked.filter(|block| block["cache_control"].is_object()).count() <= 4,
            "over 4 breakpoints",
        );
        let ends = [messages.first(), messages.last()];
        self.require(
            ends.iter().flatten().all(|end| end["role"] == "user"),
            "the user is not first and last",
        );
        for message in messages {
            self.only_fields(message, "role content");
            self.blocks(text(&message["role"]), &message["content"]);
        }
        self.require(
            self.ids.is_empty() || !self.request.tool_names.is_empty(),
            "calls need tools to be defined",
        );
    }

    fn blocks(&mut self, role: &str, content: &Value) {
        if role == "assistant" {
            self.close_calls();
        }
        let plain = [serde_json::json!({"type": "text", "text": content.as_str()})];
        let blocks = content.as_array().filter(|blocks| !blocks.is_empty()).map_or(&plain[..], Vec::as_slice);
        for (index, block) in blocks.iter().enumerate() {
            match (role, text(&block["type"])) {
                ("user", "text") => self.user(&block["text"], ["", ""]),
                ("user", "image") => {
                    self.close_calls();
                    self.only_fields(block, "type source cache_control");
                }
                ("user", "tool_result") => {
                    let image_type = if block["is_error"] == true { "" } else { "image" };
                    self.result(&block["tool_use_id"], &block["content"], ["text", image_type]);
                }
                ("assistant", "text") => drop(self.content(&block["text"], ["", ""])),
                ("assistant", "tool_use") => self.call(&block["id"], &block["name"], &block["input"]),
                ("assistant", "thinking") => {
                    self.only_fields(block, "type thinking signature");
                    let is_intact = block["signature"] == signature(text(&block["thinking"]));
                    self.require(
                        is_intact && index + 1 < blocks.len(),
                        "a thinking block is changed, or is last",
                    );
                }
                ("assistant", "redacted_thinking") => self.only_fields(block, "type data"),
                (role, kind) => self.problems.push(format!("a {kind:?} block from {role:?} is out of place")),
            }
        }
        if role == "user" {
            self.close_calls();
        }
    }
}
