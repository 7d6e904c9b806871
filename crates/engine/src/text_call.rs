//! Tells a tool call that a model wrote as text, which its server failed to parse, from words about one.
//!
//! Nothing is run from such text: the model is only asked again.

use serde_json::Value;
use tenon_types::text;

/// How the chat templates of open models start a call, in lower case.
const OPENERS: &[&str] = &[
    "<tool_call",
    "<toolcall>",
    "<tool_use>",
    "<function=",
    "<function_call",
    "<function name=",
    "<invoke name=",
    "<minimax:tool_call>",
    "<seed:tool_call>",
    "<start_function_call>",
    "<|tool_call",
    "<|python_tag|>",
    "<|channel|>commentary to=",
    "<｜tool▁call",
    "<｜dsml｜",
    "[tool_calls]",
    "[tool_request]",
    "to=functions.",
    "*** begin patch",
];
/// What shows that arguments follow an opener.
const ARGUMENTS: &[&str] =
    &["{", "=\"", "parameter", "<arg_key>", "</function>", "</invoke>", "*** end patch"];
const ENDINGS: &[&str] = &[">", "}", "]", ")", "*** end patch"];
/// Parts of the names that other agents have for their tools.
const FAMILIAR: &[&str] = &["command", "exec", "file", "glob", "grep", "patch", "shell"];
/// Before a code block, these make it something that the model means to do.
const ANNOUNCEMENTS: &[&str] = &["i'll ", "i will ", "i need to ", "going to ", "let me ", "let's "];
/// The tool's name comes within this many bytes of an opener.
const NAME_REACH: usize = 120;
/// Keeps the time linear in the reply's length.
const MOST_TRIES: usize = 64;

pub(crate) fn is_in(reply: &str, tools: &[&str]) -> bool {
    if tools.is_empty() {
        return false;
    }
    let tools = ToolNames(tools.iter().map(|name| name.to_ascii_lowercase()).collect());
    let reply = reply.trim().to_ascii_lowercase();
    tools.are_called_in(&reply) || announced_block(&reply).is_some_and(|block| tools.are_called_in(block))
}

/// The content of the code block that a reply ends in, if it is the whole reply or is announced as an action.
fn announced_block(reply: &str) -> Option<&str> {
    let (before, block) = reply.strip_suffix("```")?.rsplit_once("```")?;
    let (language, content) = block.split_once('\n')?;
    let lead = before.trim_end().lines().next_back();
    let is_meant = lead.is_none_or(|lead| ANNOUNCEMENTS.iter().any(|words| lead.contains(words)));
    (is_meant || language.starts_with("tool_")).then(|| content.trim())
}

/// Each line outside code blocks and quotations, with all the text from its start on.
fn prose(reply: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut start = 0;
    let mut fence: Option<&str> = None;
    reply.split_inclusive('\n').filter_map(move |line| {
        let rest = &reply[start..];
        start += line.len();
        let words = line.trim();
        let marks = &words[..words.len() - words.trim_start_matches(['`', '~']).len()];
        match fence {
            Some(open) if words == marks && marks.starts_with(open) => fence = None,
            Some(_) => {}
            None if marks.len() >= 3 && !words[marks.len()..].contains('`') => fence = Some(marks),
            None if words.starts_with('>') || line.starts_with("    ") => {}
            None => return Some((line, rest)),
        }
        None
    })
}

/// In lower case.
struct ToolNames(Vec<String>);

impl ToolNames {
    fn are_called_in(&self, reply: &str) -> bool {
        let mut marked = prose(reply).filter_map(|(line, rest)| {
            let at = OPENERS.iter().filter_map(|opener| line.find(opener)).min()?;
            let is_code = line[..at].matches('`').count() % 2 == 1;
            (!is_code).then(|| (&line[..at], &rest[at..]))
        });
        let structured = prose(reply).filter(|(line, _)| line.starts_with(['{', '[', '<']));
        marked.by_ref().take(MOST_TRIES).any(|(lead, call)| self.is_marked_call(lead, call))
            || structured
                .take(MOST_TRIES)
                .any(|(line, rest)| self.is_json(rest) || self.is_element(line, rest))
            || self.is_function_syntax(reply)
    }

    /// `call` starts with an opener, and `lead` is what stands before that on its line.
    fn is_marked_call(&self, lead: &str, call: &str) -> bool {
        let signs = [
            lead.trim().is_empty(),
            ENDINGS.iter().any(|ending| call.ends_with(ending)),
            self.resemble(text::head(call, NAME_REACH)),
        ];
        ARGUMENTS.iter().any(|sign| call.contains(sign)) && signs.iter().filter(|sign| **sign).count() >= 2
    }

    fn resemble(&self, words: &str) -> bool {
        self.0.iter().map(String::as_str).chain(FAMILIAR.iter().copied()).any(|name| words.contains(name))
    }

    fn is_json(&self, text: &str) -> bool {
        let first = serde_json::Deserializer::from_str(text).into_iter::<Value>().next();
        first.and_then(Result::ok).is_some_and(|value| self.is_call(&value))
    }

