//! A task commits no secret, and gets only those that the user passes. Every secret here is made up.

use serde_json::{Value, json};
use tenon_testkit::{Answer, Role, ScriptedModel};

use super::{TASK, Team, input, led_by, requests_of, text, worker};
use crate::world::{bash, holds, lacks};

const SECRET: &str = "q7Zr0dummy0Zx81Qp7Lm9xT2";
const OWN: &str = "b4Xw9dummy5Kc27Hn6Vt3yR8";

/// The repository has an example with a key of its own, which the user's `.env` repeats.
fn team() -> Team {
    let team = Team::new();
    team.commit(&[(".env.example", &format!("DEMO_KEY={OWN}\n")), ("config.py", "key = None\n")]);
    team.write(".env", format!("API_TOKEN={SECRET}\nDEMO_KEY={OWN}\nDB_PASSWORD=my_shop_app\n"));
    team
}

fn left_out(task: &Value) -> Vec<String> {
    let files = task["projects"][0]["leftOut"].as_array().unwrap().iter();
    files.map(|file| format!("{}: {}", text(&file["path"]), text(&file["reason"]))).collect()
}

#[test]
fn uncommitted_changes_are_taken_without_secrets() {
    let team = team();
    let _model = team.serve(ScriptedModel::start(worker));
    team.write("config.py", format!("key = '{SECRET}'\n"));
    team.write("deep/[a] *.env", "A=1\n");
    team.write("id_rsa", "a key");
    team.write("a/b/c/d/.gitignore", ".env\n");
    team.write("a/b/c/d/.env", "SMTP_PASS=Tr0ub4dor&3xy");
    team.write("mail.py", "Tr0ub4dor&3xy");
    team.write(".npmrc", "save-exact=true\n");
    team.write("app.py", format!("import my_shop_app # {OWN}\n"));
    team.git("add id_rsa");
    let status = team.git("status --porcelain");
    assert_eq!(
        left_out(&team.begin(&["--include-dirty"])),
        [
            ".env: a secrets file",
            "config.py: holds the secret API_TOKEN",
            "deep/[a] *.env: a secrets file",
            "id_rsa: a secrets file",
            "mail.py: holds the secret SMTP_PASS"
        ]
    );
    holds(&team.text(&["task", "show", TASK]).out, &["Left out", ".env: a secrets file"]);
    assert_eq!(
        team.delivered(),
        [".env.example", ".npmrc", "README.md", "a/b/c/d/.gitignore", "app.py", "config.py"]
    );
    assert_eq!(team.git("status --porcelain"), status);
    let objects = team.program("git").args(["cat-file", "--batch-all-objects", "--batch"]).output().unwrap();
    let objects = String::from_utf8_lossy(&objects.stdout);
    assert!(objects.contains("import my_shop_app") && !objects.contains(SECRET));
}

#[test]
fn copies_that_a_worker_makes_are_in_no_commit() {
    let team = team();
    let model = team.serve(ScriptedModel::start(worker));
    team.begin(&["--copy", ".env"]);
    let item = team.worked(
        "cp .env .env.production; (echo my work; head -1 .env) >> config.py; cp .env.example demo; rm .env",
    );
    let wanted = [".env.production: a secrets file", "config.py: holds the secret API_TOKEN"];
    assert_eq!(left_out(&team.show()), wanted);
    holds(&team.log(), &wanted);
    team.wait(&team.dispatch(&item));
    holds(input(&requests_of(&model, Role::Worker).pop().unwrap()), &wanted);
    team.task(&["work", "accept", &item]);
    assert_eq!(team.delivered(), [".env.example", "README.md", "config.py", "demo"]);
    assert_eq!(left_out(&team.show()), wanted);
    team.task(&["archive", TASK]);
    let history = team.own_git(&["log", "--all", "-p"]);
    holds(&history, &["+my work\n+API_TOKEN=[masked:API_TOKEN]"]);
    lacks(&history, &[SECRET]);
}

#[test]
fn the_leader_is_told_and_can_mend_it() {
    let team = team();
    let model = team.serve(led_by(vec![
        bash("head -1 .env > config.py; cp .env .env.production"),
        Answer::text("Done, I think."),
        bash("echo 'key = environ' > config.py"),
        Answer::call("task_complete", json!({})),
    ]));
    let ran = team.text(&["task", "start", "The goal.", "--copy", ".env", "--review", "leader"]).exits(0);
    holds(&(ran.out + &ran.err), &["Left out", ".env.production: a secrets file"]);
    holds(input(&requests_of(&model, Role::Leader)[2]), &["config.py: holds the secret API_TOKEN"]);
    assert_eq!(left_out(&team.show()), [".env.production: a secrets file"]);
    assert_eq!(team.git("show tenon/task-1:config.py"), "key = environ\n");
}

