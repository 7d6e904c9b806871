//! `tenon mcp serve`, for the user and for a role.

use std::collections::HashSet;
use std::process::Command;
use std::sync::{Arc, mpsc};

use serde_json::{Value, json};
use tenon_agent::Environment;
use tenon_control::{Controller, Lifetime};
use tenon_drivers::{AgentKind, AgentSpec, Conversation, Driver, Drivers, LentTools};
use tenon_testkit::{Answer, ScriptedModel};
use tenon_types::{CancellationToken, Fault, async_trait};

use super::{TASK, Team, text, worker};
use crate::rpc::Rpc;
use crate::world::{KEY, holds, lacks, wait_until};

pub fn connect(command: &mut Command) -> Rpc {
    let mut rpc = Rpc::start(command);
    let client = json!({"name": "test", "version": "1"});
    let hello = rpc
        .ok("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}));
    assert_eq!([&hello["protocolVersion"], &hello["serverInfo"]["name"]], ["2025-06-18", "tenon"]);
    rpc.send(json!({"method": "notifications/initialized"}));
    rpc
}

pub fn tools(rpc: &mut Rpc) -> serde_json::Map<String, Value> {
    let tools = rpc.ok("tools/list", json!({}))["tools"].take();
    tools.as_array().unwrap().iter().map(|tool| (text(&tool["name"]), tool.clone())).collect()
}

#[track_caller]
pub fn call(rpc: &mut Rpc, name: &str, arguments: Value) -> Value {
    let result = rpc.ok("tools/call", json!({"name": name, "arguments": arguments}));
    assert_eq!(result["isError"], false, "{result}");
    let words = text(&result["content"][0]["text"]);
    serde_json::from_str(&words).unwrap_or(words.into())
}

#[track_caller]
pub fn refused(rpc: &mut Rpc, name: &str, arguments: Value) -> String {
    let result = rpc.ok("tools/call", json!({"name": name, "arguments": arguments}));
    assert_eq!(result["isError"], true, "{result}");
    text(&result["content"][0]["text"])
}

#[test]
fn a_client_leads_a_task_as_the_user() {
    let team = Team::new();
    let _model = team.serve(ScriptedModel::start(worker));
    let rpc = &mut connect(&mut team.command(&["mcp", "serve"]));
    let tools = tools(rpc);
    let withheld = tenon_ops::specs().map(|spec| spec.tool_name()).filter(|name| !tools.contains_key(name));
    assert_eq!(withheld.collect::<Vec<_>>(), ["grant_issue", "grant_revoke", "pr_watch"]);
    let mut arguments =
        tools.values().flat_map(|tool| tool["inputSchema"]["properties"].as_object().unwrap());
    assert_eq!(arguments.find(|(_, schema)| !schema["type"].is_string()), None);
    assert_eq!(
        tools["task_start"]["inputSchema"]["properties"]["review"]["enum"],
        json!(["final", "always", "leader"])
    );
    assert_eq!(tools["task_show"]["annotations"]["readOnlyHint"], true);
    assert_eq!(tools["project_remove"]["annotations"]["destructiveHint"], true);
    assert_eq!(team.ok(&["controller", "status"])["running"], false);

    call(
        rpc,
        "task_start",
        json!({"goal": "The goal.", "manual": true, "review": "leader", "check": ["test -e README.md"]}),
    );
    let item = json!({"task": TASK, "title": "One", "objective": "«touch made»", "request_id": "r1"});
    let id = call(rpc, "work_create", item.clone())["id"].take();
    assert_eq!(call(rpc, "work_create", item)["id"], id);
    let run = call(rpc, "work_dispatch", json!({"id": id}))["runs"][0].take();
    assert_eq!(call(rpc, "run_wait", json!({"id": run}))["status"], "completed");
    holds(&refused(rpc, "task_complete", json!({"task": TASK})), &["work-1"]);
    call(rpc, "work_accept", json!({"id": id}));
    call(rpc, "task_complete", json!({"id": TASK}));
    call(rpc, "task_deliver", json!({"task": TASK}));
    assert_eq!(team.branch_files(), ["README.md", "made"]);
    let shown = rpc.ok("tools/call", json!({"name": "task_show", "arguments": {"task": TASK}}));
    assert_eq!(shown["structuredContent"]["status"], "completed");

    holds(&refused(rpc, "project_remove", json!({"name": "my-project"})), &["confirmation_required"]);
    call(rpc, "project_remove", json!({"name": "my-project", "yes": true}));
}

#[test]
fn a_client_gives_tasks_no_more_than_the_user_gave_it() {
    let team = Team::new();
    let _model = team.serve(ScriptedModel::start(worker));
    let start = |extra: &str, value: Value| json!({"goal": "A goal.", "manual": true, extra: value});
    let rpc = &mut connect(&mut team.command(&["mcp", "serve"]));
    lacks(&Value::from(tools(rpc)), &["allow_network", "no_sandbox", "credential_ref", "\"setup\""]);
    holds(&refused(rpc, "task_start", start("allow_network", json!(true))), &["--allow-network"]);
    holds(&refused(rpc, "task_start", start("setup", json!("true"))), &["--allow-network"]);
    holds(&refused(rpc, "task_start", start("no_sandbox", json!(true))), &["--no-sandbox"]);
    let wider = &mut connect(&mut team.command(&["mcp", "serve", "--allow-network"]));
    holds(&refused(wider, "task_start", start("credential_ref", json!("env:HOME"))), &["permission_denied"]);
    assert_eq!(team.task(&["list"])["items"], json!([]));
    call(wider, "task_start", start("allow_network", json!(true)));
    call(rpc, "task_start", start("no_sandbox", json!(false)));
    holds(&refused(wider, "task_start", start("copy", json!([".env"]))), &["Only the user"]);
    holds(&refused(wider, "task_deliver", json!({"task": TASK, "merge": true})), &["Only the user"]);
    holds(&refused(wider, "project_update", json!({"name": "my-project"})), &["--no-sandbox"]);
    for (name, tool) in tools(rpc) {
        let is_free = ["task_start", "task_create", "task_pause", "task_cancel", "gc"]
            .contains(&name.as_str())
            || ["project_", "knowledge_"].iter().any(|group| name.starts_with(group));
        if tool["annotations"]["readOnlyHint"] == false && !is_free {
            let first = text(&tool["inputSchema"]["required"][0]);
            let id = if first == "task" { TASK.into() } else { format!("{TASK}/work-1") };
            assert!(["task", "id", "candidate"].contains(&first.as_str()), "{name} starts with {first}");
            holds(&refused(rpc, &name, json!({first: id})), &["wider grants", "--allow-network"]);
        }
    }
    call(rpc, "task_cancel", json!({"task": TASK}));
}

#[test]
fn bad_input_and_a_call_that_waits_hold_up_nothing() {
    let team = Team::new();
    let _model = team.serve(ScriptedModel::start(|_| Answer::silence()));
    team.begin(&[]);
    let run = team.dispatch(&team.item("true", &[]));
    let mut rpc = connect(&mut team.command(&["mcp", "serve"]));
    let waiting = rpc.begin("tools/call", json!({"name": "run_wait", "arguments": {"id": run}}));
    rpc.write([&b"{not json\n\xff\n\n"[..], &vec![b'x'; 17 << 20], b"\n"].concat());
    rpc.refused("tools/call", json!({"name": "nope"}), -32602);
    holds(&refused(&mut rpc, "task_show", json!({"task": 7})), &["invalid_input"]);
    holds(&refused(&mut rpc, "task_list", json!({"limitt": 7})), &["limitt"]);
    rpc.send(json!({"method": "notifications/cancelled", "params": {"requestId": waiting}}));
    assert_eq!(call(&mut rpc, "task_show", json!({"task": TASK}))["status"], "active");
    rpc.leave().exits(0);
    team.start(&["mcp", "serve"]).feed("").finish().exits(0);
}

#[test]
fn a_request_that_is_too_large_is_told_the_limit() {
    let team = Team::new();
    let mut rpc = connect(&mut team.command(&["mcp", "serve"]));
    for goal in [format!("\"{}\"", "x".repeat(17 << 20)), format!("[{}0]", "0,".repeat(1_000_000))] {
        // The id may come last.
        let params = format!(r#"{{"name":"task_start","arguments":{{"goal":{goal}}}}}"#);
        rpc.write(
            format!(r#"{{"method":"tools/call","params":{params},"jsonrpc":"2.0","id":"big"}}"#) + "\n",
        );
        let answer = rpc.until(|message| message["id"] == "big");
        holds(&answer["error"], &["-32600", "over 8 MiB or a million values"]);
    }
    assert!(tools(&mut rpc).contains_key("task_start"));
    rpc.leave().exits(0);
}

/// Tenon's own driver, which also hands each role's tools out as one for an outside agent would.
struct Lending(Drivers, mpsc::Sender<LentTools>);

#[async_trait]
impl Driver for Lending {
    async fn launch(&self, player: AgentKind, mut launch: AgentSpec) -> Result<Box<dyn Conversation>, Fault> {
        let serve = std::mem::replace(&mut launch.serve_tools, Box::new(|_| panic!("it is served already")));
        self.1.send(serve(launch.tools.clone())?).unwrap();
        self.0.launch(player, launch).await
    }

    async fn transcript(&self, native_id: &str, prefix: &str) -> Result<String, Fault> {
        self.0.transcript(native_id, prefix).await
    }
}

/// Runs a Controller with that driver until it is stopped.
fn lending(team: &Team) -> mpsc::Receiver<LentTools> {
    let variables = team.env.iter().map(|(name, value)| (name.into(), value.into())).collect();
    let (state, environment) = (team.state.clone(), Environment { variables, current_dir: "/".into() });
    let (lend, lent) = mpsc::channel();
    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let driver = |store| Arc::new(Lending(Drivers::new(store, None), lend)) as Arc<dyn Driver>;
            let controller = Controller::with_driver(&state, environment, driver).await.unwrap();
            controller.serve(Lifetime::UntilStopped, &CancellationToken::new()).await;
        });
    });
    wait_until("it listens", || team.ok(&["controller", "status"])["running"] == true);
    lent
}

