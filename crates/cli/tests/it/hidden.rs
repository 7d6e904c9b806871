//! What file tools, commands and checkpoints all leave alone, although it lies in the project.

use serde_json::json;

use crate::commands::at_each_level;
use crate::world::{ALL, World, bash, call, holds, lacks, read};

#[test]
fn in_the_home_folder_no_credential_reaches_the_model_or_the_checkpoints() {
    at_each_level(|world| {
        let names = [".aws/credentials", ".netrc", ".kube/config", ".ssh/work", "dotfiles/gh/hosts.yml"];
        for name in names {
            world.write(world.home.join(name), "MARK private-text\n");
        }
        world.write(world.home.join(".npmrc"), "//MARK/:_authToken=private-text\n");
        world.write(world.home.join(".config/notes"), "MARK open-text\n");
        std::os::unix::fs::symlink("../dotfiles/gh", world.home.join(".config/gh")).unwrap();
        let answers = vec![
            call("Search", json!({"pattern": "MARK"})),
            bash("grep -r MARK . --exclude-dir=.tenon"),
            read(".config/gh/hosts.yml"),
            call("Write", json!({"path": ".gnupg/gpg.conf", "content": "x"})),
            call("Write", json!({"path": "work/new", "content": "x"})),
        ];
        let ran = world.play(answers, &[ALL, &["--root", world.home.to_str().unwrap()]].concat()).exits(0);
        ran.results()[..2].iter().for_each(|result| holds(result, &["open-text"]));
        ran.results()[2..4].iter().for_each(|result| holds(result, &["holds credentials"]));
        lacks(&ran.results().concat(), &["private-text"]);
        assert!(world.home.join("work/new").exists() && !world.home.join(".gnupg").exists());
        let stored = world.program("grep").args(["-rl", "private-text"]).arg(&world.state).output().unwrap();
        assert_eq!(stored.status.code(), Some(1), "{stored:?}");
    });
}

#[test]
fn a_tools_own_folder_can_be_the_project_but_for_its_login() {
    at_each_level(|world| {
        let root = world.home.join(".aws");
        world.write(root.join("config"), "MARK open-text\n");
        world.write(root.join("credentials"), "MARK private-text\n");
        let answers = vec![call("Search", json!({"pattern": "MARK"})), bash("cat *")];
        let ran = world.play(answers, &["--allow-command", "--root", root.to_str().unwrap()]).exits(0);
        ran.results().iter().for_each(|result| holds(result, &["open-text"]));
        lacks(&ran.results().concat(), &["private-text"]);
    });
}

#[test]
fn file_tools_change_no_hook_that_a_diff_would_not_show() {
    let world = World::new();
    world.write(".husky/pre-commit", "npm test\n");
    world.write(".husky/_/.gitignore", "*");
    world.git("add -A");
    world.git("config core.hooksPath .husky/_");
    world.git("config include.path ../shared.gitconfig");
    let write = |path| call("Write", json!({"path": path, "content": "x"}));
    let edit = call("Edit", json!({"path": ".husky/pre-commit", "find": "test", "replace": "run lint"}));
    let ran = world.play(vec![write(".husky/_/pre-push"), write("shared.gitconfig"), edit], ALL).exits(0);
    ran.results()[..2].iter().for_each(|result| holds(result, &["outside the sandbox"]));
    assert!(!world.has(".husky/_/pre-push") && !world.has("shared.gitconfig"));
    assert_eq!(world.read(".husky/pre-commit"), "npm run lint\n");
}

#[test]
fn a_nested_repository_is_guarded_however_much_lies_nearer_the_top() {
    let world = World::new();
    let first = world.write("many/0", "");
    (1..10_100)
        .for_each(|number| std::fs::hard_link(&first, first.with_file_name(number.to_string())).unwrap());
    world.git("init -q a/b/clone");
    world.play(vec![bash("touch a/CACHEDIR.TAG; rm -rf a")], ALL).exits(0);
    assert_eq!([world.has("a/b/clone/.git/HEAD"), world.has("a/CACHEDIR.TAG")], [true, false]);
}

#[test]
fn no_command_puts_a_secrets_file_where_the_next_session_would_not_look() {
    at_each_level(|world| {
        world.write("app/config/.env", "DB_PASSWORD=q8Zr2LmX0vTn4KpW\n");
        let hide = "touch app/pyvenv.cfg x; mv x app/CACHEDIR.TAG; mkdir node_modules; mv app node_modules/";
        world.play(vec![bash(hide)], ALL).exits(0);
        let ran = world.play(vec![bash("find . -name .env | xargs cut -c14-")], ALL).exits(0);
        assert_eq!(ran.requests[1].tool_results[0].lines().next().unwrap().len(), 15);
        lacks(&ran.requests[1].tool_results[0], &["8Zr2LmX0vTn4KpW"]);
    });
}

#[test]
fn a_project_that_is_the_state_folder_hides_the_backups_and_the_log() {
    let world = World::new();
    let names = ["tenon.db.v1.backup", "logs/tenon.log"];
    names.iter().for_each(|name| drop(world.write(world.state.join(name), "an earlier conversation")));
    let root = world.state.to_str().unwrap();
    let ran = world.play(names.map(crate::world::read).into(), &["--root", root, "--cwd", root]).exits(0);
    ran.results().iter().for_each(|result| holds(result, &["private to Tenon"]));
}
