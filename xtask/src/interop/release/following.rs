//! A task from an issue to its merge, on a remote that is named by an SSH alias.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tenon_testkit::world::{bash, call};
use tenon_testkit::{Answer, Api, Role, ScriptedModel, role};

use super::Case;
use crate::Result;
use crate::interop::rig::{Rig, expect};

/// The real `ssh` reads its configuration, and Git's own commands run on the bare repository.
const SSH: &str = r#"#!/bin/sh
for last; do :; done
case $last in git-*) exec ${last%% *} "$HOME/follow.git" ;; esac
PATH=${PATH#*:} exec ssh -F "$HOME/ssh-config" "$@"
"#;

fn until(what: &str, condition: impl Fn() -> bool) -> Result {
    let started = Instant::now();
    while !condition() {
        expect(started.elapsed() < Duration::from_secs(60), what, "nothing for a minute")?;
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

pub fn scenario(rig: &Rig) -> Result<String> {
    let complete = |summary: &str| call("task_complete", json!({"summary": summary}));
    let mut answers = [
        bash("echo ours > made"),
        complete("It is made."),
        bash("touch fix"),
        complete("It is fixed."),
        bash("cd ../../resolve/* && echo both > made"),
        call("task_sync", json!({})),
        complete("It is merged."),
    ]
    .into_iter();
    let model = ScriptedModel::start(move |_| answers.next().unwrap_or_else(|| Answer::text("Waiting.")));
    let mut case = Case::empty(rig, "follow")?;
    let endpoint = model.url(Api::Chat);
    let configuration = json!({"adapter": Api::Chat.adapter(), "endpoint": endpoint, "model": "scripted"});
    fs::write(rig.path(".tenon/config.json"), configuration.to_string())?;
    fs::write(rig.path("ssh-config"), "Host work\n  HostName github.localhost\n")?;
    fs::write(rig.path("ssh"), SSH)?;
    case.shell(
        "mkdir bin; mv ssh bin; chmod +x bin/ssh; git -C follow remote set-url origin git@work:o/r.git",
    )?;
    let path = rig.path("follow");
    let start =
        format!("start --issue 12 --review=leader --no-sandbox --check=true --path {}", path.display());
    case.task = case.task(&start, 0)?["id"].as_str().ok_or("no task")?.into();
    let branch = format!("tenon/{}", case.task);

    case.forge.state().conclusion = "FAILURE";
    case.forge.state().looks = 3;
    case.forge.state().has_comments = true;
    case.forge.state().note = "Closes #12\r\n\r\n";
    let watching = case.task("deliver TASK --pr --follow --interval=0.2 --detach --yes", 0)?;
    let forge = &watching["watch"]["repository"]["forge"];
    expect(forge == "github.localhost/o/r", "the alias's host", forge)?;
    let covers = |words: &str| case.forge.state().body.contains(words);
    until("the fix in the text", || covers("It is fixed."))?;

    case.shell(
        "git clone -q follow.git other; cd other; echo theirs > made; git add made
        git -c user.name=T -c user.email=t@localhost commit -qm Theirs; git push -q",
    )?;
    case.forge.state().conflicts = true;
    until("the merge in the text", || covers("It is merged."))?;
    let made = case.forge.state().git(&["show", &format!("{branch}:made"), &format!("{branch}:fix")])?;
    expect(made == "both", "the fix and the mend on the remote", made)?;
    let body = case.forge.state().body.clone();
    expect(body.starts_with("Closes #12\n\nIt is made.\n\nFollow-up"), "a person's line to stay", body)?;
    case.forge.state().merged_as = Some("0".repeat(40));
    let ended: Value = case.task("follow TASK", 0)?;
    expect(ended["watch"]["status"] == "merged", "the watch to end at the merge", &ended["watch"])?;

    let last = model.requests().into_iter().rfind(|request| role(request) == Role::Leader);
    let told = last.ok_or("no request")?.user_texts.concat();
    let wanted =
        ["> It crashes.", "> boom", "> ann in reviews", "> ann in comments", "conflicts with origin/main"];
    expect(
        wanted.iter().all(|it| told.contains(it)) && !told.contains("bob in"),
        "all that it was due",
        told,
    )?;
    Ok("two fixes".into())
}
