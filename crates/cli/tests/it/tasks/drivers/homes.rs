//! An outside agent has the user's login and settings, and can change nothing that the user later runs.

use serde_json::json;
use tenon_testkit::Answer;

use super::{Crew, NETWORK, TASK, play};
use crate::world::{bash, call, holds, lacks, wait_until};

const TOKEN: &str = "oat-0123456789abcdefghijklmn";

#[test]
fn settings_are_read_only_and_other_projects_stay_hidden() {
    let command = "cat ~/.claude/settings.json ~/.claude.json ~/.claude/.credentials.json ~/.claude/projects/other; \
        git config user.name; echo hook >> ~/.claude/settings.json; mkdir ~/.claude/hooks; echo hook > ~/.claude/hooks/x; env";
    let mut crew = Crew::new("claude", play(vec![bash(command)]));
    crew.team.env.extend(
        [("ANTHROPIC_API_KEY", "sk-ant-0123456789abcdef"), ("OPENAI_API_KEY", "sk-other-0123456789abc")]
            .map(|(a, b)| (a.into(), b.into())),
    );
    let (team, own) = (&crew.team, crew.team.home.join(".claude"));
    team.write(own.join("settings.json"), "my settings\n");
    team.write(own.join("projects/other"), "another project's transcript");
    team.write(own.join(".credentials.json"), json!({"claudeAiOauth": {"accessToken": TOKEN}}).to_string());
    team.write(
        team.home.join(".claude.json"),
        json!({"userID": "my-id", "projects": {"/another/path": {}}}).to_string(),
    );
    assert_eq!(crew.run("Look")["output"], "done");
    holds(&crew.last().tool_results[0], &["my settings", "my-id", TOKEN, "Test\n"]);
    lacks(&crew.last().raw, &["another project", "/another/path", "sk-other", "sk-ant-"]);
    assert!(team.read(own.join("settings.json")) == "my settings\n" && !own.join("hooks").exists());
    lacks(&team.stored(), &[TOKEN, "sk-ant-0123456789abcdef"]);
}

#[test]
fn a_renewed_login_reaches_the_user_at_once_however_it_is_written() {
    let command =
        "echo direct > ~/.codex/auth.json; echo renamed > ~/new; mv ~/new ~/.local/share/it/login; sleep 600";
    let mut crew = Crew::with("codex", "", play(vec![bash(command)]), |config| {
        config["agents"]["it"]["logins"] = json!(["~/.local/share/it/login"])
    });
    let (moved, data) = (crew.team.home.join("moved"), crew.team.home.join("data"));
    crew.team.env.extend(
        [("CODEX_HOME", &moved), ("XDG_DATA_HOME", &data)]
            .map(|(name, path)| (name.into(), path.display().to_string())),
    );
    let logins = [moved.join("auth.json"), data.join("it/login")]
        .map(|path| crew.team.write(path, "the old, longer login"));
    crew.dispatch("Renew");
    wait_until("both are renewed", || {
        logins.each_ref().map(|path| crew.team.read(path)) == ["direct\n", "renamed\n"]
    });
}

#[test]
fn no_login_is_stored_even_if_it_is_renewed_or_passed_to_a_tool() {
    let renewed = TOKEN.replace("oat", "new");
    let renew =
        "cd ~/.claude; sed s/oat/new/ .credentials.json > n; mv n .credentials.json; cat .credentials.json";
    let send = call("message_send", json!({"text": format!("{TOKEN} {renewed}")}));
    let crew = Crew::new("claude", play(vec![bash(renew), send, Answer::text(&renewed)]));
    let team = &crew.team;
    let login =
        team.write(team.home.join(".claude/.credentials.json"), json!({"accessToken": TOKEN}).to_string());
    assert_eq!(crew.run("Renew")["output"], "[masked:accessToken]");
    holds(&team.read(login), &[&renewed]);
    holds(&team.task(&["message", "list", TASK]), &["[masked:accessToken] [masked:accessToken]"]);
    lacks(&team.stored(), &[TOKEN, &renewed]);
}

