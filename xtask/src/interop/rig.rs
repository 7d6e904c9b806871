//! A throw-away home and project, and the tally of scenarios.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Result;

/// Completed, or out of steps: whether this model ever comes to an end is chance.
const ENDINGS: &[i32] = &[0, 3];

pub struct Rig {
    pub tenon: PathBuf,
    pub cache: PathBuf,
    home: TempDir,
    passed: u32,
    failed: u32,
}

/// Fails a scenario, with what was seen, unless the condition holds.
pub fn expect(condition: bool, wanted: &str, seen: impl Display) -> Result {
    if condition { Ok(()) } else { Err(format!("expected {wanted}, but saw: {seen}").into()) }
}

pub fn items(list: &Value) -> &[Value] {
    list["items"].as_array().map_or(&[], Vec::as_slice)
}

impl Rig {
    pub fn new(tenon: PathBuf, cache: PathBuf) -> Result<Self> {
        let home = tempfile::tempdir_in(&cache)?;
        for folder in ["project", ".tenon"] {
            fs::create_dir(home.path().join(folder))?;
        }
        // Guidance is looked for up to the top of a repository, which must not be Tenon's own.
        fs::create_dir(home.path().join("project/.git"))?;
        Ok(Self { tenon, cache, home, passed: 0, failed: 0 })
    }

    /// Runs a scenario, which says in a few words what it saw.
    pub fn scenario(&mut self, name: &str, scenario: impl FnOnce(&Self) -> Result<String>) {
        let started = Instant::now();
        let (verdict, count, words) = match scenario(self) {
            Ok(words) => ("ok", &mut self.passed, words),
            Err(error) => ("FAILED", &mut self.failed, error.to_string()),
        };
        *count += 1;
        println!("{verdict:7}{name:46}{:5.1} s  {words}", started.elapsed().as_secs_f64());
    }

    /// Prints the tally, and tells whether all passed.
    pub fn finish(self) -> bool {
        println!("{} passed, {} failed", self.passed, self.failed);
        self.failed == 0
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// Replaces the configuration. The model cannot code and may never end, so each turn is kept short.
    pub fn configure(&self, model: &str, local_server: Value) -> Result {
        let configuration = json!({
            "model": model, "localServer": local_server, "systemPrompt": "Be brief.", "tools": ["read"],
            "temperature": 0, "maxOutputTokens": 48, "maxSteps": 2, "modelTimeoutMs": 180_000,
        });
        Ok(fs::write(self.path(".tenon/config.json"), configuration.to_string())?)
    }

    /// The standard output and standard error of a program, which must end with one of the exit codes.
    pub fn program(&self, program: &Path, arguments: &[&str], codes: &[i32]) -> Result<(String, String)> {
        let path = super::install::path(&self.cache);
        let output = Command::new(program)
            .args(arguments)
            .current_dir(self.path("project"))
            .env_clear()
            .envs([
                ("HOME", self.home.path().as_os_str()),
                ("PATH", &path),
                ("OLLAMA_NO_CLOUD", "1".as_ref()),
            ])
            .output()?;
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let seen = format!("{}: {} {}", output.status, out.trim(), err.trim());
        let is_wanted = output.status.code().is_some_and(|code| codes.contains(&code));
        expect(is_wanted, &format!("an exit code in {codes:?}"), seen)?;
        Ok((out, err))
    }

    pub fn json(&self, arguments: &[&str], code: i32) -> Result<Value> {
        Ok(serde_json::from_str(&self.program(&self.tenon, &[&["--json"], arguments].concat(), &[code])?.0)?)
    }

    /// The report of a `tenon run` that does not fail.
    pub fn turn(&self, arguments: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(
            &self.program(&self.tenon, &[&["run", "--json"], arguments].concat(), ENDINGS)?.0,
        )?)
    }

    /// The events of a `tenon run` that does not fail.
    pub fn events(&self, arguments: &[&str]) -> Result<Vec<Value>> {
        let (lines, _) = self.program(&self.tenon, &[&["run", "--events"], arguments].concat(), ENDINGS)?;
        lines.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
    }

    pub fn start_server(&self) -> Result {
        let status = self.json(&["provider", "start"], 0)?;
        expect(status["started"] == true && status["state"] == "ready", "a new server that is ready", status)
    }

    pub fn stop_server(&self) -> Result<String> {
        let before = self.servers()?.len();
        let status = self.json(&["provider", "stop"], 0)?;
        expect(status["stopped"] == true && status["state"] == "stopped", "a stopped server", status)?;
        let left = self.servers()?;
        expect(
            before > 0 && left.is_empty(),
            "all of its processes to end",
            format!("{before}, then {left:?}"),
        )?;
        Ok(format!("none of {before} processes is left"))
    }

    /// The running programs that are Tenon or from the installation.
    pub fn servers(&self) -> Result<Vec<PathBuf>> {
        let programs =
            fs::read_dir("/proc")?.filter_map(|entry| fs::read_link(entry.ok()?.path().join("exe")).ok());
        let (cache, tenon) = (self.cache.canonicalize()?, self.tenon.canonicalize()?);
        Ok(programs.filter(|program| program.starts_with(&cache) || *program == tenon).collect())
    }
}
