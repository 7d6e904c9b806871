//! The `Search` tool in a large tree, beside ripgrep.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::json;

use super::{Bench, Script, milliseconds, row, write_large_tree};
use crate::{Result, install};

const ROUNDS: usize = 9;

/// Each matches in a few files, so all are read.
const SEARCHES: [(&str, Script); 3] = [
    ("a literal", |_| ("Search", json!({"pattern": "49999"}))),
    ("a literal in any case", |_| ("Search", json!({"pattern": "Forty Narrow", "ignore_case": true}))),
    ("a regular expression", |_| ("Search", json!({"pattern": r"^4999\d$", "regex": true}))),
];

pub fn run(binary: &Path, folder: &Path) -> Result {
    let bench = Bench { binary: binary.into(), home: folder.join("home"), project: folder.join("project") };
    write_large_tree(&bench.project)?;
    Command::new("git").args(["init", "--quiet"]).current_dir(&bench.project).status()?;
    for (name, script) in SEARCHES {
        let (input, mut ripgrep) = (script(0).1, Command::new(install::cache().join("ripgrep/bin/rg")));
        ripgrep.args(input["regex"].is_null().then_some("--fixed-strings"));
        ripgrep.args(input.get("ignore_case").map(|_| "--ignore-case"));
        ripgrep.arg("--line-number").args(input["pattern"].as_str()).arg(".").current_dir(&bench.project);
        let [mut own, mut theirs] = [const { Vec::new() }; 2];
        for _ in 0..ROUNDS {
            own.extend(bench.run(script, 1)?.gaps);
            let started = Instant::now();
            // Into /dev/null it would stop at the first match.
            let ended = ripgrep.env_clear().stderr(Stdio::inherit()).output()?.status;
            theirs.push(started.elapsed());
            ended.code().filter(|code| *code < 2).ok_or("ripgrep failed")?;
        }
        let (own, theirs) = (milliseconds(&own), milliseconds(&theirs));
        row(
            &format!("50,000 files: a step that searches for {name}, and ripgrep"),
            format!("{own:.0}, {theirs:.0} ms: {:.2}×", own / theirs),
        );
    }
    Ok(())
}
