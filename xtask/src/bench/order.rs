//! Finds the functions of a usual run with Valgrind, and lists them for the linker.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;
use tenon_testkit::Terminal;

use super::{Bench, READ, SEARCH, SHELL, Script};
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

    let bench = Bench::new(&traced, folder.path(), 0)?;
    for steps in [5, 0] {
        // Valgrind does not know Landlock.
        bench.run_with(STEPS, steps, &["--no-sandbox"])?;
    }
    let mut chat = Command::new(&traced);
    chat.args(
        "--adapter chat-completions --model x --endpoint http://127.0.0.1:0/v1/chat/completions".split(' '),
    );
    chat.current_dir(&bench.project).env("HOME", &bench.home).env("PATH", "/usr/bin:/bin");
    let mut terminal = Terminal::run(&chat, 100, 40);
    terminal.press_at("Ask anything", "\x03");
    terminal.exits(0);

    let mut patterns: BTreeSet<_> = UNTRACED.iter().map(|part| format!("*{part}*")).collect();
    for profile in fs::read_dir(profiles)? {
        let (profile, mut is_own) = (fs::read_to_string(profile?.path())?, false);
        for line in profile.lines() {
            is_own = line
                .strip_prefix("ob=")
                .map_or(is_own, |file| !file.contains(".so") && !file.contains("valgrind"));
            patterns.extend(line.strip_prefix("fn=").filter(|_| is_own).and_then(pattern));
        }
    }
    let sections: String = patterns.iter().map(|pattern| format!(".text.{pattern}\n")).collect();
    let head = "/* Written by `cargo xtask order`. A stale list costs only memory. */";
    let script = format!("{head}\nSECTIONS {{ .text.usual : {{ *(\n{sections}) }} }} INSERT BEFORE .text;\n");
    fs::write(workspace().join("crates/cli/hot.ld"), script)?;
    println!("Listed {} functions", patterns.len());
    Ok(())
}

/// A symbol without its hash, which differs between builds.
fn pattern(symbol: &str) -> Option<String> {
    let symbol = symbol.split('\'').next()?;
    let stem =
        symbol.rsplit_once("17h").filter(|_| symbol.starts_with("_ZN")).map(|(stem, _)| format!("{stem}*"));
    let is_name = !symbol.starts_with("0x") && !symbol.contains(['(', ' ']);
    stem.or(is_name.then(|| symbol.into()))
}
