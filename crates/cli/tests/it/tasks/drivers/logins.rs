//! A refresh token works once: each login is renewed once, everyone gets the new token, and none is lost.

use std::path::PathBuf;
use std::thread;

use serde_json::{Value, json};
use tenon_testkit::stand_in::Login;
use tenon_testkit::{Answer, TokenServer, Vendor};

use super::{Crew, NETWORK, TASK, play, stand_in};
use crate::tasks::worker;
use crate::world::{bash, holds, lacks, wait_until};

const HOURS: Option<u64> = Some(4 * 60 * 60);
const WAIT: &str = "touch waits; until [ -e go ]; do sleep 0.05; done";
const RESTARTED: &str = "Your turn was stopped";

/// A user who is logged in to an agent, and has a task. The model takes only the valid token.
struct User {
    crew: Crew,
    tokens: TokenServer,
    own_session: Login,
    file: PathBuf,
}

impl User {
    fn new(driver: &str, life: Option<u64>) -> Self {
        let user = Self::without_a_task(driver, life);
        user.crew.team.begin(&[NETWORK]);
        user
    }

    fn without_a_task(driver: &str, life: Option<u64>) -> Self {
        let tokens = TokenServer::start();
        let (checker, server) = (tokens.clone(), tokens.address().to_string());
        let policy = move |request: &_| match checker.accepts(request) {
            true => worker(request),
            false => Answer::error(401, "The token has expired"),
        };
        let crew = Crew::with(driver, "", policy, |config| {
            let agent = &mut config["agents"]["it"];
            agent["env"]["STAND_IN_TOKENS"] = json!(server);
            if driver == "acp" {
                (agent["command"], agent["model"]) = (json!("./opencode"), json!("xai/grok"));
            }
        });
        std::os::unix::fs::symlink(stand_in(), crew.team.state.join("opencode")).unwrap();
        let vendor = match driver {
            "codex" => Vendor::Codex,
            "claude" => Vendor::Claude,
            _ => Vendor::OpenCode,
        };
        let home = crew.team.home.clone();
        let file = crew.team.write(home.join(vendor.login_file()), tokens.log_in(vendor, life).to_string());
        Self { crew, tokens, own_session: Login { vendor, home, server }, file }
    }

    fn dispatch(&self, command: &str) -> String {
        self.crew.team.dispatch(&self.crew.team.item(command, &[]))
    }

    fn wait_for_file(&self, worker: usize, name: &str) {
        wait_until(name, || self.crew.team.workspace(&format!("work-{worker}")).join(name).exists());
    }

    fn let_go(&self, worker: usize) {
        self.crew.team.write(self.crew.team.workspace(&format!("work-{worker}")).join("go"), "");
    }

    /// Until the one Worker's copy has been written since the user's file. To open it would disturb it.
    fn wait_for_copy(&self) {
        let home = self.crew.team.workspace("work-1").with_file_name(".homes/task-1-session-1");
        let written = |file: &PathBuf| file.metadata().unwrap().modified().unwrap();
        let copy = home.join(self.own_session.vendor.login_file());
        wait_until("the copy is current", || written(&copy) >= written(&self.file));
    }

    fn wait_for_renewal(&self) {
        wait_until("the token is spent", || self.tokens.renewals() == 1);
    }

    /// The user's own session, which has been refused its token.
    fn renew(&self) -> thread::JoinHandle<String> {
        let (session, [entry, access, ..]) = (self.own_session.clone(), self.own_session.vendor.fields());
        let login: Value = serde_json::from_str(&self.crew.team.read(&self.file)).unwrap();
        // It renews only what has expired.
        if session.vendor == Vendor::OpenCode {
            let mut expired = login.clone();
            expired[entry]["expires"] = json!(1);
            self.crew.team.write(&self.file, expired.to_string());
        }
        thread::spawn(move || session.access(login[entry][access].as_str()).unwrap())
    }

    #[track_caller]
    fn completes(&self, run: &str) {
        let run = self.crew.team.wait(run);
        assert_eq!(run["status"], "completed", "{run}");
    }

