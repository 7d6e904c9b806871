//! Finds the functions of a usual run with Valgrind, and has the linker put them side by side. The kernel
//! maps a program in pieces of 64 KiB, so scattered they would cost most of a run's memory.
//!
//! Each kind of launch gets a stretch of its own.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;
use tenon_testkit::Terminal;

use super::{Bench, READ, SEARCH, SHELL, Script, write};
use crate::Result;

/// Parts of the names of what the sandbox, its helpers and a run's text output use, which are not traced.
const UNTRACED: &[&str] = &[
    "tenon_sandbox",
    "landlock",
    "seccompiler",
    "rustix",
    "tempfile",
    "3std3sys",
    "std..process",
    "tokio..process",
    "tokio..net..unix",
    "commands3run",
    "commands..run",
    "5tenon3out",
    "10serde_json2de",
    "serde_json..read",
];

const MCP_START: &str = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"order","version":"1"}}}
{"jsonrpc":"2.0","method":"notifications/initialized"}
{"jsonrpc":"2.0","id":2,"method":"tools/list"}
"#;

const STEPS: Script = |step| match step {
    0 => READ(step),
    1 => SEARCH(step),
    2 => ("Edit", json!({"path": "src/0.txt", "find": "needle", "replace": "needle!"})),
    _ => SHELL(step),
};

/// The linker's script for a release binary that has its symbols.
pub fn script_for(binary: &Path) -> Result<String> {
    let folder = tempfile::tempdir()?;
    let (traced, profiles) = (folder.path().join("traced"), folder.path().join("profiles"));
    fs::create_dir(&profiles)?;
    std::os::unix::fs::symlink(fs::canonicalize(binary)?, folder.path().join("tenon"))?;
    let valgrind = "valgrind -q --tool=callgrind --demangle=no --compress-strings=no";
    let script = r#"--callgrind-out-file="${0%/*}/profiles/%p" "${0%/*}/tenon" "$@""#;
    fs::write(&traced, format!("#!/bin/sh\nexec {valgrind} {script}\n"))?;
    fs::set_permissions(&traced, PermissionsExt::from_mode(0o755))?;

    let (bench, mut stretches) = (Bench::new(&traced, folder.path(), 0)?, Vec::new());
    let tenon = |words: &str| {
        let mut command = Command::new(&traced);
        command.args(words.split_whitespace()).current_dir(&bench.project);
        command.env("HOME", &bench.home).env("PATH", "/usr/bin:/bin");
        command
    };
    let settings = json!({"adapter": "chat-completions", "model": "x", "endpoint": "http://127.0.0.1:0/v1/chat/completions"});
    let own_home = folder.path().join("chat");
    write(own_home.join(".tenon/config.json"), settings.to_string())?;
    let mut terminal = Terminal::run(tenon("").env("HOME", own_home), 100, 40);
    terminal.press_at("Ask anything", "\x03");
    terminal.exits(0);
    stretches.push(take_functions(&profiles)?);

    for steps in [5, 0] {
        // Valgrind does not know Landlock.
        bench.run_with(STEPS, steps, &["--no-sandbox"])?;
    }
    stretches.push(take_functions(&profiles)?);

    tenon("task message send task-1 Hello --json").output()?;
    let mut server = tenon("mcp serve").stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    server.stdin.take().ok_or("no pipe")?.write_all(MCP_START.as_bytes())?;
    server.wait()?;
    tenon("controller stop").output()?;
    let untraced = UNTRACED.iter().map(|part| format!("{part}*")).collect();
    stretches.extend([take_functions(&profiles)?, untraced]);

    let (mut script, mut listed) = (String::new(), BTreeSet::new());
    for stretch in &stretches {
        let new = stretch.iter().filter(|name| listed.insert(*name));
        // That of a cold function is `.text.unlikely.NAME`.
        script += &format!("*(\n{})\n", new.map(|name| format!(".text.*{name}\n")).collect::<String>());
    }
    Ok(format!("SECTIONS {{ .text.usual : {{\n{script}}} }} INSERT BEFORE .text;\n"))
}

/// The binary's own functions in the profiles, which it removes.
fn take_functions(profiles: &Path) -> Result<BTreeSet<String>> {
    let mut symbols = BTreeSet::new();
    for profile in fs::read_dir(profiles)? {
        let (path, mut is_own) = (profile?.path(), false);
        for line in fs::read_to_string(&path)?.lines() {
            is_own = line
                .strip_prefix("ob=")
                .map_or(is_own, |file| !file.contains(".so") && !file.contains("valgrind"));
            let symbol = line.strip_prefix("fn=").filter(|_| is_own).and_then(|name| name.split('\'').next());
            symbols.extend(
                symbol.filter(|it| !it.starts_with("0x") && !it.contains(['(', ' '])).map(String::from),
            );
        }
        fs::remove_file(path)?;
    }
    Ok(symbols)
}
