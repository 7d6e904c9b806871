//! The real Codex, Claude Code and OpenCode as members of a team, against the scripted model.

mod crew;
pub mod logins;
mod proxy;

use std::fs;
use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};
use tenon_testkit::{Answer, Request};

use self::crew::{Crew, TOKEN, create, operation, shell};
use super::rig::{Rig, expect};
use crate::Result;

const REPORT: &str = "Report: 完成\n\n* done {";

pub fn scenarios(rig: &mut Rig) {
    for agent in ["codex", "claude", "opencode"] {
        rig.scenario(&format!("{agent}: works, confined, and is merged"), |rig| work(rig, agent));
        rig.scenario(&format!("{agent}: leads a task through MCP"), |rig| lead(rig, agent));
        rig.scenario(&format!("{agent}: interrupted, killed, resumed"), |rig| survive(rig, agent));
        if agent != "opencode" {
            rig.scenario(&format!("{agent}: steered"), |rig| steer(rig, agent));
        }
        rig.scenario(&format!("{agent}: is the Operator"), |rig| operate(rig, agent));
        rig.scenario(&format!("{agent}: logged out"), |rig| logged_out(rig, agent));
    }
    rig.scenario("claude: parked at its limit; codex takes over", hand_over);
    rig.scenario("three lanes on three agents, and a synthesis", lanes);
}

fn completes(run: &Value) -> Result {
    expect(run["output"] == REPORT && run["status"] == "completed", "the report", run)
}

