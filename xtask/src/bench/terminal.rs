//! The terminal UI, in a pseudo-terminal: its first frame beside Codex's, a key's echo, and idleness.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;
use tenon_testkit::{Answer, Api, ScriptedModel, Terminal};

use super::{cpu_of, median, row, write};
use crate::peers::{self, Peer};
use crate::{Result, install};

const LAUNCHES: usize = 31;
const READY: &str = "Ask anything";
const REPLY: &str = "A line of **prose**, with `code` in it.\n\n```rust\nfn add(a: u32) -> u32 {\n    a + 1 // one\n}\n```\n\n";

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
            .env("PATH", install::path(&install::cache()))
            .env("TERM", "xterm-256color");
        command
    };
    let tenon = program(binary);
    let settings = json!({"adapter": "chat-completions", "model": "bench", "contextTokens": 9_000_000, "endpoint": model.url(Api::Chat)});
    write(home.join(".tenon/config.json"), settings.to_string())?;
    let trust = format!("[projects.{project:?}]\ntrust_level = 'trusted'\n");
    write(home.join(".codex/config.toml"), peers::codex_settings(model.address(), false) + &trust)?;
    let mut echo = program("/bin/echo".as_ref());
    echo.arg("text");
    let launches = [
        ("Terminal UI: launch to the first frame", &tenon),
        ("The same for `echo`, which is the cost of any launch", &echo),
        ("The same for Codex's own executable, in turns with it", &program(&Peer::Codex.executable())),
        ("The same for the `codex` command that npm installs", &program(&Peer::Codex.command())),
    ];
    let rounds: Vec<_> = (0..LAUNCHES).map(|_| launches.map(|(_, command)| first_frame(command))).collect();
    for (index, (label, _)) in launches.iter().enumerate() {
        row(label, median(&rounds.iter().map(|round| round[index]).collect::<Vec<_>>()));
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

/// From Enter in a shell until any text is on the screen. The shell is there already, so that the time has
/// none of this program's own `fork`.
fn first_frame(command: &Command) -> Duration {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"read -r line; exec "$0" "$@""#]).arg(command.get_program()).args(command.get_args());
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.get_current_dir().map(|folder| shell.current_dir(folder));
    let terminal = Terminal::run(&shell, 100, 40);
    // The program before it has been killed, and the kernel takes a while to clear it away.
    std::thread::sleep(Duration::from_millis(100));
    let start = Instant::now();
    terminal.press("\r");
    terminal.wait_for("there is a frame", |screen| !screen.contents().trim().is_empty()) - start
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
