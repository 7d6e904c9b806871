//! Starting and stopping a stand-in for a local server.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tenon_testkit::ScriptedModel;
use tokio::net::TcpSocket;

use crate::world::{KEY, World, holds, is_running, lacks, wait_until};

/// A configured server, which is stopped when this is dropped.
struct Rig {
    world: World,
    /// In the command line of each of its processes.
    marker: String,
    url: String,
    /// Keeps other tests off the port.
    port: TcpSocket,
}

impl Rig {
    fn new() -> Self {
        let (world, port) = (World::new(), TcpSocket::new_v4().unwrap());
        port.set_reuseaddr(true).unwrap();
        port.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let (marker, url) =
            (world.home.display().to_string(), format!("http://{}", port.local_addr().unwrap()));
        Self { world, marker, url, port }
    }

    fn with_stand_in() -> Self {
        let rig = Self::new();
        let source = rig.world.write(rig.world.state.join("stand_in.c"), include_str!("stand_in.c"));
        let built = rig.world.program("cc").arg(&source).arg("-o").arg(source.with_extension("")).output();
        assert!(built.as_ref().unwrap().status.success(), "{built:?}");
        let args = [rig.port.local_addr().unwrap().port().to_string()];
        rig.configure(json!({"command": "./stand_in", "args": args, "env": {"OWN": "given"}}));
        rig
    }

    fn configure(&self, mut server: Value) {
        server["url"] = json!(self.url);
        self.world.configure(&json!({"localServer": server, "credentialRef": "env:OFFICE"}));
    }

    fn script(&self, script: &str, timeout_ms: u64) {
        let env = json!({"HUB_TOKEN": "hub-0123456789abcdefghij"});
        let args = ["-c", script, &self.marker];
        self.configure(json!({"command": "sh", "args": args, "env": env, "startTimeoutMs": timeout_ms}));
    }

    fn ok(&self, verb: &str) -> Value {
        self.world.ok(&["provider", verb])
    }

    fn log(&self) -> String {
        fs::read_to_string(self.world.state.join("local-server/log")).unwrap_or_default()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.world.tenon(&["provider", "stop"]);
    }
}

#[test]
fn a_server_starts_once_and_stops_with_its_children() {
    let rig = Rig::with_stand_in();
    assert_eq!((&rig.ok("status")["state"], &rig.ok("stop")["stopped"]), (&json!("stopped"), &json!(false)));
    let racing: Vec<_> = (0..4).map(|_| rig.world.start(&["provider", "start", "--json"])).collect();
    let reports: Vec<_> = racing.into_iter().map(|running| running.finish().exits(0).json()).collect();
    assert!(reports.iter().all(|report| report["state"] == "ready" && report["startedByTenon"] == true));
    assert_eq!(reports.iter().filter(|report| report["started"] == true).count(), 1, "{reports:?}");
    assert_eq!(rig.ok("start")["started"], false);
    let log = fs::metadata(rig.ok("status")["log"].as_str().unwrap()).unwrap();
    assert_eq!(log.permissions().mode() & 0o777, 0o600);
    assert!(is_running(&rig.marker));
    assert_eq!(rig.ok("stop")["stopped"], true);
    assert!(!is_running(&rig.marker));
    assert_eq!(rig.ok("start")["started"], true);
}

#[test]
fn a_server_gets_its_own_variables_and_no_key() {
    let mut rig = Rig::with_stand_in();
    let variables = [("OFFICE", "short"), ("COPY", "Bearer sk-ant-0123456789"), ("PLAIN", "kept")];
    let variables =
        variables.into_iter().chain([("ANTHROPIC_API_KEY", "sk-ant-0123456789"), ("TENON_EFFORT", "low")]);
    rig.world.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
    rig.ok("start");
    rig.ok("stop");
    holds(&rig.log(), &["OWN=given", "PLAIN=kept"]);
    lacks(&rig.log(), &[KEY, "sk-ant", "OFFICE", "TENON_"]);
    lacks(&rig.world.ok(&["config", "check", "--model", "fake"]), &["given"]);
}

#[test]
fn ollama_is_the_default_and_listens_where_its_preset_points() {
    let mut rig = Rig::new();
    let ollama = rig.world.write(rig.world.home.join("bin/ollama"), "");
    let script = "printf '#!/bin/sh\\necho \"$1 at $OLLAMA_HOST in $PWD\"' > \"$0\"; chmod +x \"$0\"";
    assert!(rig.world.program("sh").args(["-c", script]).arg(&ollama).status().unwrap().success());
    rig.world.env.insert("PATH".into(), ollama.parent().unwrap().display().to_string());
    let endpoint = format!("{}/v1/messages", rig.url);
    let preset = json!({"adapter": "messages", "endpoint": endpoint, "credentialRef": "anonymous"});
    rig.world.configure(&json!({"providers": {"ollama": preset}}));
    let said = format!("serve at {} in {}", rig.url, rig.world.state.display());
    holds(&rig.world.text(&["provider", "start"]).exits(1).err, &[&said]);
    fs::remove_file(ollama).unwrap();
    holds(&rig.world.text(&["provider", "start"]).exits(1).err, &["ollama: No such file", "installed"]);
}

