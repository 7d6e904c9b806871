//! Listing and searching a store full of sessions, whose text is this repository's own prose and code.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use super::{LAUNCHES, mebibytes, median, row};
use crate::{Result, workspace};

const SESSIONS: usize = 10_000;
const ROOTS: usize = 20;
const TURNS: usize = 2;
const CALLS: usize = 4;

pub fn run(binary: &Path, home: &Path) -> Result {
    let tenon = |arguments: &[&str]| -> Result<Value> {
        let mut command = Command::new(binary);
        command.args(["sessions", "--json"]).args(arguments).current_dir(home).env_clear().env("HOME", home);
        let output = command.output()?;
        let answer = serde_json::from_slice(&output.stdout)?;
        if output.status.success() { Ok(answer) } else { Err(format!("{arguments:?}: {answer}").into()) }
    };
    let mut corpus = Corpus::new()?;
    for root in 0..ROOTS {
        let name = format!("project-{root}");
        fs::create_dir_all(home.join(&name))?;
        let file: String = (root..SESSIONS).step_by(ROOTS).map(|number| corpus.session(number)).collect();
        fs::write(home.join("import.jsonl"), file)?;
        tenon(&["import", "import.jsonl", "--root", &name])?;
    }
    let size = |path: &str| -> Result<String> {
        let sizes = files(&home.join(".tenon").join(path))?.into_iter().flat_map(fs::metadata);
        Ok(mebibytes(&[sizes.map(|file| file.len() / 1024).sum()]))
    };
    row(
        &format!("{SESSIONS} sessions: the store, its index"),
        format!("{}, {}", size("tenon.db")?, size("search")?),
    );

    let measures: [(&str, &[&str]); 11] = [
        ("List", &["list"]),
        ("List one root", &["list", "--root", "project-0"]),
        ("Search for a very common word", &["search", "the"]),
        ("The same in one root", &["search", "the", "--root", "project-0"]),
        ("Search for a word in one session", &["search", "ticket-7."]),
        ("Search for an absent word", &["search", "zeppelinist"]),
        ("Search for an absent phrase of common words", &["search", "the session the result"]),
        ("The same, of eight words", &["search", "the result of the session is in the"]),
        ("Search for a rare phrase of common words", &["search", "in the the"]),
        ("Search for two Chinese characters", &["search", "账号"]),
        ("Search for one character", &["search", "e"]),
    ];
    for (label, arguments) in measures {
        let (mut times, mut hits) = (Vec::new(), 0);
        for _ in 0..LAUNCHES {
            let started = Instant::now();
            hits = tenon(arguments)?["items"].as_array().map_or(0, Vec::len);
            times.push(started.elapsed());
        }
        row(&format!("{label}, from launch to exit ({hits} shown)"), median(&times));
    }
    let id = tenon(&["list"])?["items"][0]["id"].as_str().ok_or("nothing was imported")?.to_owned();
    let started = Instant::now();
    tenon(&["delete", &id, "--yes"])?;
    row("Delete one session", median(&[started.elapsed()]));
    Ok(())
}

fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut found =
        fs::read_dir(path)?.map(|entry| files(&entry?.path())).collect::<Result<Vec<_>>>()?.concat();
    found.sort();
    Ok(found)
}

struct Corpus {
    prose: String,
    code: String,
    random: fastrand::Rng,
}

impl Corpus {
    fn new() -> Result<Self> {
        let text = |folder| -> Result<String> {
            Ok(files(&workspace().join(folder))?.into_iter().flat_map(fs::read_to_string).collect())
        };
        // The queries decide where other scripts occur.
        let ascii = |text: String| text.replace(|character: char| !character.is_ascii(), "");
        Ok(Self {
            prose: ascii(text("docs")?),
            code: ascii(text("crates")?),
            random: fastrand::Rng::with_seed(1),
        })
    }

    /// A transcript, of which one in 200 has Chinese in it. The roots take turns through the year.
    fn session(&mut self, number: usize) -> String {
        let Self { prose, code, random } = self;
        let mut piece = |text: &str, most: usize| {
            let start = random.usize(..text.len() - most);
            text[start..start + random.usize(most / 20..most)].to_owned()
        };
        let hour = number * 12 * 28 * 24 / SESSIONS;
        let timestamp =
            format!("2025-{:02}-{:02}T{:02}:00:00Z", hour / 24 / 28 + 1, hour / 24 % 28 + 1, hour % 24);
        let mut lines = String::new();
        for turn in 0..TURNS {
            let mut add = |kind: &str, payload: Value| {
                let (session, turn) = (number.to_string(), turn.to_string());
                let record = json!({"session_id": session, "turn_id": turn, "type": kind, "timestamp": timestamp, "payload": payload});
                lines += &format!("{record}\n");
            };
            let chinese = if number.is_multiple_of(200) { "导出账号时出错" } else { "" };
            add(
                "user",
                json!({"message": {"content": format!("ticket-{number}. {chinese} {}", piece(prose, 400))}}),
            );
            for call in 0..CALLS {
                let (id, input) = (format!("call_{turn}_{call}"), json!({"command": piece(code, 200)}));
                add(
                    "tool_call",
                    json!({"tool_call": {"tool_call_id": id, "tool_name": "Bash", "input": input}}),
                );
                add(
                    "tool_result",
                    json!({"tool_call_id": id, "result": {"ok": true, "output": piece(code, 8000)}}),
                );
            }
            add("assistant", json!({"message": {"content": piece(prose, 1500)}}));
        }
        lines
    }
}
