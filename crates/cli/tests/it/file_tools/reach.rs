use serde_json::json;

use crate::world::{ALL, World, bash, call, holds, lacks, read};

#[test]
fn file_tools_read_what_commands_can_and_no_more() {
    let world = World::new();
    let source = world.write(world.home.join(".cargo/registry/src/dep/lib.rs"), "fn dependency() {}\n");
    let source = source.to_str().unwrap();
    let hidden = [".cargo/credentials.toml", ".ssh/config", ".npmrc"]
        .map(|name| world.write(world.home.join(name), "_authToken=hidden-mark\n"));
    let state = world.write(world.state.join("note"), "hidden-mark");
    let other = world.write(world.home.join("notes"), "other-mark");
    std::os::unix::fs::symlink(&hidden[1], world.home.join(".cargo/registry/src/dep/link")).unwrap();
    for flags in [ALL, &[ALL, &["--no-sandbox"]].concat()] {
        let mut calls = vec![
            read(source),
            call("Search", json!({"pattern": "dependency", "path": "~/.cargo/registry"})),
            call("Edit", json!({"path": source, "find": "fn", "replace": "pub fn"})),
            read("/proc/self/environ"),
            read(other.to_str().unwrap()),
            read("~/.cargo/registry/src/dep/link"),
            call("Search", json!({"pattern": "_authToken", "path": "~"})),
        ];
        calls.extend(hidden.iter().chain([&state]).map(|path| read(path.to_str().unwrap())));
        let ran = world.play(calls, flags).exits(0);
        let results = ran.results();
        holds(&results[0], &["1|fn dependency"]);
        holds(&results[1], &[source, "1|fn dependency"]);
        results[2..4].iter().for_each(|result| holds(result, &["outside the project"]));
        assert_eq!(results[4].contains("other-mark"), flags.contains(&"--no-sandbox"));
        lacks(&results.join("\n"), &["hidden-mark", "_authToken"]);
    }
    holds(
        &world.play(vec![read(source)], &["--allow-write"]).exits(0).results()[0],
        &["outside the project"],
    );
}

#[test]
fn the_temporary_folder_is_shared_with_commands() {
    let world = World::new();
    let write = || call("Write", json!({"path": "$TMPDIR/a/x", "content": "from-tool"}));
    let calls = || {
        vec![
            write(),
            bash("cat $TMPDIR/a/x; echo from-command > $TMPDIR/y; ln -s ~/notes $TMPDIR/link"),
            call("Edit", json!({"path": "${TMPDIR}/y", "find": "command", "replace": "both"})),
            call("Search", json!({"pattern": "from-", "path": "$TMPDIR"})),
            call("Write", json!({"path": "$TMPDIR/link", "content": "out"})),
        ]
    };
    for flags in [ALL, &[ALL, &["--no-sandbox"]].concat()] {
        let ran = world.play(calls(), flags).exits(0);
        holds(&ran.results()[1], &["from-tool"]);
        holds(&ran.results()[3], &["1|from-tool", "1|from-both"]);
        holds(&ran.results()[4], &["outside the project"]);
        assert!(ran.json()["result"]["changedFiles"].as_array().is_none_or(Vec::is_empty));
    }
    holds(&world.play(vec![write()], &["--allow-write"]).exits(0).results()[0], &["no $TMPDIR"]);
    assert!(!world.has("$TMPDIR") && !world.has(world.home.join("notes")));
}