#[test]
fn a_server_that_dies_shows_the_end_of_its_log() {
    let rig = Rig::new();
    rig.script("seq 100000; printf '\\033[2Jno model for %s\\n' $HUB_TOKEN; exit 3", 60_000);
    let text = rig.world.text(&["provider", "start"]).exits(1).err;
    let error = rig.world.tenon(&["provider", "start"]).exits(1).error().to_string();
    for said in [text, error] {
        holds(&said, &["no model for [masked:HUB_TOKEN]", "exited with code 3", "ended before it answered"]);
        assert!(said.len() < 1000 && !said.contains("[2J"), "{said}");
    }
}

#[test]
fn a_start_that_times_out_or_is_cancelled_leaves_nothing() {
    let rig = Rig::new();
    rig.script("echo loading; sleep 600; :", 200);
    holds(&rig.world.tenon(&["provider", "start"]).exits(1).error(), &["startTimeoutMs"]);
    assert!(!is_running(&rig.marker));
    rig.script("echo waiting; sleep 600; :", 600_000);
    let running = rig.world.start(&["provider", "start", "--json"]);
    wait_until("it runs", || rig.log().contains("waiting"));
    assert_eq!(rig.ok("status")["state"], "not_ready");
    assert_eq!(running.signal(Signal::INT).finish().exits(130).error()["code"], "cancelled");
    assert!(!is_running(&rig.marker));
}

#[test]
fn a_killed_holder_takes_the_server_along_and_leaves_no_claim() {
    let rig = Rig::with_stand_in();
    rig.ok("start");
    let holder = fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
        let line = fs::read_to_string(entry.path().join("cmdline")).ok()?;
        let is_it = line.contains("--tenon-service-holder") && line.contains(&rig.marker);
        Pid::from_raw(entry.file_name().to_str()?.parse().ok().filter(|_| is_it)?)
    });
    kill_process(holder.unwrap(), Signal::KILL).unwrap();
    wait_until("the server is gone", || !is_running(&rig.marker) && rig.ok("status")["state"] == "stopped");
    assert_eq!(rig.ok("stop")["stopped"], false);
    assert_eq!(rig.ok("start")["started"], true);
}

#[test]
fn a_server_of_the_users_is_neither_doubled_nor_stopped() {
    let (mut rig, theirs) = (Rig::new(), ScriptedModel::play(vec![]));
    rig.url = format!("http://{}", theirs.address());
    rig.script("echo started", 60_000);
    assert_eq!((&rig.ok("start")["started"], rig.log()), (&json!(false), String::new()));
    assert_eq!(rig.world.tenon(&["provider", "stop"]).exits(1).error()["code"], "not_started_by_tenon");
    let status = rig.ok("status");
    assert_eq!((&status["state"], &status["startedByTenon"]), (&json!("ready"), &json!(false)));
}

#[test]
fn a_server_with_earlier_settings_is_not_taken_for_the_new_one() {
    let rig = Rig::with_stand_in();
    rig.ok("start");
    rig.script("echo another model", 60_000);
    holds(&rig.world.tenon(&["provider", "start"]).exits(1).error(), &["other settings", "provider stop"]);
    assert_eq!(rig.ok("stop")["stopped"], true);
}

#[test]
fn a_section_that_cannot_work_is_a_configuration_error() {
    let world = World::new();
    for (section, cause) in [
        (json!({"command": "llama-server"}), "no `url`"),
        (json!({"url": "http://gpu.example:11434"}), "not on this machine"),
        (json!({"url": "localhost:11434"}), "must start with http://"),
        (json!({"comand": "x"}), "Did you mean `command`?"),
    ] {
        world.configure(&json!({"localServer": section}));
        holds(&world.tenon(&["provider", "status"]).exits(2).error(), &[cause]);
    }
}

#[test]
fn ollama_is_started_with_a_window_that_a_task_fits() {
    let rig = Rig::new();
    let program =
        rig.world.write(rig.world.home.join("ollama"), "#!/bin/sh\necho \"window $OLLAMA_CONTEXT_LENGTH\"\n");
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    for (tokens, env, window) in [
        (Value::Null, json!({}), "65536"),
        (json!(20_000), json!({}), "20000"),
        (json!(20_000), json!({"OLLAMA_CONTEXT_LENGTH": "9000"}), "9000"),
    ] {
        let server = json!({"command": program, "url": rig.url, "env": env});
        rig.world.configure(&json!({"model": "ollama/m", "contextTokens": tokens, "localServer": server}));
        holds(&rig.world.tenon(&["provider", "start"]).exits(1).error(), &[&format!("window {window}")]);
    }
}