    fn is_call(&self, value: &Value) -> bool {
        let fields = match value {
            Value::Array(items) => return items.first().is_some_and(|item| self.is_call(item)),
            Value::Object(fields) => fields,
            _ => return false,
        };
        let any_of = |names: &[&str]| names.iter().find_map(|name| fields.get(*name));
        let name = any_of(&["name", "tool", "tool_name", "function"]).and_then(Value::as_str);
        let has_arguments = any_of(&["arguments", "parameters", "input", "args", "tool_input"]).is_some();
        // With a description, it defines a tool.
        has_arguments && !fields.contains_key("description") && name.is_some_and(|name| self.resemble(name))
            || any_of(&["tool_calls", "tool_call", "function_call", "function"])
                .is_some_and(|it| self.is_call(it))
    }

    /// As in `<read_file>`, a line with an argument, and `</read_file>` as the reply's end.
    fn is_element(&self, line: &str, rest: &str) -> bool {
        let name = line.trim_end().strip_prefix('<').and_then(|tag| tag.strip_suffix('>'));
        name.is_some_and(|name| {
            self.0.iter().any(|tool| name.split('_').next() == Some(tool))
                && rest.ends_with(&format!("</{name}>"))
        })
    }

    /// As in `[Read(path="a")]`, with nothing else in the reply.
    fn is_function_syntax(&self, reply: &str) -> bool {
        let call = reply.trim_start_matches('[').trim_end_matches(']');
        let parts = call.strip_suffix(')').and_then(|call| call.split_once('('));
        parts.is_some_and(|(name, arguments)| {
            self.0.iter().any(|tool| tool == name) && (arguments.contains('=') || arguments.starts_with('{'))
        })
    }
}

#[cfg(test)]
mod tests {
    const TOOLS: &[&str] = &["Read", "Write", "Bash"];

    #[test]
    fn the_forms_of_open_models_are_calls() {
        for reply in [
            "<function=Write>\n<parameter=path>\nhi\n</parameter>\n</function>",
            "I'll look.\n\n<function=Read>\n<parameter=path>a</parameter>\n</function>\n</tool_call>\nIt is empty.",
            "<tool_call>\n{\"name\": \"unheard_of\", \"arguments\": {}}\n</tool_call>",
            "Let me see.<tool_call>Read<arg_key>path</arg_key><arg_value>a</arg_value></tool_call>",
            "<minimax:tool_call>\n<invoke name=\"Bash\">\n<parameter name=\"command\">ls</parameter>\n</invoke>",
            "<tool_call>\n{\"name\": \"Write\", \"arguments\": {\"content\": \"```rust\\nbroken off",
            "[TOOL_CALLS]Read[ARGS]{\"path\": \"a\"}",
            "<|python_tag|>{\"name\": \"Read\", \"parameters\": {\"path\": \"a\"}}",
            "<|tool_calls_section_begin|><|tool_call_begin|>functions.Read:0<|tool_call_argument_begin|>{}",
            "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>Read<｜tool▁sep｜>{\"path\": \"a\"}<｜tool▁call▁end｜>",
            "<|channel|>commentary to=functions.Read <|constrain|>json<|message|>{\"path\": \"a\"}",
            "{\"name\": \"Read\", \"arguments\": {\"path\": \"a\"}}",
            "First the file.\n[{\"type\": \"function\", \"function\": {\"name\": \"read_file\", \"arguments\": \"{}\"}}]",
            "```json\n{\n  \"name\": \"Bash\",\n  \"arguments\": {\"command\": \"ls\"}\n}\n```",
            "I'll list them:\n\n```json\n{\"tool\": \"shell\", \"args\": [\"ls\"]}\n```",
            "Looking.\n```tool_code\nRead(path=\"a\")\n```",
            "<read_file>\n<path>a</path>\n</read_file>",
            "[Read(path=\"a\")]",
            "*** Begin Patch\n*** Add File: a\n+b\n*** End Patch",
        ] {
            assert!(super::is_in(reply, TOOLS), "{reply}");
            assert!(!super::is_in(reply, &[]), "{reply}");
        }
    }

    #[test]
    fn words_about_them_are_answers() {
        for reply in [
            "Qwen wraps each call in <tool_call> and </tool_call>",
            "<tool_call> is the tag that the parser looks for.",
            "It writes `<function=Read><parameter=path>a</parameter></function>`",
            "It writes <tool_call>{\"name\": \"Read\", \"arguments\": {}}</tool_call> and then stops.",
            "The format is:\n\n```xml\n<function=Write>\n<parameter=path>a</parameter>\n</function>\n```",
            "Let me explain.\n````\n```\n<invoke name=\"Read\"></invoke>\n```\n````\nThat is all.",
            "The log has:\n\n> <tool_call>{\"name\": \"Read\", \"arguments\": {}}</tool_call>",
            "The log has:\n\n    {\"name\": \"Read\", \"arguments\": {}}",
            "{\"name\": \"get_weather\", \"arguments\": {\"city\": \"Paris\"}}",
            "{\"name\": \"Read\", \"description\": \"Reads\", \"parameters\": {}}",
            "{\"name\": \"reader\", \"version\": \"1.0\"}",
            "[Read the guide](https://example.com/?a=b)",
            "Read (and fixed: a = b)",
            "é```",
            "",
        ] {
            assert!(!super::is_in(reply, TOOLS), "{reply}");
        }
    }
}
