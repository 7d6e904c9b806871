//! Finds the functions of a usual run with Valgrind, and lists them for the linker.
//!
//! Each kind of launch gets a stretch of its own, by the functions' whole names. A name ends in a hash, which
//! another compiler or `cargo install --git` changes, so a last stretch has them all again without it.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;
use tenon_testkit::Terminal;

use super::{Bench, READ, SEARCH, SHELL, Script, write};
use crate::{Result, workspace};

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

/// Takes a release binary that has its symbols.
pub fn run(arguments: &[String]) -> Result {
    let [binary] = arguments else {
        return Err("name a binary from `cargo rustc --release -p tenon-cli -- -C strip=none`".into());
    };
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
    let stems = stretches.iter().flatten().filter_map(|symbol| stem(symbol)).collect();

    tenon("task message send task-1 Hello --json").output()?;
    let mut server = tenon("mcp serve").stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    server.stdin.take().ok_or("no pipe")?.write_all(MCP_START.as_bytes())?;
    server.wait()?;
    tenon("controller stop").output()?;
    let untraced = UNTRACED.iter().map(|part| format!("{part}*")).collect();
    stretches.extend([take_functions(&profiles)?, untraced, stems]);

    let (mut script, mut listed) = (String::new(), BTreeSet::new());
    for stretch in &stretches {
        let new = stretch.iter().filter(|name| listed.insert(*name));
        // That of a cold function is `.text.unlikely.NAME`.
        script += &format!("*(\n{})\n", new.map(|name| format!(".text.*{name}\n")).collect::<String>());
    }
    let head = "/* Written by `cargo xtask order`. A stale list costs only memory and time at launch. */";
    let script = format!("{head}\nSECTIONS {{ .text.usual : {{\n{script}}} }} INSERT BEFORE .text;\n");
    fs::write(workspace().join("crates/cli/hot.ld"), script)?;
    println!("Listed {} names", listed.len());
    Ok(())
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

/// A pattern for a symbol with any hash.
fn stem(symbol: &str) -> Option<String> {
    symbol.rsplit_once("17h").filter(|_| symbol.starts_with("_ZN")).map(|(stem, _)| format!("{stem}17h*"))
}
