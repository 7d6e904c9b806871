//! Servers and what they offer, for people.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tenon_agent::mcp::{ListKind, McpOrigin, ServerFields};
use tenon_types::json::{list_of, text_of};
use tenon_types::{Secrets, text};

use crate::out;

/// The command line or the address, unexpanded, and without the URL's user and query. A word that could
/// mislead is quoted.
fn target(fields: &ServerFields) -> String {
    let url = fields.address();
    let quoted =
        |word: &String| match !word.is_empty() && word.chars().all(|it| it.is_ascii_graphic() && it != '"') {
            true => word.clone(),
            false => format!("{word:?}"),
        };
    fields.command.iter().chain(&fields.args).chain(&url).map(quoted).collect::<Vec<_>>().join(" ")
}

/// It holds no value of a header or variable.
pub fn entry(name: &str, fields: &ServerFields, origin: McpOrigin, status: &str) -> Value {
    json!({
        "name": name, "transport": fields.transport(), "origin": origin, "status": status,
        "required": fields.required, "target": fields.secrets().mask(&target(fields)),
        "env": fields.env.keys().collect::<Vec<_>>(), "headers": fields.headers.keys().collect::<Vec<_>>(),
    })
}

/// What a user needs to know to trust a server. A variable such as `NODE_OPTIONS` decides what runs, so its
/// value is shown as the project wrote it, unless it is named like a secret.
pub fn exactly(name: &str, fields: &ServerFields) -> String {
    let whole = json!(fields).to_string();
    let read = whole.split("${").skip(1).filter_map(|rest| rest.split('}').next()?.split(":-").next());
    let shown = |(name, value): (&String, _)| match Secrets::is_secret_name(name) {
        true => name.clone(),
        false => format!("{name}={value}"),
    };
    let env: Vec<_> = fields.env.iter().map(shown).collect();
    let mut lines = vec![format!("{name:?}: {}", target(fields))];
    for (label, names) in [
        ("in the folder", fields.cwd.iter().map(String::as_str).collect::<BTreeSet<_>>()),
        ("sets the variables", env.iter().map(String::as_str).collect()),
        ("sends the headers", fields.headers.keys().map(String::as_str).collect()),
        ("gets the values of your variables", read.collect()),
    ] {
        let names: Vec<_> = names.iter().map(|name| name.escape_debug().to_string()).collect();
        if !names.is_empty() {
            lines.push(format!("  {label} {}", names.join(", ")));
        }
    }
    lines.join("\n")
}

fn table<const N: usize>(header: [&str; N], items: &Value, row: impl Fn(&Value) -> [String; N]) -> String {
    out::listing(header, list_of(items).iter().map(row))
}

fn gist(item: &Value) -> String {
    text::line(text_of(&item["description"]), 80)
}

pub fn entries(list: &Value) -> String {
    if list_of(&list["items"]).is_empty() {
        return "There is no MCP server. `tenon mcp add` adds one.".into();
    }
    table(["NAME", "TRANSPORT", "FROM", "STATUS", "TARGET"], &list["items"], |item| {
        let [name, transport, origin, mut status, target] =
            ["name", "transport", "origin", "status", "target"].map(|field| text_of(&item[field]).to_owned());
        for (field, words) in [("required", ", required"), ("loggedIn", ", logged in")] {
            status += if item[field] == true { words } else { "" };
        }
        status.extend(item["problem"].as_str().map(|problem| format!(": {problem}")));
        [name, transport, origin, status, target]
    })
}

pub fn listing(listing: ListKind, list: &Value) -> String {
    let items = &list["items"];
    let field = |item: &Value, name| text_of(&item[name]).to_owned();
    let located = |label, address| {
        table([label, "NAME", "TYPE", "ABOUT"], items, |it| {
            [field(it, address), field(it, "name"), field(it, "mimeType"), gist(it)]
        })
    };
    match listing {
        _ if list_of(items).is_empty() => "The server has none.".into(),
        ListKind::Resources => located("URI", "uri"),
        ListKind::Templates => located("TEMPLATE", "uriTemplate"),
        ListKind::Prompts | ListKind::Tools => table(["NAME", "ARGUMENTS", "ABOUT"], items, |prompt| {
            let arguments = list_of(&prompt["arguments"]).iter().map(|it| match it["required"] == true {
                true => field(it, "name"),
                false => format!("[{}]", field(it, "name")),
            });
            [field(prompt, "name"), arguments.collect::<Vec<_>>().join(" "), gist(prompt)]
        }),
    }
}

pub fn inspection(report: &Value) -> String {
    let name = text_of(&report["name"]);
    if report["ok"] != true {
        let stderr = match text_of(&report["stderr"]) {
            "" => String::new(),
            words => format!("\n\nThe end of its stderr:\n{words}"),
        };
        let [message, hint] = ["message", "hint"].map(|field| text_of(&report["error"][field]));
        return format!("Failed in the phase {}\n{message}\n{hint}", text_of(&report["phase"]))
            .trim_end()
            .to_owned()
            + &stderr;
    }
    let offers: Vec<_> =
        report["capabilities"].as_object().into_iter().flatten().map(|(it, _)| it.as_str()).collect();
    let [program, version] = ["name", "version"].map(|field| text_of(&report["serverInfo"][field]));
    let tools = table(["TOOL", "NEEDS", "DOES"], &report["tools"], |tool| {
        let needs = if tool["readOnly"] == true { "nothing" } else { "approval" };
        match tool["disabled"].as_str() {
            Some(cause) => [text_of(&tool["name"]).into(), "disabled".into(), cause.into()],
            None => [text_of(&tool["offeredAs"]).into(), needs.into(), gist(tool)],
        }
    });
    format!(
        "{name} is {program} {version}, on protocol {} over {}, ready in {} ms\nIt offers: {}\n\n{tools}",
        text_of(&report["protocolVersion"]),
        text_of(&report["transport"]),
        report["startupMs"],
        offers.join(", "),
    )
}
