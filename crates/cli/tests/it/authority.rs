//! Grants and secrets: what a model can reach, and what it can never see.

use std::os::unix::fs::symlink;

use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel};

use crate::world::{ALL, KEY, World, bash, call, holds, lacks, read};

fn write(path: &str, content: &str) -> Answer {
    call("Write", json!({"path": path, "content": content}))
}

#[test]
fn without_a_grant_nothing_changes_and_the_user_learns_the_flag() {
    let world = World::new();
    let ran = world.play(vec![write("a", "x"), bash("touch b")], &[]).exits(0);
    let mut tools = ran.requests[0].tool_names.clone();
    tools.sort();
    assert_eq!(tools, ["Agent", "Find", "ListFiles", "Read", "Search", "Todo"]);
    holds(&ran.results()[0], &["--allow-write"]);
    holds(&ran.err, &["--allow-write --allow-command"]);
    assert_eq!(ran.json()["observations"]["missingGrants"], json!(["write", "command"]));
    assert_eq!(world.git("status --porcelain"), "");
}

#[test]
fn the_configuration_can_only_narrow_the_tools() {
    let ran =
        World::new().play(vec![call("Search", json!({"pattern": "a"}))], &["--tools", "read,write"]).exits(0);
    assert_eq!(ran.requests[0].tool_names, ["Read"]);
    holds(&ran.results()[0], &["no tool \"Search\""]);
}

#[test]
fn file_tools_stay_in_the_root_and_the_added_folders() {
    let world = World::new();
    let outside = world.write(world.home.join("other/file"), "private-text\n");
    symlink(&world.home, world.project.join("link")).unwrap();
    world.write(".env", "NOTE=private-text\n");
    let reads = [outside.to_str().unwrap(), "../home/other/file", "link/other/file", ".env"].map(read);
    let writes = ["link/other/new", "../home/new", ".git/hooks/new"].map(|path| write(path, "x"));
    let answers: Vec<_> = reads.into_iter().chain(writes).collect();
    let ran = world.play(answers.clone(), ALL).exits(0);
    assert!(ran.results().len() == 7 && ran.results().iter().all(|result| result.starts_with("Error")));
    lacks(&ran.results().concat(), &["private-text"]);
    assert!(!world.has("link/other/new"));

    let ran = world.play(answers, &[ALL, &["--add-dir", "../home/other"]].concat()).exits(0);
    holds(&ran.results()[0], &["private-text"]);
    assert!(world.has("link/other/new") && !world.has("link/new") && !world.has(".git/hooks/new"));
}

#[test]
fn tenons_own_files_are_out_of_reach_even_inside_the_root() {
    let mut world = World::new();
    world.write(world.home.join("api-credential"), "sk-from-a-file-0123456789");
    world.fields = json!({"credentialRef": "file:../api-credential"});
    let answers = vec![
        read(".tenon/config.json"),
        read("api-credential"),
        write(".tenon/AGENTS.md", "x"),
        bash("cat .tenon/config.json; rev api-credential; echo x > .tenon/AGENTS.md; touch made"),
    ];
    let ran = world.play(answers, &[ALL, &["--root", world.home.to_str().unwrap()]].concat()).exits(0);
    lacks(&ran.results().concat(), &["credentialRef", "masked", "9876543210"]);
    assert!(!world.state.join("AGENTS.md").exists() && world.home.join("made").exists());
}

#[test]
fn a_denied_path_is_hidden_from_commands_however_it_is_written() {
    for glob in ["./vault", "/vault", "vault/", "./vault/*"] {
        let mut world = World::new();
        world.write("vault/file", "private-text");
        world.fields = json!({"permissions": {"deny": [glob]}});
        let ran = world
            .play(vec![read("vault/file"), bash("cat vault/file; echo ran")], &["--allow-command"])
            .exits(0);
        lacks(&ran.results().concat(), &["private-text"]);
        holds(&ran.results()[1], &["ran"]);
    }
}

#[test]
fn a_pipe_in_place_of_gits_settings_holds_up_no_tool() {
    let world = World::new();
    std::fs::remove_file(world.home.join(".gitconfig")).unwrap();
    assert!(world.program("mkfifo").arg(world.home.join(".gitconfig")).status().unwrap().success());
    let search = crate::world::call("Search", json!({"pattern": "needle"}));
    let ran = world.play(vec![write("new", "needle"), search, bash("cat new")], ALL).exits(0);
    ran.results()[1..].iter().for_each(|result| holds(result, &["needle"]));
}

#[test]
fn denied_paths_and_commands_are_refused_whatever_the_grants() {
    let mut world = World::new();
    world.write("vault/file", "private-text");
    world.fields = json!({"permissions": {"deny": ["vault/**", "touch"]}});
    let answers = vec![
        read("vault/file"),
        write("vault/new", "x"),
        bash("true && touch made"),
        bash("cat vault/file; echo ran"),
    ];
    let ran = world.play(answers, ALL).exits(0);
    ran.results()[..3].iter().for_each(|result| holds(result, &["permissions.deny"]));
    lacks(&ran.results().concat(), &["private-text"]);
    assert!(!world.has("made") && !world.has("vault/new"));
}