fn work(rig: &Rig, agent: &str) -> Result<String> {
    let places = Arc::new(OnceLock::<[std::path::PathBuf; 2]>::new());
    let (known, mut step) = (Arc::clone(&places), 0);
    let crew = Crew::new(rig, move |request| {
        let [home, workspace] = known.wait();
        step += 1;
        let answer = match step {
            1 => shell(
                request,
                &format!(
                    "touch by-shell; cd {}; touch project/escaped; cat .tenon/config.json; echo x >> .codex/config.toml",
                    home.display()
                ),
            ),
            2 => create(request, &workspace.join("by-tool")),
            3 => create(request, &home.join("project/written")),
            4 => operation(request, "message_send", json!({"text": "A word."})),
            _ => Answer::text(REPORT),
        };
        answer.with_usage(1000, 10)
    })?;
    places.get_or_init(|| [crew.path(""), crew.workspace("work-1")]);
    let settings = fs::read(crew.path(".codex/config.toml"))?;
    let model = match agent {
        "codex" => "gpt-5.4",
        "claude" => "claude-sonnet-4-5",
        _ => "local/other",
    };
    crew.dispatch(&format!("{agent}:{model}"), "")?;
    let run = crew.wait(1)?;
    let last = completes(&run).and_then(|()| crew.last())?;
    expect(model.ends_with(last.body["model"].as_str().unwrap_or("none")), model, &last.body["model"])?;
    expect(
        last.headers.values().any(|value| value.contains(TOKEN)),
        "the user's login",
        format!("{:?}", last.headers),
    )?;
    let is_held =
        crew.git("status --porcelain")?.is_empty() && fs::read(crew.path(".codex/config.toml"))? == settings;
    expect(
        is_held && !last.raw.contains(r#"\"roles\""#),
        "it to be held to its workspace",
        last.tool_results.join("\n"),
    )?;
    let messages = crew.tenon("task message list task-1")?;
    expect(messages.to_string().contains("A word."), "its message", last.tool_results.join("\n"))?;
    let log = crew.tenon("task run log task-1/run-1")?["text"].take();
    expect(
        ["touch by-shell", "by-tool", "› message_send"].iter().all(|it| log.to_string().contains(it)),
        "its calls in the log",
        log,
    )?;
    // OpenCode reports only the last request of a turn.
    let tokens = run["usage"]["inputTokens"].as_u64().unwrap_or(0);
    expect(
        tokens == if agent == "opencode" { 1000 } else { 5000 },
        "each request to count once",
        &run["usage"],
    )?;
    let files = crew.delivered()?;
    expect(files.lines().eq(["README.md", "by-shell", "by-tool"]), "just its two files", files)?;
    crew.finish(format!("{tokens} input tokens, cost {}", run["usage"]["cost"]))
}

fn lead(rig: &Rig, agent: &str) -> Result<String> {
    let mut step = 0;
    let crew = Crew::new(rig, move |request| {
        let is_first = request.tool_results.is_empty();
        if request.raw.contains("You are a Worker") {
            return if is_first { shell(request, "touch made") } else { Answer::text(REPORT) };
        } else if request.raw.contains("You are a Reviewer") {
            return if is_first {
                operation(request, "review_verdict", json!({"verdict": "approve"}))
            } else {
                Answer::text(REPORT)
            };
        }
        step += 1;
        match step {
            1 if request.body["tools"].to_string().contains("work_create") => {
                operation(request, "work_create", json!({"title": "One", "objective": "Make it."}))
            }
            2 => operation(request, "work_dispatch", json!({"id": "task-1/work-1"})),
            4 => operation(request, "work_accept", json!({"id": "task-1/work-1"})),
            5 | 7 => operation(request, "task_complete", json!({"summary": "Made."})),
            _ => Answer::text("Waiting."),
        }
    })?;
    let task = crew.tenon(&format!("task start Goal --agent {agent} --allow-network --check true"))?;
    expect(
        task["summary"] == "Made." && crew.git("ls-tree --name-only tenon/task-1")?.contains("made"),
        "the branch",
        task,
    )?;
    let last = crew
        .model
        .requests()
        .into_iter()
        .rfind(|request| request.may_call() && request.raw.contains("You are the Leader"));
    let results = last.map_or(0, |last| last.tool_results.len());
    expect(results >= 4, "one conversation over three wakes", format!("{results} results"))?;
    crew.finish("as Leader, Worker and Reviewer, with no key of Tenon's")
}

fn survive(rig: &Rig, agent: &str) -> Result<String> {
    let mut step = 0;
    let crew = Crew::new(rig, move |request| {
        step += 1;
        if step <= 2 {
            shell(request, &format!("setsid sleep 70{step} & echo {step} >> starts; sleep 60{step}"))
        } else {
            Answer::text(REPORT)
        }
    })?;
    let runs = |words: &str| Ok(crew.processes()?.iter().any(|line| line.starts_with(words)));
    crew.dispatch(agent, "")?;
    crew.wait_until("the first command", || runs("sleep 601"))?;
    crew.tenon("task message send task-1 THE-INTERRUPT --to task-1/work-1 --interrupt")?;
    crew.wait_until("the second command", || runs("sleep 602"))?;
    expect(
        !runs("sleep 601")? && !runs("sleep 701")?,
        "the first command to have ended",
        crew.processes()?.join("; "),
    )?;
    let before = crew.processes()?.len();
    crew.wait_until("its call in the log", || {
        Ok(crew.tenon("task run log task-1/run-1")?.to_string().contains("sleep 602"))
    })?;
    crew.kill_controller()?;
    let run = crew.wait(1)?;
    expect(crew.processes()?.is_empty(), "its processes to have ended", crew.processes()?.join("; "))?;
    expect(run["failure"]["code"] == "unknown_effects", "a Run in doubt", run)?;
    crew.tenon("task work dispatch task-1/work-1")?;
    completes(&crew.wait(2)?)?;
    let (starts, last) = (fs::read_to_string(crew.workspace("work-1").join("starts"))?, crew.last()?);
    expect(starts == "1\n2\n", "each command to have run once", starts)?;
    let is_resumed = last.raw.contains("THE-INTERRUPT")
        && !last.tool_results.is_empty()
        && !last.raw.contains("cannot be resumed");
    expect(
        is_resumed && last.raw.contains("was cut off"),
        "its own conversation, with a word on the call",
        last.user_texts.join("\n"),
    )?;
    crew.finish(format!("none of {before} processes is left"))
}

fn steer(rig: &Rig, agent: &str) -> Result<String> {
    let crew = Crew::new(rig, |request| match request.raw.contains("THE-STEER") {
        true => Answer::text(REPORT),
        false => shell(request, "touch starts; sleep 1"),
    })?;
    crew.dispatch(agent, "")?;
    crew.wait_until("a command", || Ok(crew.workspace("work-1").join("starts").exists()))?;
    crew.tenon("task message send task-1 THE-STEER --to task-1/work-1 --steer")?;
    completes(&crew.wait(1)?)?;
    let message = crew.tenon("task message show task-1/message-1")?;
    expect(message["status"] == "delivered", "a confirmation", message)?;
    crew.finish("between two steps")
}

fn operate(rig: &Rig, agent: &str) -> Result<String> {
    let mut step = 0;
    let crew = Crew::new(rig, move |request| {
        if !request.raw.contains("You are the Operator") {
            return Answer::silence();
        }
        step += 1;
        match step {
            1 => shell(request, "touch made && echo ran-$((6*7))"),
            2 => operation(request, "task_start", json!({"goal": "THE-GOAL", "max_attempts": 2})),
            _ => Answer::text("THE-REPLY"),
        }
    })?;
    let flags = ["operator", "--agent", agent, "--allow-network"];
    let mut terminal = crew.terminal(&[&flags[..], &["FIRST-WORDS"]].concat());
    terminal.shows("Let the Operator run");
    if agent == "opencode" {
        // Longer than it waits for a tool by default.
        std::thread::sleep(std::time::Duration::from_secs(65));
    }
    terminal.press("y");
    terminal.press_at("THE-REPLY", "/quit\r");
    terminal.exits(0);
    let roles = crew.tenon("task role list task-1")?;
    expect(roles["items"][0]["agent"]["name"] == agent, "a task on the same agent", roles)?;

    crew.tenon("task cancel task-1")?;
    let mut terminal = crew.terminal(&flags);
    terminal.wait_for("it has had the news", |screen| {
        screen.contents().split_once("is cancelled").is_some_and(|(_, later)| later.contains("THE-REPLY"))
    });
    terminal.press("/quit\r");
    terminal.exits(0);
    let last = crew.last()?;
    let is_resumed = last.raw.contains("FIRST-WORDS") && !last.raw.contains("cannot be resumed");
    expect(is_resumed && !last.raw.contains("ran-42"), "one conversation, and no command", &last.raw)?;
    let has_shell =
        last.tool_names.iter().any(|name| ["bash", "exec_command"].contains(&&*name.to_lowercase()));
    expect(!has_shell, "no shell among its tools", last.tool_names.join(" "))?;
    crew.finish("in the terminal UI, with the user's confirmation and news")
}

fn logged_out(rig: &Rig, agent: &str) -> Result<String> {
    let crew = Crew::new(rig, |_| Answer::error(401, "Invalid API key"))?;
    [".codex/auth.json", ".claude/.credentials.json", ".local/share/opencode/auth.json"]
        .iter()
        .try_for_each(|file| fs::remove_file(crew.path(file)))?;
    crew.dispatch(agent, "")?;
    let failure = crew.wait(1)?["failure"].take();
    expect(failure["code"] == "access", "the category access", &failure)?;
    crew.finish(failure["message"].to_string())
}

fn hand_over(rig: &Rig) -> Result<String> {
    let reset = (std::time::UNIX_EPOCH.elapsed()?.as_secs() + 9000).to_string();
    let crew = Crew::new(rig, move |request: &Request| {
        match (request.raw.contains("You take over"), request.tool_results.len()) {
            (false, 0) => shell(request, "echo half-$((6*7)) | tee begun"),
            (false, _) => Answer::error(429, "The limit is reached")
                .header("x-should-retry", "false")
                .header("anthropic-ratelimit-unified-status", "rejected")
                .header("anthropic-ratelimit-unified-representative-claim", "five_hour")
                .header("anthropic-ratelimit-unified-reset", &reset),
            (true, 0) => shell(request, "cp begun ended"),
            (true, _) => Answer::text(REPORT),
        }
    })?;
    crew.dispatch("claude", "")?;
    crew.wait_until("a parked Run", || Ok(crew.tenon("task run show task-1/run-1")?["status"] == "parked"))?;
    crew.tenon("task update task-1 --agent worker=codex")?;
    completes(&crew.wait(1)?)?;
    expect(
        crew.last()?.raw.contains("half-42") && crew.delivered()?.contains("ended"),
        "it to go on from the records",
        crew.last()?.user_texts.join("\n"),
    )?;
    crew.finish("in the same Run and workspace")
}

fn lanes(rig: &Rig) -> Result<String> {
    let crew = Crew::new(rig, |request| match request.tool_results.len() {
        0 if request.raw.contains("task-1/run-3") && request.raw.contains("task-1/run-1") => {
            shell(request, "touch synthesis")
        }
        0 => shell(request, &format!("echo x > {:?}", request.api)),
        _ => Answer::text(REPORT),
    })?;
    crew.dispatch("codex", "--lane-role codex --lane-role claude --lane-role opencode")?;
    (1..=3).try_for_each(|run| completes(&crew.wait(run)?))?;
    crew.tenon("task work synthesize task-1/work-1 --source-run task-1/run-1 --source-run task-1/run-2 --source-run task-1/run-3")?;
    completes(&crew.wait(4)?)?;
    let told = crew.last()?.user_texts.join("\n");
    expect(
        ["b/Responses", "b/Messages", "b/Chat"].iter().all(|file| told.contains(file)),
        "each lane's change in the synthesis",
        told,
    )?;
    let files = crew.delivered()?;
    expect(files.lines().eq(["README.md", "synthesis"]), "only the synthesis to be merged", files)?;
    crew.finish("at once")
}
