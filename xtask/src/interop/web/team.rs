//! A scripted team that adds CSV export to a shop, and leaves the user one of each thing to do.

use serde_json::{Value, json};
use tenon_testkit::{Answer, Request, Role, role};

pub const FILES: [(&str, &str); 2] = [
    ("shop/export.py", EXPORT),
    ("shop/test.sh", "if grep -n 'print(' *.py; then echo 'FAIL: a print was left in'; exit 1; fi\n"),
];

const EXPORT: &str = r#""""Exports of the shop's orders."""

COLUMNS = ["id", "customer", "total"]


def field(value: object) -> str:
    return str(value)


def header() -> str:
    return ",".join(COLUMNS)
"#;

/// Titles and objectives, with the items that each comes after.
const ITEMS: [(&str, &str, &[u32]); 5] = [
    ("Write orders as rows", "`rows(orders)` gives one line for each order.", &[]),
    ("Quote special fields", "A field with a comma or a quote is quoted, as RFC 4180 says.", &[]),
    ("Add the export command", "`shop export` writes the rows to a file.", &[1]),
    ("Stream large exports", "A million orders take no more memory than ten.", &[1]),
    ("Document the format", "The manual describes each column.", &[2, 3]),
];

const QUOTE: &str = "    text = str(value)\n    # RFC 4180, section 2.6\n    if \",\" in text:\n        return f'\"{text}\"'\n    return text";
const STREAMS: [&str; 2] = [
    "from rows import rows\n\n\ndef stream(orders, file) -> None:\n    for order in orders:\n        file.write(rows([order])[0] + \"\\n\")\n",
    "from itertools import batched\n\nfrom rows import rows\n\n\ndef stream(orders, file) -> None:\n    for batch in batched(orders, 1000):\n        print(len(batch))\n        file.writelines(rows(batch))\n",
];

pub fn answer(request: &Request) -> Answer {
    let is_input = |message: &&Value| message["role"] == "user";
    let step = request.history().iter().rev().take_while(|it| !is_input(it));
    let step = step.filter(|message| message["role"] == "assistant").count();
    let input = request.user_texts.last().map_or("", String::as_str);
    let answer = match role(request) {
        Role::Leader => leader(request, input, step),
        Role::Worker | Role::Reviewer => worker(request, input, step),
    };
    answer.with_usage(request.size as u64 / 3, 420)
}

fn item(number: u32) -> String {
    format!("task-1/work-{number}")
}

fn leader(request: &Request, input: &str, step: usize) -> Answer {
    let dispatch = |number| ("work_dispatch", json!({"id": item(number), "when_ready": true}));
    match (request.tool_results.is_empty(), step) {
        (true, _) => {
            let items = ITEMS.iter().map(|(title, objective, after)| {
                let after: Vec<_> = after.iter().copied().map(item).collect();
                ("work_create", json!({"title": title, "objective": objective, "after": after}))
            });
            let decision = json!({"text": "Follow RFC 4180", "reason": "Spreadsheets read it as it is."});
            let calls = items.chain([1, 2, 3].map(dispatch)).chain([("decision_add", decision)]);
            Answer::calls(calls).with_text("The rows come first. Quoting can be done **beside** them.")
        }
        (_, 0) if input.contains("task-1/work-1 has ended") => {
            let text = "Should totals be exported in cents, or as decimal amounts?";
            Answer::calls([
                ("work_accept", json!({"id": item(1)})),
                ("work_dispatch", json!({"id": item(4), "lanes": 2})),
                ("question_ask", json!({"text": text, "option": ["Cents", "Decimal amounts"]})),
            ])
        }
        (_, 0) if input.contains("Decimal amounts") => {
            Answer::call("decision_add", json!({"text": "Totals are decimal amounts"}))
        }
        _ => Answer::text("Waiting for the Workers."),
    }
}

fn worker(request: &Request, input: &str, step: usize) -> Answer {
    let bash = |command: &str| Answer::call("Bash", json!({"command": command}));
    let write = |path: &str, content: &str| Answer::call("Write", json!({"path": path, "content": content}));
    let edit = |find: &str, replace: &str| {
        Answer::call("Edit", json!({"path": "export.py", "find": find, "replace": replace}))
    };
    let is_own = |objective| request.user_texts.iter().any(|text| text.contains(objective));
    let number = ITEMS.iter().position(|(_, objective, _)| is_own(objective)).map_or(0, |at| at + 1);
    let is_second_lane = request.raw.contains("lane-2");
    match (number, step) {
        (3, _) if input.contains("Wrap up") => Answer::text("Wrapped up, as I was told."),
        (_, 0) => Answer::call("Read", json!({"path": "export.py"})).with_text("First, what is there."),
        (3, _) => bash(&format!("sleep 1; echo exported batch {step}")),
        (1, 1) => write("rows.py", "def rows(orders):\n    return [\",\".join(order) for order in orders]\n"),
        (2, 1) if input.contains("Double the quotes") => edit("{text}", "{text.replace('\"', '\"\"')}"),
        (2, 1) => edit("    return str(value)", QUOTE),
        (4, 1) => write("stream.py", STREAMS[usize::from(is_second_lane)]),
        (_, 2) => bash(&format!("sleep {}; sh test.sh", if is_second_lane { 4 } else { number.min(2) + 1 })),
        (2, _) => {
            Answer::text("`field` now quotes what needs it.\n\n- Ran `sh test.sh`\n- **Risk:** line breaks")
        }
        (4, _) if is_second_lane => Answer::text("It writes batches of 1,000 orders."),
        (4, _) => Answer::text("It writes each order as it comes."),
        _ => Answer::text("Added `rows.py`."),
    }
}