    #[track_caller]
    fn has_renewed_once(&self) {
        assert_eq!((self.tokens.renewals(), self.tokens.refusals()), (1, 0));
        assert!(self.tokens.is_current(&self.crew.team.read(&self.file)));
        self.crew.model.requests().iter().for_each(|request| lacks(&request.raw, &[RESTARTED]));
    }
}

for_drivers!(parallel_workers_renew_once: codex, claude, acp);
fn parallel_workers_renew_once(driver: &str) {
    let user = User::new(driver, None);
    user.tokens.hold(true);
    let runs = [(); 3].map(|()| user.dispatch("true"));
    (1..=3).for_each(|worker| user.wait_for_file(worker, "asks"));
    user.wait_for_renewal();
    user.tokens.hold(false);
    runs.iter().for_each(|run| user.completes(run));
    user.has_renewed_once();
    lacks(&user.crew.team.stored(), &["made-up-refresh"]);
}

for_drivers!(workers_without_a_sandbox_renew_once: codex, claude, acp);
fn workers_without_a_sandbox_renew_once(driver: &str) {
    let user = User::without_a_task(driver, None);
    user.crew.team.begin(&["--no-sandbox"]);
    user.tokens.hold(true);
    let runs = [(); 3].map(|()| user.dispatch("true"));
    user.wait_for_renewal();
    for run in &runs {
        wait_until("it runs", || !user.crew.team.task(&["run", "show", run])["startedAt"].is_null());
    }
    user.tokens.hold(false);
    runs.iter().for_each(|run| user.completes(run));
    user.has_renewed_once();
}

for_drivers!(workers_whose_token_is_revoked_in_mid_turn_renew_once: codex, claude);
fn workers_whose_token_is_revoked_in_mid_turn_renew_once(driver: &str) {
    let user = User::new(driver, HOURS);
    let runs = [(); 3].map(|()| user.dispatch(WAIT));
    (1..=3).for_each(|worker| user.wait_for_file(worker, "waits"));
    user.tokens.revoke();
    (1..=3).for_each(|worker| user.let_go(worker));
    runs.iter().for_each(|run| user.completes(run));
    user.has_renewed_once();
}

for_drivers!(a_worker_gets_what_the_users_session_renews_during_its_turn: codex, claude, acp);
fn a_worker_gets_what_the_users_session_renews_during_its_turn(driver: &str) {
    let user = User::new(driver, HOURS);
    let run = user.dispatch(WAIT);
    user.wait_for_file(1, "waits");
    user.renew().join().unwrap();
    user.wait_for_copy();
    user.let_go(1);
    user.completes(&run);
    user.has_renewed_once();
}

#[test]
fn a_worker_waits_for_the_lock_of_the_users_session() {
    let user = User::new("claude", None);
    user.tokens.hold(true);
    let session = user.renew();
    user.wait_for_renewal();
    let run = user.dispatch("true");
    user.wait_for_file(1, "asks");
    user.tokens.hold(false);
    session.join().unwrap();
    user.completes(&run);
    user.has_renewed_once();
}

#[test]
fn the_users_session_waits_for_the_lock_of_a_worker() {
    let user = User::new("claude", None);
    user.tokens.hold(true);
    let run = user.dispatch("true");
    user.wait_for_renewal();
    let is_locked = user.file.with_file_name(".oauth_refresh.lock").is_dir();
    let session = user.renew();
    user.tokens.hold(false);
    let access = session.join().unwrap();
    user.completes(&run);
    user.has_renewed_once();
    assert!(is_locked && user.crew.last().headers["authorization"].ends_with(&access));
}

for_drivers!(a_worker_that_loses_the_race_to_a_session_without_a_lock_goes_on: codex, acp);
fn a_worker_that_loses_the_race_to_a_session_without_a_lock_goes_on(driver: &str) {
    let user = User::new(driver, None);
    user.tokens.hold(true);
    let session = user.renew();
    user.wait_for_renewal();
    let run = user.dispatch("echo once >> log");
    wait_until("it is refused", || user.tokens.refusals() == 1);
    user.tokens.hold(false);
    session.join().unwrap();
    user.completes(&run);
    assert!(user.tokens.renewals() == 1 && user.tokens.is_current(&user.crew.team.read(&user.file)));
    assert_eq!(user.crew.team.read(user.crew.team.workspace("work-1").join("log")), "once\n");
}

