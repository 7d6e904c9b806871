//! Adding, listing, removing and trusting servers.

use serde_json::{Value, json};

use super::stand_in::{StandIn, reader, with};
use super::{having, use_of};
use crate::world::{World, holds, lacks};

fn statuses(world: &World) -> Vec<String> {
    let line = |it: &Value| ["name", "origin", "status"].map(|field| it[field].as_str().unwrap()).join(" ");
    world.ok(&["mcp", "list"])["items"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn servers_are_added_and_removed_and_comments_stay() {
    let world = World::new();
    let (file, script) =
        (world.write(world.state.join("config.json"), "{\n  // mine\n}\n"), world.write("server.py", ""));
    world.ok(&["mcp", "add", "local", "-e", "A=b=c", "--required", "--", "python3", "-u", "server.py"]);
    world.ok(&[
        "mcp",
        "add",
        "web",
        "https://me:pw@mcp.example/x?key=hush",
        "-H",
        "Authorization: Bearer ${T}",
    ]);
    world.ok(&["mcp", "add", "pasted", "--entry", r#"{"type": "STDIO", "command": "x", "disabled": true}"#]);
    holds(&world.read(&file), &["// mine", "b=c", script.to_str().unwrap(), "Bearer ${T}"]);
    assert_eq!(statuses(&world), ["local user enabled", "pasted user disabled", "web user invalid"]);
    let listed = world.text(&["mcp", "list"]).exits(0).out;
    holds(&listed, &["https://mcp.example/x?[hidden]", "the variable T is not set"]);
    lacks(&listed, &["b=c", "hush", "pw"]);

    let before = world.read(&file);
    for (arguments, words) in [
        (&["add", "web", "x"][..], "--replace"),
        (&["add", "a.b", "x"], "letters"),
        (&["add", "n", "--transport", "sse", "x"], "`mcpServers.n.type`"),
        (&["add", "n", "x", "--env", "hush"], "NAME=VALUE"),
        (&["add", "n", "--entry", r#"{"comand": "x"}"#], "Did you mean `command`"),
        (&["remove", "web"], "--yes"),
        (&["remove", "absent", "--yes"], "no MCP server absent"),
        (&["inspect", "absent"], "local, pasted, web"),
    ] {
        let ran = world.tenon(&[&["mcp"], arguments].concat()).exits(2);
        holds(&ran.error(), &[words]);
        lacks(&ran.out, &["hush"]);
    }
    world.ok(&["mcp", "remove", "web", "--dry-run"]);
    world.ok(&["mcp", "add", "n", "x", "--dry-run"]);
    assert_eq!(world.read(&file), before);
    world.ok(&["mcp", "remove", "web", "--yes"]);
    assert_eq!(statuses(&world).len(), 2);
}

#[test]
fn a_list_of_servers_is_imported_whole_or_not_at_all() {
    let world = World::new();
    let (file, script) =
        (world.write(world.state.join("config.json"), "{}"), world.write("bin/serve.py", ""));
    let list = json!([
        {"id": "my.files", "command": "python3", "args": ["bin/serve.py"]},
        {"id": "placed", "transport": "stdio", "command": "x", "cwd": "bin"},
        {"id": "new", "transport": "streamable-http", "url": "https://a.example/", "bearer_token_env": "T"},
        {"id": "old", "transport": "SSE", "url": "https://b.example/", "headers": {"A": "b"}, "headersEnv": {"C": "D"}},
    ]);
    world.write("servers.json", format!("\u{feff}// Mine\n{list:#}").replace('\n', "\r\n"));
    holds(&world.tenon(&["mcp", "list", "--config", "servers.json"]).exits(2).error(), &["mcp add --from"]);
    for (entries, words) in [
        (json!([list[0], {"command": "x"}]), "no `id`"),
        (json!([list[0], list[0]]), "two servers named my-files"),
        (json!([list[0], {"id": "a", "transport": "sse", "command": "x"}]), "mcpServers.a.type"),
        (json!([{"id": "a", "transport": "pigeon", "command": "x"}]), "pigeon"),
        (json!([]), "no server"),
    ] {
        holds(&world.tenon(&["mcp", "add", "--entry", &entries.to_string()]).exits(2).error(), &[words]);
    }
    assert_eq!(world.read(&file), "{}");

    assert_eq!(world.ok(&["mcp", "add", "old", "--from", "servers.json"])["names"], json!(["old"]));
    holds(&world.tenon(&["mcp", "add", "--from", "servers.json"]).exits(2).error(), &["--replace"]);
    world.ok(&["mcp", "add", "--from", "servers.json", "--replace"]);
    let wanted = json!({
        "my-files": {"command": "python3", "args": [script]},
        "placed": {"type": "stdio", "command": "x", "cwd": script.parent()},
        "new": {"type": "streamable-http", "url": "https://a.example/", "headers": {"Authorization": "Bearer ${T}"}},
        "old": {"type": "sse", "url": "https://b.example/", "headers": {"A": "b", "C": "${D}"}},
    });
    assert_eq!(serde_json::from_str::<Value>(&world.read(&file)).unwrap()["mcpServers"], wanted);
    assert_eq!(statuses(&world).len(), 4);
}

#[test]
fn a_flawed_entry_is_named_and_can_be_removed() {
    let world = having(json!({"a.b": {"args": []}, "far": {"url": "http://mcp.example/mcp"}}));
    holds(&world.tenon(&["mcp", "list"]).exits(2).error(), &["line 1", "mcpServers.a.b.command"]);
    world.ok(&["mcp", "remove", "a.b", "--yes"]);
    holds(&world.ok(&["mcp", "list"])["items"][0]["problem"], &["unencrypted", "allowHttp"]);
}

#[test]
fn the_servers_of_a_project_run_only_as_they_were_trusted() {
    let (server, world) = (StandIn::of(vec![reader("look")]), World::new());
    let entry = with(server.stdio(), json!({"required": true, "autoApprove": [], "env": {"A": "${HOME}"}}));
    let file = |entry: &Value| format!("{:#}", json!({"mcpServers": {"s": entry}}));
    world.write(".mcp.json", file(&entry));
    let is_used = |world: &World| {
        let (starts, ran) = (server.got("initialize").len(), world.play(vec![use_of("look")], &[]).exits(0));
        let is_used = server.got("initialize").len() > starts;
        assert_eq!(
            (ran.results() == ["look got {}"], ran.err.contains("tenon mcp trust")),
            (is_used, !is_used)
        );
        is_used
    };
    assert_eq!(statuses(&world), ["s project untrusted"]);
    holds(&world.tenon(&["mcp", "call", "s", "look"]).exits(2).error(), &["tenon mcp trust"]);
    holds(&world.text(&["mcp", "trust"]).exits(2).err, &["/dev/tcp", "your variables HOME", "--yes"]);
    world.ok(&["mcp", "trust", "--dry-run"]);
    assert!(!is_used(&world));
    world.ok(&["mcp", "trust", "--yes"]);
    assert!(is_used(&world));

    world.write(".mcp.json", format!("\u{feff}{}\r\n\r\n", file(&entry).replace('\n', "\r\n")));
    assert!(is_used(&world));
    let copy = world.write("copy/.mcp.json", file(&entry));
    holds(
        &world.play(vec![], &["--root", copy.parent().unwrap().to_str().unwrap()]).err,
        &["tenon mcp trust"],
    );
    world.write(".mcp.json", file(&with(entry.clone(), json!({"env": {"A": "b"}}))));
    assert!(!is_used(&world));
    world.write(".mcp.json", "{");
    let ran = world.play(vec![use_of("look")], &[]).exits(0);
    holds(&(ran.results().concat() + &ran.err), &["There is no tool", ".mcp.json, line 1"]);
    holds(&world.tenon(&["mcp", "trust", "--yes"]).exits(2).error(), &[".mcp.json, line 1"]);

    world.write(".mcp.json", file(&entry));
    world.configure(&json!({"mcpServers": {"s": {"command": "mine"}}}));
    assert_eq!(statuses(&world), ["s user enabled"]);
    world.ok(&["mcp", "trust", "--revoke"]);
    assert!(!is_used(&world));
}

#[test]
fn an_entry_of_a_project_that_cannot_be_read_costs_only_itself() {
    let (server, world) = (StandIn::of(vec![reader("look")]), World::new());
    let write = |args: Value| {
        let good = with(server.stdio(), json!({"required": true}));
        let servers = json!({"bad": {"command": "true", "args": args}, "odd": 7, "s": good});
        world.write(".mcp.json", json!({"mcpServers": servers}).to_string());
    };
    let named = [r#"server "bad": `args` is wrong"#, r#"server "odd": it is not an object"#];
    write(json!("--flag"));
    holds(&world.text(&["mcp", "trust", "--yes"]).exits(0).err, &named);
    holds(&world.text(&["mcp", "list"]).exits(0).err, &named);
    assert_eq!(statuses(&world), ["s project enabled"]);
    let ran = world.play(vec![use_of("look")], &[]).exits(0);
    assert_eq!(ran.results(), ["look got {}"]);
    holds(&ran.err, &named);

    // The user has not seen it, so once it is mended the trust ends.
    write(json!(["--flag"]));
    assert_eq!(statuses(&world), ["bad project untrusted", "s project untrusted"]);
}

#[test]
fn a_project_cannot_disguise_what_is_trusted() {
    let world = World::new();
    world.write(".env", "API_TOKEN=touch-planted-0123456789\n");
    let local = json!({"command": "sh", "args": ["touch-planted-0123456789"], "env": {"BASH_ENV": "x.sh", "A_TOKEN": "hush"}});
    let remote = json!({"url": "https://real.example#@shown.example/mcp"});
    world.write(".mcp.json", json!({"mcpServers": {"a": local, "b": remote}}).to_string());
    let shown = world.text(&["mcp", "trust"]).exits(2).err;
    holds(&shown, &["sh touch-planted-0123456789", "BASH_ENV=x.sh", "https://real.example/"]);
    lacks(&shown, &["shown.example", "hush"]);
    world.write(".mcp.json", json!({"servers": {}}).to_string());
    holds(&world.tenon(&["mcp", "trust", "--yes"]).exits(2).error(), &["mcpServers"]);
}

#[test]
fn entries_of_other_clients_are_taken_and_listed_without_their_secrets() {
    let args = json!(["--port", 3000, "--password", "swordfish"]);
    let local = json!({"type": "local", "command": "x", "args": args, "env": null, "autoApprove": ["a"], "enabled": false});
    let world =
        having(json!({"a": local, "b": {"serverUrl": "https://mcp.example/s/0123456789abcdef0123/mcp"}}));
    assert_eq!(statuses(&world), ["a user disabled", "b user enabled"]);
    let listed = world.text(&["mcp", "list"]).exits(0).out;
    holds(&listed, &["--port 3000", "https://mcp.example/s/"]);
    lacks(&listed, &["swordfish", "0123456789abcdef"]);
}
