//! The values in a project's secrets files, and denied files that Git tracks, stay from the model.

use serde_json::json;

use crate::commands::at_each_level;
use crate::world::{ALL, World, bash, call, holds, lacks, read};

const ENV: &str = "PORT=8123\nDB_PASSWORD=Tr0ub4dor&3xy\n";
/// As `rev` prints it, which no mask finds.
const REVERSED: &str = "yx3&rod4bu0rT";

#[test]
fn commands_and_checks_get_the_real_values_only_with_the_grant() {
    at_each_level(|world| {
        world.write("a/b/c/d/e/.envrc", ENV);
        let script = "rev a/b/c/d/e/.envrc; cat a/b/c/d/e/.envrc";
        let ran = world.play(vec![bash(script)], &[ALL, &["--check", "! grep -r Tr0ub a"]].concat()).exits(0);
        holds(&ran.results()[0], &["PORT=8123", "stand-ins", "--allow-secrets"]);
        lacks(&ran.results()[0], &[REVERSED, "Tr0ub", "masked"]);
        let ran = world.play(vec![bash(script)], &[ALL, &["--allow-secrets"]].concat()).exits(0);
        holds(&ran.results()[0], &[REVERSED, "[masked:DB_PASSWORD]"]);
    });
}

#[test]
fn a_refused_change_is_told_with_the_way_to_it() {
    at_each_level(|world| {
        world.write(".env", ENV);
        let ran = world.play(vec![bash("echo PORT=1 > .env"), bash("sed -i s/8123/1/ .env")], ALL).exits(0);
        holds(&ran.results()[0], &["the change to .env was not made", "--allow-secrets"]);
        assert_eq!(world.read(".env"), ENV.replace("8123", "1"));
    });
}

#[test]
fn what_git_and_cp_say_of_a_covered_file_is_explained() {
    at_each_level(|world| {
        world.write("app/.env", ENV);
        let answers = vec![bash("git status --ignored -uall"), bash("cp -r app copy")];
        let ran = world.play(answers, &[ALL, &["--allow-git"]].concat()).exits(0);
        holds(&ran.results()[0], &["only if a .gitignore says so"]);
        assert!(world.project.join("copy/.env").exists() || ran.results()[1].contains("cat FILE > COPY"));
    });
}

#[test]
fn a_failure_on_a_hidden_key_and_a_commit_without_a_covered_file_are_explained() {
    let world = World::new();
    world.write(".env", "PORT=1\n");
    world.git("add .env");
    world.write(".env", ENV);
    world.write("config/master.key", "0f3a9c1be47d0f3a9c1be47d0f3a9c1b");
    let commit = bash("git -c user.name=a -c user.email=a@example.com commit -qam all");
    let answers = vec![bash("echo key must be 16 bytes; false"), commit];
    let ran = world.play(answers, &[ALL, &["--allow-git"]].concat()).exits(0);
    holds(&ran.results()[0], &["config/master.key", "--allow-secrets"]);
    holds(&ran.results()[1], &["secrets in .env,", "out of commits"]);
}

#[test]
fn the_first_secrets_file_of_a_session_is_covered_and_the_models_own_is_not() {
    at_each_level(|world| {
        // Under a name that it gets only once the sandbox runs.
        world.write("later/prod.conf", ENV);
        let own = call("Write", json!({"path": ".env.test", "content": "TOKEN=s0meT3stT0ken\n"}));
        let answers = vec![bash("ln -s later/prod.conf .env"), own, bash("rev .env; cat .env.test")];
        let ran = world.play(answers, ALL).exits(0);
        holds(&ran.results()[2], &["3218=TROP", "TOKEN=s0meT3stT0ken"]);
        lacks(&ran.results()[2], &[REVERSED]);
    });
}

#[test]
fn file_tools_refuse_a_secrets_file_only_if_it_is_untracked_and_holds_a_secret() {
    let world = World::new();
    world.write("locales/auth.json", r#"{"password": "Passw0rd1", "MARK": "tracked"}"#);
    world.git("add -A");
    world.write("a/b/c/d/secrets.yml", "password: hunter\nMARK: secret\n");
    world.write(".npmrc", "MARK=plain\n");
    let answers =
        vec![call("Search", json!({"pattern": "MARK"})), read("a/b/c/d/secrets.yml"), read(".npmrc")];
    let ran = world.play(answers, &[]).exits(0);
    holds(&ran.results()[0], &["tracked", "plain"]);
    holds(&ran.results()[1], &["is a secrets file"]);
    holds(&ran.results()[2], &["MARK=plain"]);
    lacks(&ran.results().concat(), &["hunter", "MARK: secret"]);
}

#[test]
fn the_value_of_a_deep_secrets_file_is_masked_in_other_files() {
    let world = World::new();
    world.write(".deploy/a/b/c/d/.env", ENV);
    world.write("log", "login with Tr0ub4dor&3xy failed\n");
    holds(&world.play(vec![read("log")], &[]).exits(0).results()[0], &["with [masked:DB_PASSWORD] failed"]);
}

#[test]
fn git_is_not_asked_for_a_denied_file_by_name() {
    let mut world = World::new();
    world.write("app/config/prod.yml", "private-text\n");
    world.git("add -A");
    world.git("commit -qm config");
    world.fields = json!({"permissions": {"deny": ["config/prod.yml"]}});
    let scripts =
        ["git show HEAD:app/config/prod.yml", "sh -c 'git cat-file -p :./config/prod.yml'", "git log -p"];
    let root = world.project.join("app");
    let ran =
        world.play(scripts.map(bash).into(), &[ALL, &["--root", root.to_str().unwrap()]].concat()).exits(0);
    ran.results()[..2].iter().for_each(|result| holds(result, &["permissions.deny"]));
    holds(&ran.results()[2], &["+a small project"]);
    lacks(&ran.results().concat(), &["private-text"]);
}
