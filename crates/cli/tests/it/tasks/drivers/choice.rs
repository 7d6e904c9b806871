//! Finding agents, choosing them, and changing them in mid-task.

use std::os::unix::fs::symlink;

use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel};

use super::{Crew, NETWORK, entry, play, stand_in};
use crate::tasks::{Role, TASK, Team, input, role, text, worker};
use crate::world::{bash, call, holds, lacks, wait_until};

/// No configuration and no key, and the stand-in installed as `codex`.
fn with_only_codex(model: &ScriptedModel) -> Team {
    let mut team = Team::new();
    let folder = team.write(team.home.join("programs/bin/.keep"), "").with_file_name("");
    symlink(stand_in(), folder.join("codex")).unwrap();
    let git =
        std::env::split_paths(&team.env["PATH"]).map(|folder| folder.join("git")).find(|path| path.exists());
    symlink(git.unwrap(), folder.join("git")).unwrap();
    symlink("/bin/bash", folder.join("bash")).unwrap();
    team.env.remove("TEST_API_KEY");
    team.env.extend([
        ("PATH".into(), folder.display().to_string()),
        ("STAND_IN_MODEL".into(), model.address().to_string()),
    ]);
    team
}

#[test]
fn a_whole_task_runs_on_an_installed_agent_with_no_key() {
    let complete = || call("task_complete", json!({"summary": "Made."}));
    let mut leader = play(vec![bash("echo x > made"), complete(), Answer::text("In review."), complete()]);
    let model =
        ScriptedModel::start(
            move |request| if role(request) == Role::Leader { leader(request) } else { worker(request) },
        );
    let team = with_only_codex(&model);
    let refusal = |flags: &[&str]| team.tenon(&[&["task", "start", "Make it."], flags].concat()).error();
    holds(&refusal(&[]), &["no_model", "--agent codex --allow-network"]);
    holds(&refusal(&["--agent", "codex"]), &["network_required", "--allow-network"]);
    holds(&refusal(&["--agent", "claude", NETWORK]), &["claude is not installed"]);
    holds(&refusal(&["--agent", "cloud", NETWORK]), &["unknown_agent", "codex, claude"]);
    holds(&refusal(&["--agent", "codex", "--agent", "boss=codex", NETWORK]), &["unknown_role"]);
    holds(&refusal(&["--agent", "worker=", NETWORK]), &["invalid_input"]);
    holds(&refusal(&["--agent", "codex", NETWORK, "--max-cost", "1"]), &["prices"]);
    let done = team.task(&["start", "Make it.", "--agent", "Codex", "--model", "its-own", NETWORK]);
    assert!(
        done["id"] == TASK && done["summary"] == "Made." && team.branch_files().contains(&"made".into()),
        "{done}"
    );
    assert!(model.requests().iter().all(|request| request.body["model"] == "its-own"));
}

#[test]
fn setup_and_doctor_find_installed_agents() {
    let model = ScriptedModel::play(vec![]);
    let team = with_only_codex(&model);
    // Presets that are never asked, since they lack their keys.
    let absent = json!({"adapter": "chat-completions", "endpoint": model.url(tenon_testkit::Api::Chat), "credentialRef": "env:UNSET"});
    team.configure(&json!({"providers": {"ollama": absent, "llamacpp": absent, "lmstudio": absent}}));
    assert_eq!(
        team.ok(&["setup"])["agents"]
            .as_array()
            .unwrap()
            .iter()
            .map(|agent| text(&agent["name"]))
            .collect::<Vec<_>>(),
        ["codex"]
    );
    holds(&team.text(&["setup"]).out, &["tenon setup --agent codex"]);
    holds(&team.tenon(&["setup", "--agent", "claude"]).exits(2).error(), &["not installed"]);
    team.ok(&["setup", "--agent", "codex"]);
    assert_eq!(team.ok(&["config", "check"])["configuration"]["defaultAgent"], "codex");
    holds(&team.text(&["doctor"]).exits(0).out, &["codex is ", "programs/bin/codex"]);
    team.configure(&json!({"defaultAgent": "codex", "roles": {"reviewer": {"agent": "claude"}}}));
    holds(&team.text(&["doctor"]).exits(1).out, &["claude is not installed", "agents.claude.command"]);
}

#[test]
fn a_wrong_entry_names_its_field() {
    let team = Team::new();
    for (agent, field) in [
        (json!({"driver": "acp"}), "command"),
        (json!({"driver": "native", "args": ["x"]}), "args"),
        (json!({"driver": "codex", "logins": ["../x"]}), "logins"),
        (json!({"driver": "Claude", "settings": ["/etc"]}), "settings"),
        (json!({"driver": "codex", "env": {"A=B": ""}}), "env"),
    ] {
        team.configure(&json!({"model": "fake", "agents": {"it": agent}}));
        holds(&team.tenon(&["config", "check"]).exits(2).error(), &[&format!("agents.it.{field}")]);
    }
}