#[test]
fn reviewed_commands_replace_the_shell_and_match_exactly() {
    let mut world = World::new();
    let specs = json!([
        {"executable": "/usr/bin/touch", "argv": ["reviewed"], "effect": "write"},
        {"executable": "/usr/bin/touch", "argv": ["unreviewed"], "effect": "read"},
        {"executable": "/usr/bin/env", "argv": [], "effect": "read"},
    ]);
    world.fields = json!({"command": {"specs": specs, "env": {"TZ": "UTC"}}});
    let command =
        |executable: &str, argv: &[&str]| call("Command", json!({"executable": executable, "argv": argv}));
    let touch = |argv| command("/usr/bin/touch", argv);
    let answers = vec![
        touch(&["reviewed"]),
        touch(&["reviewed", "more"]),
        bash("touch shell"),
        command("/usr/bin/env", &[]),
        touch(&["unreviewed"]),
    ];

    let ran = world.play(answers.clone(), &["--allow-command"]).exits(0);
    holds(&ran.results()[0], &["--allow-write"]);
    assert_eq!((world.git("status --porcelain").as_str(), ran.results()[3].trim()), ("", "TZ=UTC"));
    world.play(answers[..3].to_vec(), ALL).exits(0);
    assert_eq!(world.git("status --porcelain"), "?? reviewed\n");
}

#[test]
fn secrets_reach_neither_the_model_nor_the_output_nor_the_store() {
    let secrets = [
        KEY,
        "sk-ant-unused-0123456789",
        "service-token-0123456789",
        "pa55-in-a-url",
        "deep-secret-0123456789",
    ];
    let mut world = World::new();
    world.env.extend(
        [("ANTHROPIC_API_KEY", secrets[1]), ("SERVICE_TOKEN", secrets[2])]
            .map(|(name, value)| (name.into(), value.into())),
    );
    world.write(".env", format!("\u{feff}DB=postgres://app:{}@db/app\r\nPORT=8080\r\n", secrets[3]));
    world.write("apps/web/.env.local", format!("export WEB_SECRET=\"{}\"\n", secrets[4]));
    world.write("notes", secrets.join(" and "));
    let answers = || {
        vec![
            bash("env | rev"),
            bash("cat .env apps/web/.env.local"),
            read("notes"),
            call("Search", json!({"pattern": " and "})),
            Answer::text(format!("It is {KEY}, I think.")),
        ]
    };
    for view in [&["--json"][..], &["--events"], &[]] {
        let model = world.serve(ScriptedModel::play(answers()));
        let ran =
            world.text(&[&["run", &format!("Use {KEY}."), "--allow-secrets"], ALL, view].concat()).exits(0);
        let last = model.requests().pop().unwrap();
        holds(&last.tool_results[1], &["postgres://app:[masked:DB]@db/app", "PORT=8080"]);
        holds(&last.tool_results[0], &["HTAP"]);
        lacks(&last.tool_results[0], &["9876543210"]);
        holds(&ran.out, &["[masked:TEST_API_KEY]"]);
        lacks(&[last.raw, ran.out, ran.err, world.stored()].concat(), &secrets);
    }
}

#[test]
fn a_call_that_holds_the_key_or_would_replace_a_secret_is_refused() {
    let world = World::new();
    let content = format!("key = {KEY}\n");
    world.write("settings", &content);
    let overwrite =
        json!({"path": "settings", "content": "key = [masked:TEST_API_KEY]\nmore\n", "overwrite": true});
    let answers = vec![
        bash(&format!("echo {KEY} > leak")),
        write("leak", KEY),
        read("settings"),
        call("Write", overwrite),
        bash("echo 'key = [masked:TEST_API_KEY]' > settings"),
    ];
    let ran = world.play(answers, ALL).exits(0);
    assert_eq!(ran.results().iter().filter(|result| result.starts_with("Error")).count(), 4);
    assert!(!world.has("leak") && world.read("settings") == content);
    lacks(&(world.stored() + &ran.requests.last().unwrap().raw), &[KEY]);
}

#[test]
fn the_key_is_refused_as_the_name_of_a_field_at_any_depth() {
    let inputs = [json!({KEY: 1}), json!({"path": "README.md", "more": [{KEY: 1}]})];
    let ran = World::new().play(inputs.map(|input| call("Read", input)).into(), &[]).exits(0);
    assert_eq!(ran.results().iter().filter(|result| result.contains("hold a provider's key")).count(), 2);
}

#[test]
fn a_provider_that_repeats_the_key_is_masked() {
    let world = World::new();
    let ran = world.play(vec![Answer::error(401, &format!("Wrong key {KEY}"))], &[]).exits(1);
    holds(&ran.error(), &["access", "Wrong key"]);
    lacks(&(ran.out + &world.stored()), &[KEY]);
}

#[test]
fn a_large_env_file_is_masked_to_its_end() {
    let world = World::new();
    world.write(".env", "# padding\n".repeat(110_000) + "A_KEY=abcdef0123456789abcdef99\n");
    world.write("notes", "abcdef0123456789abcdef99");
    holds(&world.play(vec![read("notes")], &[]).exits(0).results()[0], &["[masked:A_KEY]"]);
}