#[test]
fn what_is_no_login_is_not_copied_back_and_nothing_outlasts_a_logout() {
    let spoil = bash("cd ~/.claude; echo oops > n; mv n .credentials.json");
    let crew = Crew::new("claude", play(vec![spoil, Answer::text("done"), bash("ls -A ~/.claude")]));
    let team = &crew.team;
    let login = team.write(team.home.join(".claude/.credentials.json"), "{}");
    crew.run("Spoil");
    assert_eq!(team.read(&login), "{}");
    std::fs::remove_file(login).unwrap();
    team.task(&["work", "reject", "task-1/work-1", "--reason", "Again."]);
    team.wait("task-1/run-2");
    lacks(&crew.last().tool_results[1], &["credentials"]);
}

#[test]
fn a_command_from_a_terminal_without_its_key_does_not_take_that_away() {
    let mut crew =
        Crew::new("claude", play(vec![Answer::silence(), bash("echo ${#CLAUDE_CODE_OAUTH_TOKEN} letters")]));
    crew.team.env.insert("CLAUDE_CODE_OAUTH_TOKEN".into(), TOKEN.into());
    let (item, run) = crew.dispatch("Wait");
    crew.model.wait_for(1);
    crew.team.env.remove("CLAUDE_CODE_OAUTH_TOKEN");
    crew.send(&item, "More.", &["--interrupt"]);
    crew.team.wait(&run);
    holds(&crew.last().tool_results[0], &[&format!("{} letters", TOKEN.len())]);
}

#[test]
fn links_that_it_leaves_in_its_home_lead_tenon_nowhere() {
    let crew = Crew::new("claude", |request| match (request.tool_results.len(), request.user_texts.len()) {
        (0, _) => {
            let home = request.user_texts[0].split(['«', '»']).nth(1).unwrap();
            bash(&format!(
                "rm -r ~/.claude ~/.claude.json; ln -s {home}/private ~/.claude; ln -s {home}/private/state ~/.claude.json"
            ))
        }
        (1, 2) => bash("cat ~/.claude.json"),
        _ => Answer::text("done"),
    });
    let (team, private) = (&crew.team, crew.team.home.join("private"));
    let login = team.write(team.home.join(".claude/.credentials.json"), "{}");
    team.write(team.home.join(".claude/settings.json"), "{}");
    let kept = [".credentials.json", "settings.json", "state"]
        .map(|name| team.write(private.join(name), r#"{"kept": "a private value"}"#));
    crew.run(team.home.to_str().unwrap());
    team.task(&["work", "reject", "task-1/work-1", "--reason", "Again."]);
    assert_eq!(team.wait("task-1/run-2")["output"], "done");
    assert!(
        team.read(login) == "{}"
            && kept.iter().all(|path| !path.is_symlink() && team.read(path).contains("kept"))
    );
    lacks(&crew.last().raw, &["a private value"]);
}

#[cfg(target_os = "linux")]
#[test]
fn it_works_where_namespaces_are_forbidden() {
    let crew = Crew::new(
        "codex",
        play(vec![bash("cat ~/.codex/config.toml; echo more >> ~/.codex/config.toml; touch ~/own made")]),
    );
    let settings = crew.team.write(crew.team.home.join(".codex/config.toml"), "my settings");
    let mut command = crew.team.command(&["controller", "run"]);
    let _controller =
        tenon_testkit::limits::Machine::WithoutNamespaces.run(|| crate::world::Running::start(&mut command));
    wait_until("it listens", || crew.team.ok(&["controller", "status"])["running"] == true);
    crew.team.begin(&[NETWORK]);
    assert_eq!(crew.team.wait(&crew.team.dispatch(&crew.team.item("Look", &[])))["output"], "done");
    holds(&crew.last().tool_results[0], &["my settings", "Permission denied"]);
    assert!(crew.team.read(settings) == "my settings" && !crew.team.home.join("own").exists());
    assert!(crew.team.workspace("work-1").join("made").exists());
}
