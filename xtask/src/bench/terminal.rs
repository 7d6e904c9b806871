//! The terminal UI, in a pseudo-terminal: its first frame beside Codex's, a key's echo, and idleness.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;
use tenon_testkit::{Answer, Api, ScriptedModel, Terminal};

use super::{cpu_of, median, row, write};
use crate::Result;

const LAUNCHES: usize = 31;
const READY: &str = "Ask anything";
const REPLY: &str = "A line of **prose**, with `code` in it.\n\n```rust\nfn add(a: u32) -> u32 {\n    a + 1 // one\n}\n```\n\n";

/// `$CODEX` names the program to compare with.
pub fn run(binary: &Path, folder: &Path) -> Result {
    let (home, project) = (folder.join("terminal-home"), folder.join("terminal-project"));
    write(project.join("README.md"), "A project.\n".into())?;
    let model = ScriptedModel::start(|request| match request.user_texts.last().map(String::as_str) {
        Some("stream") => stream(),
        Some(prompt) if request.history().last().is_some_and(|message| message["role"] == "user") => {
            let calls = if prompt == "m0" { 8 } else { 98 };
            Answer::calls((0..calls).map(|call| ("Search", json!({"pattern": format!("{prompt}-{call}")}))))
        }
        other => Answer::text(format!("Heard {}.", other.unwrap_or_default())),
    });
    let program = |program: &Path| {
        let mut command = Command::new(program);
        command
            .current_dir(&project)
            .env("HOME", &home)
            .env("PATH", "/usr/bin:/bin")
            .env("TERM", "xterm-256color");
        command
    };
    let mut tenon = program(binary);
    tenon.args([
        "--adapter",
        "chat-completions",
        "--model",
        "bench",
        "--context-tokens",
        "9000000",
        "--endpoint",
    ]);
    tenon.arg(model.url(Api::Chat));
    let codex = std::env::var_os("CODEX").map(|path| program(&PathBuf::from(path)));
    write(home.join(".codex/config.toml"), codex_configuration(&model, &project))?;

    let [mut own, mut theirs, mut floor] = [const { Vec::new() }; 3];
    for _ in 0..LAUNCHES {
        own.push(first_frame(&tenon));
        floor.push(first_frame(program("/bin/echo".as_ref()).arg("text")));
        theirs.extend(codex.as_ref().map(first_frame));
    }
    row("Terminal UI: launch to the first frame", median(&own));
    row("The same for `echo`, which is the cost of any launch", median(&floor));
    if codex.is_some() {
        row("The same for Codex, in turns with it", median(&theirs));
    }

    let terminal = Terminal::run(&tenon, 100, 40);
    terminal.shows(READY);
    talk(&terminal, 0..1);
    row("Key to echo while a reply streams, after 10 messages: median, worst", echoes(&terminal));
    let cpu = || cpu_of(terminal.id()).unwrap_or_default();
    let before = cpu();
    std::thread::sleep(Duration::from_secs(5));
    row("CPU in 5 idle seconds", format!("{} ms", (cpu() - before).as_millis()));
    talk(&terminal, 1..101);
    row("The same after 10,000 messages: key to echo", echoes(&terminal));
    Ok(())
}

/// Until any text is on the screen.
fn first_frame(command: &Command) -> Duration {
    let terminal = Terminal::run(command, 100, 40);
    terminal.wait_for("there is a frame", |screen| !screen.contents().trim().is_empty()) - terminal.started_at
}

/// A turn is a prompt, calls and a reply: 10 messages in the first, and 100 in any other.
fn talk(terminal: &Terminal, turns: std::ops::Range<usize>) {
    for turn in turns {
        terminal.press(&format!("m{turn}\r"));
        let heard = format!("Heard m{turn}.\n\n› {READY}");
        terminal.wait_for("the turn has ended", |screen| screen.contents().contains(&heard));
    }
}

/// Markdown with code, in 500 pieces a second.
fn stream() -> Answer {
    let pieces = REPLY.split_inclusive(' ').cycle().take(20_000);
    let frames = pieces.map(|piece| json!({"choices": [{"delta": {"content": piece}}]}));
    Answer::events(frames).paced(Duration::from_millis(2))
}

fn echoes(terminal: &Terminal) -> String {
    terminal.press("stream\r");
    terminal.shows("A line of");
    let echo = |typed: usize| {
        std::thread::sleep(Duration::from_millis(23));
        let (start, draft) = (Instant::now(), format!("› {}", "x".repeat(typed)));
        terminal.press("x");
        terminal.wait_for("the key is shown", |screen| screen.contents().contains(&draft)) - start
    };
    let times: Vec<_> = (1..=90).map(echo).collect();
    terminal.press("\x15\x03");
    terminal.shows(READY);
    format!("{}, {}", median(&times), median(times.iter().max().map_or(&times, std::slice::from_ref)))
}

/// It reaches nothing but the scripted model.
fn codex_configuration(model: &ScriptedModel, project: &Path) -> String {
    let provider =
        format!("name = 'scripted', base_url = 'http://{}/v1', wire_api = 'responses'", model.address());
    format!(
        "model = 'scripted'\nmodel_provider = 'scripted'\nmodel_providers.scripted = {{ {provider} }}\n\
         check_for_update_on_startup = false\nanalytics.enabled = false\nfeedback.enabled = false\n\
         features.plugins = false\nfeatures.apps = false\nprojects.{project:?}.trust_level = 'trusted'\n"
    )
}
