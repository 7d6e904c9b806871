//! The scripted team. Each role decides from the real results in its conversation, as a model would.
//!
//! The two Workers both call their variable `RATE`. Each passes the check alone, and the second merge
//! fails it, whichever that is.

use std::time::Duration;

use serde_json::{Value, json};
use tenon_types::{
    Call, Code, Message, Model, ModelError, ModelProgress, ModelRequest, Reply, ToolResult, async_trait,
};

use super::{CHECK, say};

struct DemoItem {
    item: &'static str,
    name: &'static str,
    objective: &'static str,
    code: &'static str,
    test: &'static str,
}

const ITEMS: [DemoItem; 2] = [
    DemoItem {
        item: "task-1/work-1",
        name: "tax",
        objective: "`taxed CENTS` adds 20 percent, with a test.",
        code: "RATE=20\ntaxed() { echo $(($1 + $1 * RATE / 100)); }\n",
        test: "expect 1200 taxed 1000\n",
    },
    DemoItem {
        item: "task-1/work-2",
        name: "shipping",
        objective: "`shipping KILOS` is 500 cents a kilo, with a test.",
        code: "RATE=500\nshipping() { echo $(($1 * RATE)); }\n",
        test: "expect 1500 shipping 3\n",
    },
];

pub struct ScriptedTeam {
    pub pace: Duration,
}

#[async_trait]
impl Model for ScriptedTeam {
    async fn reply(
        &mut self,
        request: ModelRequest<'_>,
        _: &mut (dyn for<'p> FnMut(ModelProgress<'p>) + Send),
    ) -> Result<Reply, ModelError> {
        tokio::time::sleep(self.pace).await;
        let has = |name: &str| request.tools.iter().any(|tool| tool.name == name);
        let past = Messages(request.messages);
        Ok(match () {
            () if has("work_dispatch") => leader(past),
            () if has("review_verdict") => reviewer(past),
            () => worker(past),
        })
    }
}

#[derive(Clone, Copy)]
struct Messages<'a>(&'a [Message]);

impl<'a> Messages<'a> {
    /// From the last reply on.
    fn step(self) -> Self {
        Self(&self.0[self.0.iter().rposition(|it| matches!(it, Message::Assistant(_))).unwrap_or(0)..])
    }

    /// From the last input on.
    fn turn(self) -> Self {
        Self(&self.0[self.0.iter().rposition(|it| matches!(it, Message::User { .. })).unwrap_or(0)..])
    }

    fn was_told(self, words: &str) -> bool {
        self.0.iter().any(|message| matches!(message, Message::User { text, .. } if text.contains(words)))
    }

    /// The calls of a tool, with their results.
    fn calls(self, name: &'a str) -> impl Iterator<Item = (&'a Call, &'a ToolResult)> {
        let calls =
            self.0.iter().flat_map(|it| if let Message::Assistant(reply) = it { &*reply.calls } else { &[] });
        let results = self
            .0
            .iter()
            .filter_map(|it| if let Message::Result { result, .. } = it { Some(result) } else { None });
        calls.zip(results).filter(move |(call, _)| call.name == name)
    }

    /// Whether the last call of a tool succeeded, if there was one.
    fn passed(self, name: &'a str) -> Option<bool> {
        self.calls(name).last().map(|(_, result)| result.error.is_none())
    }
}

fn check() -> Reply {
    say("", vec![("Bash", json!({"command": CHECK}))])
}

fn leader(past: Messages<'_>) -> Reply {
    let step = past.step();
    let for_each =
        |tool, input: fn(&DemoItem) -> Value| say("", ITEMS.iter().map(|work| (tool, input(work))).collect());
    if past.passed("work_create").is_none() {
        return for_each(
            "work_create",
            |work| json!({"title": format!("Add {}", work.name), "objective": work.objective}),
        );
    }
    if step.passed("work_create") == Some(true) {
        let text = "I am a scripted model. Two Workers are on it.".into();
        return Reply { text, ..for_each("work_dispatch", |work| json!({"id": work.item})) };
    }
    let reported = ITEMS.iter().filter(|work| step.was_told(&format!("of {} has ended", work.item)));
    let accept = reported.map(|work| ("work_accept", json!({"id": work.item})));
    let failed = step
        .calls("work_accept")
        .filter(|(_, result)| result.error.as_ref().is_some_and(|it| it.code == Code::CHECK_FAILED));
    let reason = "It passes alone, but not with the other item merged.";
    let reject =
        failed.map(|(call, _)| ("work_reject", json!({"id": call.input.get("id"), "reason": reason})));
    let calls: Vec<_> = accept.chain(reject).collect();
    let accepted = past.calls("work_accept").filter(|(_, result)| result.error.is_none()).count();
    let summary = "Added `taxed` and `shipping`, each with a test. Both used the variable RATE,\nwhich the check caught on the merge; one now has its own.";
    if !calls.is_empty() {
        say("", calls)
    } else if accepted == ITEMS.len() && past.passed("task_complete").is_none() {
        say("Both items are merged.", vec![("task_complete", json!({"summary": summary}))])
    } else {
        say("Waiting for the other Worker.", Vec::new())
    }
}

fn worker(past: Messages<'_>) -> Reply {
    let Some(work) = ITEMS.iter().find(|work| past.was_told(work.objective)) else {
        return say("This script has no part for that Assignment.", Vec::new());
    };
    let step = past.step();
    let turn = past.turn();
    let path = format!("lib/{}.sh", work.name);
    let write = |path: &str, content: &str| ("Write", json!({"path": path, "content": content}));
    let own = format!("{}_RATE", work.name.to_uppercase());
    let is_repaired = turn.passed("Read").is_some();
    match step.passed("Bash") {
        Some(true) if is_repaired => say(&format!("Renamed RATE to {own}. The check passes."), Vec::new()),
        Some(true) => say(&format!("Added {path} with a test. The check passes."), Vec::new()),
        Some(false) if is_repaired => say("The check still fails.", Vec::new()),
        Some(false) => say("", vec![("Read", json!({"path": path}))]),
        None if step.passed("Read").is_some() => say(
            "",
            vec![(
                "Edit",
                json!({"path": path, "find": work.code, "replace": work.code.replace("RATE", &own)}),
            )],
        ),
        None if turn.passed("Write").is_some() || past.was_told("earlier work") => check(),
        None => say("", vec![write(&path, work.code), write(&format!("tests/{}.sh", work.name), work.test)]),
    }
}

fn reviewer(past: Messages<'_>) -> Reply {
    let (verdict, findings) = match past.passed("Bash") {
        None => return check(),
        Some(true) => ("approve", "No findings: the check passes with both items."),
        Some(false) => ("request-changes", "The check fails."),
    };
    say("", vec![("review_verdict", json!({"verdict": verdict, "findings": findings}))])
}