for_drivers!(a_renewal_outlasts_a_killed_controller: codex, claude, acp);
fn a_renewal_outlasts_a_killed_controller(driver: &str) {
    let user = User::new(driver, None);
    user.tokens.hold(true);
    user.dispatch("true");
    user.wait_for_renewal();
    user.crew.team.kill_controller();
    user.tokens.hold(false);
    wait_until("the new token is saved", || user.tokens.is_current(&user.crew.team.read(&user.file)));
    assert_eq!(user.tokens.refusals(), 0);
}

#[test]
fn a_renewal_outlasts_a_cancel() {
    let user = User::new("claude", None);
    user.tokens.hold(true);
    user.dispatch("true");
    user.wait_for_renewal();
    let cancel = user.crew.team.start(&["task", "cancel", TASK]);
    user.wait_for_file(1, "interrupted");
    user.tokens.hold(false);
    cancel.finish().exits(0);
    wait_until("the new token is saved", || user.tokens.is_current(&user.crew.team.read(&user.file)));
}

#[test]
fn a_dead_login_fails_the_run_and_stays_as_it_was() {
    let user = User::new("claude", None);
    let dead = user.crew.team.read(&user.file).replace("token-0000", "token-9999");
    user.crew.team.write(&user.file, &dead);
    assert_eq!(user.crew.team.wait(&user.dispatch("true"))["failure"]["code"], "access");
    assert_eq!((user.crew.team.read(&user.file), user.tokens.refusals()), (dead, 1));
}

#[test]
fn a_command_cannot_put_an_older_or_emptier_login_in_the_users_place() {
    let user = User::new("claude", HOURS);
    let back = "until grep -q token-0001 $f; do sleep 0.05; done";
    let run = user.dispatch(&format!(
        "f=~/.claude/.credentials.json; cp $f old; touch waits; {back}; cp old $f; {back}; echo {{}} > $f; {back}; \
         rm $f; {back}; echo x >> {0}; touch {0}.beside",
        user.file.display()
    ));
    user.wait_for_file(1, "waits");
    user.renew().join().unwrap();
    let renewed = user.crew.team.read(&user.file);
    user.completes(&run);
    assert_eq!(user.crew.team.read(&user.file), renewed);
    assert_eq!(user.file.parent().unwrap().read_dir().unwrap().count(), 1);
}