for_drivers!(a_role_gives_its_agent_a_model_and_prices_give_a_cost: codex, claude, acp);
fn a_role_gives_its_agent_a_model_and_prices_give_a_cost(driver: &str) {
    let crew = Crew::with(
        driver,
        "",
        |_| Answer::text("done").with_usage(1000, 500),
        |config| {
            config["roles"] = json!({"worker": {"model": "chosen"}});
            config["agents"]["it"]["prices"] = json!({"input": 1000, "output": 4000});
        },
    );
    let cost = crew.run("The objective")["usage"]["cost"].as_f64().unwrap();
    assert!((cost - 3.0).abs() < 1e-9, "{cost}");
    assert_eq!(crew.last().body["model"], "chosen");
}

#[test]
fn a_worker_changes_agent_in_mid_turn_and_the_new_one_has_the_records() {
    let answers = vec![bash("echo half-$((6*7)) | tee begun"), Answer::silence(), bash("cat begun")];
    let crew = Crew::new("codex", play(answers));
    crew.team.begin(&[NETWORK]);
    let item = crew.team.item("The objective", &[]);
    crew.send(&item, "Mind the gap.", &[]);
    let run = crew.team.dispatch(&item);
    crew.model.wait_for(2);
    wait_until("the result is stored", || {
        crew.team.task(&["run", "log", &run]).to_string().contains("half-42")
    });
    crew.team.task(&["update", TASK, "--agent", "worker=native"]);
    let ended = crew.team.wait(&run);
    assert!(ended["output"] == "done" && ended["agent"]["driver"] == "native", "{ended}");
    holds(input(&crew.last()), &["The objective", "You take over", "half-42", "Mind the gap."]);
    holds(&crew.last().tool_results[0], &["half-42"]);
}

#[test]
fn the_leader_changes_agent_by_a_flag_or_by_the_configuration() {
    let model = ScriptedModel::play(vec![
        call("decision_add", json!({"text": "Use tabs."})),
        Answer::silence(),
        Answer::silence(),
        Answer::silence(),
    ]);
    let mut team = Team::new();
    team.fields = json!({"agents": {"other": entry("claude", &model, "")}});
    let model = team.serve(model);
    team.task(&["start", "The goal.", NETWORK, "--detach"]);
    model.wait_for(2);
    team.refused(&["update", TASK, "--agent", "leader=nobody"], "unknown_agent");
    team.task(&["update", TASK, "--agent", "leader=other"]);
    let second = model.wait_for(3);
    holds(&second.raw, &["stand-in", "The goal.", "Use tabs.", "You take over"]);
    lacks(&second.raw, &["tool_call_id"]);
    team.task(&["pause", TASK]);
    team.fields["agents"]["other"] = entry("acp", &model, "");
    let model = team.serve(model);
    team.task(&["resume", TASK]);
    holds(&model.wait_for(4).raw, &["The goal.", "Use tabs."]);
    assert_eq!(team.task(&["role", "session", "inspect", TASK])["agent"]["driver"], "acp");
}

#[test]
fn one_item_runs_in_lanes_on_three_agents() {
    let (mut team, model) = (Team::new(), ScriptedModel::start(worker));
    for driver in ["codex", "claude", "acp"] {
        team.fields["agents"][driver] = entry(driver, &model, "");
        team.fields["roles"][driver] = json!({"agent": driver});
    }
    let _model = team.serve(model);
    team.begin(&[NETWORK]);
    let item = team.item("echo x > made", &[]);
    let runs = team.task(&[
        "work",
        "dispatch",
        &item,
        "--lane-role",
        "codex",
        "--lane-role",
        "claude",
        "--lane-role",
        "acp",
    ])["runs"]
        .take();
    let ended: Vec<_> = runs.as_array().unwrap().iter().map(|run| team.wait(&text(run))).collect();
    assert!(ended.iter().all(|run| run["status"] == "completed"), "{ended:?}");
    assert_eq!(
        ended.iter().map(|run| text(&run["agent"]["driver"])).collect::<Vec<_>>(),
        ["codex", "claude", "acp"]
    );
}

#[test]
fn a_task_without_the_network_is_given_that_with_an_outside_agent() {
    let crew = Crew::with("claude", "", play(vec![Answer::silence()]), |config| {
        config["defaultAgent"] = json!("native")
    });
    let team = &crew.team;
    team.begin(&[]);
    let run = team.dispatch(&team.item("Wait", &[]));
    crew.model.wait_for(1);
    team.refused(&["update", TASK, "--agent", "worker=it"], "network_required");
    holds(
        &team.text(&["task", "update", TASK, "--agent", "worker=it", NETWORK]).exits(0).out,
        &["worker=it"],
    );
    let ended = team.wait(&run);
    assert_eq!([&ended["output"], &ended["agent"]["driver"]], ["done", "claude"]);
}

#[test]
fn what_is_only_for_tenons_own_agent_is_refused_with_the_way_for_another() {
    let model = ScriptedModel::start(worker);
    let team = with_only_codex(&model);
    team.ok(&["setup", "--agent", "codex"]);
    holds(
        &team.tenon(&["task", "start", "Make it.", NETWORK, "--model", "x"]).error(),
        &["--agent codex:MODEL"],
    );
    holds(&team.text(&["operator", "Hello"]).exits(2).err, &["codex needs the network", "--allow-network"]);
}
