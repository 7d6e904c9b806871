//! A stand-in for GitHub's APIs: as much as workflows, watches and `--issue` ask of them, on a bare repository.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use crate::Result;

#[derive(Clone)]
pub struct Forge(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    remote: PathBuf,
    /// The input of each mutation, in order.
    pub created: Vec<Value>,
    pub merges: Vec<Value>,
    pub merged_as: Option<String>,
    /// The pull request's description, and what a person puts before it as soon as it is opened.
    pub body: String,
    pub note: &'static str,
    pub conflicts: bool,
    /// Each kind, from `ann`, who may write, and from `bob`, who may not.
    pub has_comments: bool,
    /// What the one check run ends with, once it has been looked at twice.
    pub conclusion: &'static str,
    pub looks: u32,
    /// The checks that the base's protection and a ruleset of it require.
    pub required: [&'static str; 2],
    /// The one workflow run has not ended.
    pub is_running: bool,
    /// The answer to a mutation is lost on its way.
    pub hangs_up: bool,
}

impl Forge {
    pub fn start(socket: &Path, remote: PathBuf) -> Result<Self> {
        let forge = Self(Arc::new(Mutex::new(State {
            remote,
            conclusion: "SUCCESS",
            required: ["test", "lint"],
            ..State::default()
        })));
        let (listener, own) = (UnixListener::bind(socket)?, forge.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                own.attend(&stream).unwrap_or_else(|error| eprintln!("The forge failed: {error}"));
            }
        });
        Ok(forge)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn attend(&self, mut stream: &UnixStream) -> Result {
        let (mut reader, mut length, mut line) = (BufReader::new(stream), 0, String::new());
        let mut first = String::new();
        reader.read_line(&mut first)?;
        while reader.read_line(&mut line)? > 2 {
            if let Some(value) = std::mem::take(&mut line).to_lowercase().strip_prefix("content-length:") {
                length = value.trim().parse()?;
            }
        }
        let mut state = self.state();
        if first.starts_with("GET /repos/o/r/actions/jobs/5/logs ") {
            let place = "location: http://logs.github.localhost/log";
            return Ok(write!(
                stream,
                "HTTP/1.1 302 Found\r\n{place}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
            )?);
        } else if first.starts_with("GET /log ") {
            // It fails only this once.
            state.conclusion = "SUCCESS";
            let log = "\u{feff}2030-01-01T00:00:00.1234567Z \x1b[31mboom\x1b[0m\n";
            return Ok(write!(
                stream,
                "HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\n{log}"
            )?);
        }
        let (link, body) = match first.strip_prefix("GET /repos/o/r/") {
            None if first.starts_with("PATCH /repos/o/r/pulls/1 ") => {
                let fields: Value = serde_json::from_slice(&chunks(&mut reader)?)?;
                state.body = fields["body"].as_str().ok_or("the edit has no body")?.into();
                ("", fields)
            }
            Some(path) => state.page(path)?,
            None => {
                let request: Value = serde_json::from_reader(reader.take(length))?;
                let query = request["query"].as_str().unwrap_or_default();
                let body = state.answer(query, &request["variables"])?;
                if state.hangs_up && query.trim_start().starts_with("mutation") {
                    return Ok(());
                }
                ("", body)
            }
        };
        let (head, body) =
            ("HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nconnection: close", body.to_string());
        write!(stream, "{head}\r\n{link}content-length: {}\r\n\r\n{body}", body.len())?;
        Ok(())
    }
}

/// The body that `gh api --input -` sends, whose length it does not know.
fn chunks(reader: &mut impl BufRead) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let mut line = String::new();
        reader.read_line(&mut line)?;
        let size = u64::from_str_radix(line.trim(), 16)?;
        reader.by_ref().take(size).read_to_end(&mut body)?;
        reader.read_line(&mut line)?;
        if size == 0 {
            return Ok(body);
        }
    }
}

impl State {
    pub fn git(&self, arguments: &[&str]) -> Result<String> {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=Forge", "-c", "user.email=forge@localhost", "--git-dir"])
            .arg(&self.remote);
        Ok(String::from_utf8(git.args(arguments).output()?.stdout)?.trim().into())
    }

    fn pull(&self) -> Result<Option<Value>> {
        let Some(input) = self.created.first() else { return Ok(None) };
        let (status, conclusion) =
            if self.looks > 2 { ("COMPLETED", self.conclusion) } else { ("QUEUED", "") };
        let run = |event: &str, started: u32, status: &str, conclusion: &str| {
            json!({
                "__typename": "CheckRun", "name": "test", "status": status, "conclusion": conclusion,
                "detailsUrl": "http://github.localhost/o/r/actions/runs/1/job/5",
                "startedAt": format!("2030-01-01T00:00:0{started}Z"),
                "checkSuite": {"workflowRun": {"event": event, "workflow": {"name": "CI"}}},
            })
        };
        // The first was run again, and the third is not a repeat of the second.
        let checks = json!([
            run("push", 1, "COMPLETED", "FAILURE"),
            run("push", 2, status, conclusion),
            run("pull_request", 3, "COMPLETED", "SKIPPED"),
            {"__typename": "StatusContext", "context": "lint", "state": "SUCCESS"},
        ]);
        Ok(Some(json!({
            "id": "PR_1", "number": 1, "url": "http://github.localhost/o/r/pull/1", "title": input["title"],
            "state": if self.merged_as.is_some() { "MERGED" } else { "OPEN" },
            "headRefName": input["headRefName"], "baseRefName": input["baseRefName"],
            "headRefOid": self.git(&["rev-parse", input["headRefName"].as_str().unwrap_or_default()])?,
            "isCrossRepository": false, "mergeStateStatus": "CLEAN",
            "mergeable": if self.conflicts { "CONFLICTING" } else { "MERGEABLE" },
            "mergeCommit": self.merged_as.as_ref().map(|oid| json!({"oid": oid})),
            "statusCheckRollup": {"nodes": [{"commit": {"statusCheckRollup": {"contexts": {"nodes": checks}}}}]},
        })))
    }