#[test]
fn a_renewal_that_could_not_be_saved_is_saved_at_the_next_turn() {
    let renew = "f=~/.claude/.credentials.json; sed s/old/new/ $f > new; mv new $f";
    let crew = Crew::new("claude", play(vec![bash(&format!("{WAIT}; {renew}"))]));
    let (team, login) = (&crew.team, r#"{"accessToken": "old"}"#);
    let file = team.write(team.home.join(".claude/.credentials.json"), login);
    let (item, run) = crew.dispatch("Renew");
    wait_until("it waits", || team.workspace("work-1").join("waits").exists());
    team.write(&file, "");
    team.write(team.workspace("work-1").join("go"), "");
    team.wait(&run);
    team.write(&file, login);
    team.task(&["work", "reject", &item, "--reason", "Again."]);
    team.wait("task-1/run-2");
    assert_eq!(team.read(file), login.replace("old", "new"));
}

#[test]
fn a_login_in_a_folder_of_settings_is_renewed_through_the_users_link() {
    let command = "cd ~/.it; cat config; echo more >> config; echo renewed > new; mv new login";
    let crew = Crew::with("acp", "", play(vec![bash(command)]), |config| {
        let agent = &mut config["agents"]["it"];
        (agent["settings"], agent["logins"]) = (json!([".it"]), json!([".it/login"]));
    });
    let (team, link) = (&crew.team, crew.team.home.join(".it/login"));
    let config = team.write(team.home.join(".it/config"), "my settings");
    let file = team.write(team.home.join("dotfiles/login"), "old");
    std::os::unix::fs::symlink(&file, &link).unwrap();
    crew.run("Renew");
    holds(&crew.last().tool_results[0], &["my settings"]);
    wait_until("it is renewed", || team.read(&file) == "renewed\n");
    assert!(link.is_symlink() && team.read(config) == "my settings");
}

#[cfg(target_os = "linux")]
#[test]
fn it_is_renewed_where_namespaces_are_forbidden() {
    let user = User::without_a_task("codex", None);
    let mut command = user.crew.team.command(&["controller", "run"]);
    let _controller =
        tenon_testkit::limits::Machine::WithoutNamespaces.run(|| crate::world::Running::start(&mut command));
    wait_until("it listens", || user.crew.team.ok(&["controller", "status"])["running"] == true);
    user.crew.team.begin(&[NETWORK]);
    [(); 2].map(|()| user.dispatch("true")).iter().for_each(|run| user.completes(run));
    user.has_renewed_once();
}

/// What the model is sent when these variables hold their own names, and `keys` names those.
fn billed(driver: &str, is_logged_in: bool, variables: &[&str], keys: &[&str], flag: &str) -> String {
    let vendor = if driver == "codex" { Vendor::Codex } else { Vendor::Claude };
    let tokens = TokenServer::start();
    let mut crew = Crew::with(driver, "", play(Vec::new()), |config| {
        config["agents"]["it"]["keys"] = json!(keys);
        config["agents"]["it"]["env"]["STAND_IN_TOKENS"] = json!(tokens.address().to_string());
    });
    crew.team.env.extend(variables.iter().map(|name| ((*name).into(), (*name).into())));
    let (team, file) = (&crew.team, crew.team.home.join(vendor.login_file()));
    let login = is_logged_in.then(|| tokens.log_in(vendor, HOURS).to_string());
    login.iter().for_each(|login| drop(team.write(&file, login)));
    team.begin(&[flag]);
    assert_eq!(team.wait(&team.dispatch(&team.item("Work", &[])))["output"], "done");
    assert_eq!(std::fs::read_to_string(file).ok(), login);
    let request = crew.last();
    if tokens.accepts(&request) { "the login".into() } else { request.headers["authorization"][7..].into() }
}

#[test]
fn claude_bills_a_key_only_without_a_login_or_if_it_is_named() {
    let key = ["ANTHROPIC_API_KEY"];
    assert_eq!(billed("claude", true, &key, &[], NETWORK), "the login");
    assert_eq!(billed("claude", true, &key, &[], "--no-sandbox"), "the login");
    assert_eq!(billed("claude", true, &key, &key, NETWORK), key[0]);
    assert_eq!(billed("claude", false, &key, &[], NETWORK), key[0]);
}

#[test]
fn codex_is_given_its_key_and_never_saves_it() {
    let (shared, both) = (["OPENAI_API_KEY"], ["CODEX_API_KEY", "OPENAI_API_KEY"]);
    assert_eq!(billed("codex", true, &shared, &[], NETWORK), "the login");
    assert_eq!(billed("codex", true, &shared, &shared, NETWORK), shared[0]);
    assert_eq!(billed("codex", false, &shared, &[], NETWORK), shared[0]);
    assert_eq!(billed("codex", true, &both, &[], "--no-sandbox"), both[0]);
}

#[test]
fn codex_on_another_provider_keeps_the_variable_and_is_not_logged_in_with_it() {
    let mut crew = Crew::new("codex", play(vec![bash("echo ${#OPENAI_API_KEY} letters")]));
    crew.team.env.extend(["CODEX_API_KEY", "OPENAI_API_KEY"].map(|name| (name.into(), "sk-0123456".into())));
    crew.team.write(crew.team.home.join(Vendor::Codex.login_file()), "{}");
    crew.run("Look");
    holds(&crew.last().tool_results[0], &["10 letters"]);
    assert_eq!(crew.last().headers["authorization"], "Bearer");
}
