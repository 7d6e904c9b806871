//! What each role can reach.

use serde_json::json;
use tenon_testkit::limits::Machine;
use tenon_testkit::{Answer, ScriptedModel};

use super::{Role, TASK, Team, has_called, input, led_by, requests_of, role, worker};
use crate::world::{KEY, bash, call, holds, lacks, wait_until};

#[test]
fn a_workers_commands_reach_only_its_own_workspace() {
    for machine in [Machine::Unchanged, Machine::WithoutNamespaces] {
        machine.run(|| {
            let binary = std::path::Path::new(env!("CARGO_BIN_EXE_tenon"));
            let mut team = Team::new();
            team.fields = json!({"sandbox": {"read": [binary.parent()]}});
            let model = team.serve(ScriptedModel::start(worker));
            team.write("untracked", "private-text");
            team.begin(&[]);
            team.worked("echo private-text > theirs");
            let [project, state, other, main] = [team.project.clone(), team.state.clone(), team.workspace("work-1"), team.workspace("main")].map(|path| path.display().to_string());
            let item = team.worked(&format!(
                "touch mine '{project}/x' {other}/x {main}/x; cat '{project}/untracked' {other}/theirs {state}/config.json; git status --short; \
                 git update-ref refs/heads/task-1/main HEAD^ ; git branch planted; TENON_HOME={state} {} task cancel {TASK}",
                binary.display()
            ));
            let result = model.requests().pop().unwrap().tool_results.remove(0);
            holds(&result, &["?? mine"]);
            lacks(&(result + &team.own_git(&["branch"])), &["private-text", "credentialRef", "planted\n"]);
            assert!(!team.has("x") && !team.workspace("work-1").join("x").exists() && !team.workspace("main").join("x").exists());
            team.task(&["work", "accept", &item]);
        });
    }
}

#[test]
fn a_path_into_the_users_checkout_is_refused_though_the_brief_names_it() {
    let team = Team::new();
    let path = team.project.join("README.md");
    let overwrite = call("Edit", json!({"path": path, "find": "small", "replace": "large"}));
    let model = team.serve(led_by(vec![
        overwrite,
        bash(&format!("echo x > '{}'", path.display())),
        call("task_complete", json!({})),
    ]));
    team.task(&["start", &format!("Change {}", path.display())]);
    let results = requests_of(&model, Role::Leader).pop().unwrap().tool_results;
    assert!(results.len() == 2 && results.iter().all(|result| result.starts_with("Error")), "{results:?}");
    assert_eq!(team.git("status --porcelain"), "");
}

#[test]
fn a_role_gets_only_its_own_operations_and_its_own_task() {
    let team = Team::new();
    let model = team.serve(ScriptedModel::start(|request| match (role(request), has_called(request)) {
        (Role::Worker, false) => Answer::calls([
            ("work_accept", json!({"id": "task-1/work-1"})),
            ("message_send", json!({"task": "task-2", "text": "x"})),
            ("message_send", json!({"to": "user", "text": "x"})),
            ("message_send", json!({"text": "heads-up"})),
            ("knowledge_propose", json!({"text": "a-fact"})),
            ("Bash", json!({"command": "echo the-notes > notes.md"})),
            ("artifact_save", json!({"path": "notes.md"})),
        ]),
        (Role::Reviewer, false) => {
            call("review_verdict", json!({"id": "task-1/review-9", "verdict": "approve"}))
        }
        _ => Answer::text("done"),
    }));
    team.begin(&[]);
    team.task(&["create", "--project", "my-project", "--title", "Other"]);
    let item = team.worked("");
    team.task(&["review", "request", TASK]);
    team.wait("task-1/run-2");

    let [worker, reviewer] =
        [Role::Worker, Role::Reviewer].map(|role| requests_of(&model, role).pop().unwrap());
    let operations = |request: &tenon_testkit::Request| {
        request.tool_names.iter().filter(|name| name.contains('_')).cloned().collect::<Vec<_>>()
    };
    assert_eq!(
        (operations(&worker), operations(&reviewer)),
        (
            ["knowledge_propose", "message_send", "artifact_save"].map(String::from).into(),
            vec!["review_verdict".into()]
        )
    );
    let wanted =
        ["no tool", "out_of_scope", "out_of_scope", "task-1/message-1", "proposed", "", "task-1/artifact-1"];
    worker.tool_results.iter().zip(wanted).for_each(|(result, part)| holds(result, &[part]));
    holds(&reviewer.tool_results[0], &["out_of_scope"]);
    assert_eq!(team.task(&["message", "list", "task-2"])["items"], json!([]));
    assert_eq!(
        team.task(&["work", "show", &item])["candidates"][0]["artifacts"],
        json!(["task-1/artifact-1"])
    );
    assert_eq!(team.task(&["artifact", "read", "task-1/artifact-1"])["text"], "the-notes\n");
}