#[test]
fn a_variable_is_passed_to_a_tasks_commands_and_checks_on_request() {
    let mut team = Team::new();
    team.env.insert("SECRET_KEY".into(), SECRET.into());
    let model = team.serve(ScriptedModel::start(worker));
    team.begin(&["--check", "test -n \"${SECRET_KEY:?}\""]);
    holds(&team.refused(&["complete", TASK], "check_failed"), &["task update TASK --pass-env SECRET_KEY"]);
    team.task(&["update", TASK, "--pass-env", "SECRET_KEY"]);
    let item = team.worked("echo $SECRET_KEY | tee leak; echo ${#SECRET_KEY} > length");
    holds(&requests_of(&model, Role::Worker).pop().unwrap().tool_results[0], &["[masked:SECRET_KEY]"]);
    team.task(&["work", "accept", &item]);
    assert_eq!(team.delivered(), ["README.md", "length"]);
    assert_eq!(team.git("show tenon/task-1:length"), "24\n");
}

#[test]
fn conflicts_and_diffs_show_an_agent_no_token_and_no_denied_file() {
    let token = "ghp_Hx7pQ2mZk9LwHx7pQ2mZk9La0dummy0Zx81Q";
    let mut team = Team::new();
    let source = |value: &str| format!("token = '{token}'\nvalue = {value}\n");
    team.commit(&[("app.py", &source("0")), ("private.txt", "PRIVATE 0\n")]);
    team.write("app.py", source("1"));
    team.write("private.txt", "PRIVATE 1\n");
    team.fields = json!({"permissions": {"deny": ["private.txt"]}});
    let mut users = team.program("sh");
    users.args(["-ec", "sed -i 's/1$/2/' app.py private.txt; git commit -qam Theirs"]);
    let calls = [("task_diff", json!({})), ("task_sync", json!({})), ("review_request", json!({}))];
    let mut calls = [("Bash", json!({"command": "echo more >> app.py"}))].into_iter().chain(calls);
    let model = team.serve(ScriptedModel::start(move |request| {
        if super::role(request) != Role::Leader {
            return worker(request);
        }
        let Some((name, arguments)) = calls.next() else { return Answer::text("Waiting.") };
        assert!(name != "task_sync" || users.status().unwrap().success());
        Answer::call(name, arguments)
    }));
    team.tenon(&["task", "start", "The goal.", "--include-dirty"]).exits(1);
    let seen =
        |request: &tenon_testkit::Request| request.user_texts.concat() + &request.tool_results.concat();
    let leaders = seen(&model.requests()[3]);
    holds(&leaders, &["some of the files:\n\"app.py\"\n1|token = '[masked:TOKEN]'", "is left out"]);
    let reviewers = seen(&requests_of(&model, Role::Reviewer)[0]);
    holds(&reviewers, &["+more", "[masked:TOKEN]"]);
    lacks(&(leaders + &reviewers), &[token, "PRIVATE"]);
}

#[test]
fn a_reviewer_gets_no_key_whose_start_is_outside_the_hunk() {
    let end = "C4CAQAwBQYDK2VwBCIEIJ0dummy0Zx81Qp7Lm9xT2a7Zr0dummy0Zx81Qp7Lm9x";
    let body: String = ('A'..='L').map(|first| format!("{first}{end}\n")).collect();
    let body = body + &end[..40] + "\n";
    for edit in ["echo more >> app.py", "sed -i '7s/^/  /' app.py", "sed -i '7,8d' app.py"] {
        let team = Team::new();
        team.commit(&[(
            "app.py",
            &format!("-----BEGIN PRIVATE KEY-----\n{body}-----END PRIVATE KEY-----\n\n\n\n\n"),
        )]);
        let model = team.serve(led_by(vec![bash(edit), Answer::call("task_complete", json!({}))]));
        team.task(&["start", "The goal."]);
        let brief = requests_of(&model, Role::Reviewer)[0].user_texts.concat();
        holds(&brief, &["@@", "[masked:"]);
        lacks(&brief, &[&end[..40]]);
    }
}