fn as_role(team: &Team, lent: &LentTools, token: &str) -> Command {
    let mut command = team.command(&[]);
    command.args(&lent.arguments).env_clear().env(lent.variable.0, token);
    command
}

#[test]
fn a_role_gets_only_its_own_operations_in_its_own_task_and_only_while_it_is_seated() {
    let mut team = Team::new();
    // Too long for a socket's address.
    team.state = team.home.join("s".repeat(100));
    team.0.env.insert("TENON_HOME".into(), team.0.state.display().to_string());
    let _model = team.serve(ScriptedModel::start(|_| Answer::silence()));
    let lent = lending(&team);
    team.task(&["start", "Lead this.", "--detach"]);
    team.task(&["start", "Another.", "--detach", "--manual"]);
    let leaders = lent.recv().unwrap();
    let leader = &mut connect(&mut as_role(&team, &leaders, leaders.variable.1.expose()));
    let names: HashSet<_> = tools(leader).keys().cloned().collect();
    assert!(names.contains("work_dispatch") && !names.contains("task_deliver"), "{names:?}");
    leader.refused("tools/call", json!({"name": "task_deliver"}), -32602);
    holds(&refused(leader, "task_context", json!({"task": "task-2"})), &["out_of_scope"]);
    let item =
        call(leader, "work_create", json!({"title": "One", "objective": format!("Use {KEY}")}))["id"].take();
    holds(&call(leader, "task_context", json!({})), &["Lead this.", "One"]);
    call(leader, "work_dispatch", json!({"id": item}));

    let workers = lent.recv().unwrap();
    let worker = &mut connect(&mut as_role(&team, &workers, workers.variable.1.expose()));
    assert!(tools(worker).keys().eq(["knowledge_propose", "message_send", "artifact_save"]));
    call(worker, "message_send", json!({"text": "A word."}));
    holds(&team.task(&["message", "list", TASK]), &["A word."]);
    lacks(&team.stored(), &[KEY, workers.variable.1.expose()]);

    let ends = |command: &mut Command, code| crate::world::Running::start(command).finish().exits(code).err;
    holds(&ends(&mut as_role(&team, &leaders, workers.variable.1.expose()), 1), &["not valid"]);
    holds(&ends(team.command(&["mcp", "serve"]).env(workers.variable.0, "x"), 2), &["both"]);
    holds(&ends(team.command(&[]).args(&workers.arguments), 2), &["both"]);

    team.task(&["role", "session", "new", TASK, "--reason", "A test"]);
    holds(&refused(leader, "task_context", json!({})), &["session_revoked"]);
    wait_until("its socket is gone", || !leaders.socket.exists());
}