    /// Of the REST API, after the header that leads to the next.
    fn page(&self, path: &str) -> Result<(&'static str, Value)> {
        const NEXT: &str =
            "link: <http://api.github.localhost/repos/o/r/rules/branches/main?page=2>; rel=\"next\"\r\n";
        let [protected, ruled] = self.required;
        Ok(match path.split(['?', ' ']).next().unwrap_or_default() {
            "branches/main" => {
                let checks = json!({"enforcement_level": "everyone", "contexts": [protected]});
                ("", json!({"name": "main", "protection": {"required_status_checks": checks}}))
            }
            "rules/branches/main" if !path.contains("?page=2") => (NEXT, json!([{"type": "deletion"}])),
            "rules/branches/main" => {
                let parameters = json!({"required_status_checks": [{"context": ruled}]});
                ("", json!([{"type": "required_status_checks", "parameters": parameters}]))
            }
            "actions/runs" if path.contains("head_sha=") => {
                let conclusion = (!self.is_running).then_some("success");
                let run = json!({"id": 1, "path": "ci.yml", "event": "push", "conclusion": conclusion});
                ("", json!({"total_count": 1, "workflow_runs": [run]}))
            }
            "pulls/1" => {
                ("", json!({"title": self.created.first().map(|it| &it["title"]), "body": self.body}))
            }
            list @ ("pulls/1/reviews" | "pulls/1/comments" | "issues/1/comments") => {
                let kind = list.rsplit('/').next().unwrap_or_default();
                let all = ["ann", "bob"].into_iter().zip(1..).filter(|_| self.has_comments).map(|(login, id)| {
                    json!({"id": id, "user": {"login": login, "type": "User"}, "body": format!("{login} in {kind}")})
                });
                ("", all.collect())
            }
            "collaborators/ann/permission" => ("", json!({"permission": "write", "role_name": "maintain"})),
            "collaborators/bob/permission" => ("", json!({"permission": "read", "role_name": "triage"})),
            _ => return Err(format!("it does not know the path {path}").into()),
        })
    }

    fn answer(&mut self, query: &str, variables: &Value) -> Result<Value> {
        let input = &variables["input"];
        let data = if query.contains("createPullRequest") {
            self.created.push(input.clone());
            self.body = format!("{}{}", self.note, input["body"].as_str().unwrap_or_default());
            json!({"createPullRequest": {"pullRequest": {"id": "PR_1", "url": "http://github.localhost/o/r/pull/1"}}})
        } else if query.contains("mergePullRequest") {
            let head = input["expectedHeadOid"].as_str().ok_or("the merge names no commit")?;
            let commit =
                self.git(&["commit-tree", &format!("{head}^{{tree}}"), "-p", "main", "-m", "Squashed"])?;
            self.git(&["update-ref", "refs/heads/main", &commit])?;
            self.merges.push(input.clone());
            self.merged_as = Some(commit);
            json!({"mergePullRequest": {"clientMutationId": null}})
        } else if query.contains("pullRequests(") {
            let nodes = Vec::from_iter(self.pull()?);
            json!({"repository": {"pullRequests": {"totalCount": nodes.len(), "nodes": nodes}}})
        } else if query.contains("pullRequest(") {
            self.looks += u32::from(query.contains("statusCheckRollup"));
            json!({"repository": {"pullRequest": self.pull()?}})
        } else if query.contains("node(id:") {
            json!({"node": self.pull()?})
        } else if query.contains("WorkflowRun: __type") {
            json!({"WorkflowRun": {"fields": [{"name": "event"}]}})
        } else if query.contains("__type(") {
            json!({})
        } else if query.contains("issueOrPullRequest(") {
            let issue = json!({"__typename": "Issue", "title": "A crash", "body": "It crashes.", "url": "http://github.localhost/o/r/issues/12"});
            json!({"repository": {"hasIssuesEnabled": true, "issue": issue}})
        } else if query.contains("squashMergeAllowed") && query.contains("viewerDefaultMergeMethod") {
            json!({"repository": {
                "mergeCommitAllowed": false, "squashMergeAllowed": true, "rebaseMergeAllowed": false,
                "viewerDefaultMergeMethod": "SQUASH",
            }})
        } else if query.contains("repository(") {
            let (owner, default) = (json!({"login": "o"}), json!({"name": "main"}));
            json!({"repository": {"id": "R_1", "name": "r", "owner": owner, "defaultBranchRef": default}})
        } else {
            return Err(format!("it does not know the query {query}").into());
        };
        Ok(json!({"data": data}))
    }
}