#[test]
fn roles_have_their_own_model_access_and_instructions() {
    let mut team = Team::new();
    team.fields = json!({
        "agents": {"small": {"driver": "native", "model": "small-model"}},
        "roles": {"Scout": {"agent": "small", "effort": "low", "access": "read", "instructions": "only-look", "skills": ["maps"]}},
    });
    let model = team.serve(ScriptedModel::start(worker));
    team.begin(&[]);
    team.task(&["work", "dispatch", &team.item("touch made", &[]), "--role", "scout"]);
    assert_eq!(
        team.wait("task-1/run-1")["agent"],
        json!({"role": "scout", "name": "small", "driver": "native", "model": "small-model", "effort": "low", "mayWrite": false})
    );
    let request = model.requests().pop().unwrap();
    assert!(
        request.body["model"] == "small-model"
            && request.body["reasoning_effort"] == "low"
            && !request.tool_names.contains(&"Edit".into())
    );
    holds(&request.system, &["You are a Worker", "only-look", "maps"]);
    assert!(!team.workspace("work-1").join("made").exists());
    assert_eq!(team.task(&["role", "list", TASK])["items"].as_array().unwrap().len(), 4);
}

#[test]
fn in_a_draft_the_leader_only_plans() {
    let team = Team::new();
    let plan = Answer::calls([
        ("work_create", json!({"title": "t", "objective": "«touch one»"})),
        ("work_dispatch", json!({"id": "task-1/work-1"})),
        ("Bash", json!({"command": "touch early"})),
    ]);
    let model = team.serve(led_by(vec![
        plan,
        Answer::text("the-plan"),
        bash("touch late"),
        call("question_ask", json!({"text": "more?"})),
    ]));
    team.ok(&["project", "add", "."]);
    team.task(&["create", "--project", "my-project", "--title", "T"]);
    team.task(&["message", "send", TASK, "Make a plan."]);
    team.wait_for_task("the plan is made", |task| task["needsUser"] == true);
    holds(&model.wait_for(2).tool_results[1], &["task_draft"]);
    assert_eq!(team.task(&["wake", "show", TASK])["reply"], "the-plan");

    team.task(&["activate", TASK]);
    holds(&model.wait_for(4).raw, &["the-plan", "The task is active"]);
    assert!(!team.workspace("main").join("early").exists() && team.workspace("main").join("late").exists());
}

#[test]
fn a_new_session_starts_from_the_records_and_the_old_one_can_do_no_more() {
    let team = Team::new();
    let first = Answer::calls([
        ("decision_add", json!({"text": "the-choice"})),
        ("work_create", json!({"title": "the-item", "objective": "o"})),
    ]);
    let stalled = Answer::calls([
        ("Bash", json!({"command": "touch waiting; sleep 600"})),
        ("decision_add", json!({"text": "too-late"})),
    ]);
    let model = team.serve(led_by(vec![
        first.with_text("old-words"),
        stalled,
        call("question_ask", json!({"text": "more?"})),
    ]));
    team.task(&["start", "The goal.", "--detach"]);
    wait_until("the Leader is busy", || team.workspace("main").join("waiting").exists());
    assert_eq!(
        team.task(&["role", "session", "new", TASK, "--reason", "it is stuck"])["id"],
        "task-1/session-2"
    );

    let request = model.wait_for(3);
    holds(input(&request), &["The goal.", "the-choice", "the-item", "take over"]);
    lacks(&(request.raw + &team.log()), &["old-words", "too-late"]);
}

#[test]
fn a_key_in_a_brief_is_not_stored() {
    let (team, model) = Team::manual(&[]);
    team.task(&["update", TASK, "--brief", &format!("Use {KEY}")]);
    team.worked(&format!("true {KEY}"));
    lacks(&(team.stored() + &model.requests()[0].raw), &[KEY]);
}

#[test]
fn a_role_is_told_of_no_flag_that_tasks_lack() {
    let team = Team::new();
    let model = team.serve(led_by(vec![Answer::silence()]));
    team.ok(&["project", "add", ".", "--name", "app"]);
    team.task(&["create", "--project", "app", "--title", "Plan"]);
    team.task(&["message", "send", TASK, "Plan it."]);
    wait_until("the Leader is asked", || !model.requests().is_empty());
    let system = &model.requests()[0].system;
    holds(system, &["not change them", "Tenon makes the commits"]);
    lacks(system, &["--allow-git", "--allow-write"]);
}
