//! OAuth.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use serde_json::json;

use super::over_http::{Guard, form};
use super::stand_in::{StandIn, reader, says};
use super::{requiring, use_of};
use crate::world::{Ran, World, holds, lacks};

pub fn get(url: &str) -> String {
    let (address, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let mut stream = TcpStream::connect(address).unwrap();
    write!(stream, "GET /{path} HTTP/1.1\r\nHost: {address}\r\n\r\n").unwrap();
    std::io::read_to_string(stream).unwrap()
}

/// `browse` gets the address to which the authorization server sends the browser back.
pub fn log_in(world: &World, flags: &[&str], browse: impl FnOnce(&str)) -> (HashMap<String, String>, Ran) {
    let mut running = world.start(&[&["--json", "mcp", "login", "s"], flags].concat());
    let mut lines = BufReader::new(running.child().stderr.take().unwrap()).lines().map(Result::unwrap);
    let Some(url) = lines.find(|line| line.starts_with("http")) else { panic!("{:?}", running.finish()) };
    browse(get(&url).lines().find_map(|line| line.strip_prefix("Location: ")).unwrap());
    (form(url.split_once('?').unwrap().1), running.finish())
}

fn guarded(guard: Guard) -> Arc<StandIn> {
    let server = StandIn::scripted(vec![reader("whoami")], |method, _| {
        (method == "tools/call").then(|| says("access-token-2"))
    });
    *server.guard.lock().unwrap() = Some(guard);
    server
}

#[test]
fn a_login_is_stored_privately_refreshed_and_masked() {
    for transport in 1..3 {
        let server = guarded(Guard::default());
        let world = requiring(server.entries()[transport].clone());
        holds(&world.play(vec![], &[]).exits(1).error(), &["mcp_login_required", "`tenon mcp login s`"]);
        let (asked, ran) = log_in(&world, &[], |back| {
            let _silent = TcpStream::connect(back[7..].split('/').next().unwrap()).unwrap();
            holds(&get(&back.replace("state=", "state=x")), &["404"]);
            holds(&get(back), &["200"]);
        });
        assert_eq!(ran.exits(0).json()["scopes"], json!(["read"]));
        assert_eq!(asked["code_challenge_method"], "S256");
        for file in std::fs::read_dir(world.state.join("mcp/logins")).unwrap() {
            assert_eq!(file.unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o600);
        }
        assert_eq!(world.ok(&["mcp", "list"])["items"][0]["loggedIn"], true);

        server.guard.lock().unwrap().as_mut().unwrap().token = None;
        for _ in 0..2 {
            assert_eq!(world.play(vec![use_of("whoami")], &[]).exits(0).results(), ["[masked:OAUTH_TOKEN]"]);
        }
        let forms = server.guard.lock().unwrap().as_ref().unwrap().asked.clone();
        let [first, refresh] = &forms[..] else { panic!("{forms:?}") };
        assert_eq!(
            [&refresh["refresh_token"], &refresh["client_secret"]],
            ["refresh-token-1", "secret-of-client-1"]
        );
        assert_eq!(refresh["resource"], first["resource"]);
        lacks(&world.stored(), &["-token-"]);

        assert_eq!(world.ok(&["mcp", "logout", "s", "--yes"])["removed"], true);
        assert_eq!(world.tenon(&["mcp", "inspect", "s"]).exits(1).json()["phase"], "authorization");
    }
}

#[test]
fn a_wider_scope_takes_a_new_login_and_a_refused_one_keeps_the_old() {
    let server = guarded(Guard { scope: Some("write"), ..Guard::default() });
    let world = requiring(server.entries()[1].clone());
    log_in(&world, &[], |back| drop(get(back))).1.exits(0);
    let refusal = world.tenon(&["mcp", "call", "s", "whoami"]).exits(1).error();
    assert_eq!(refusal["hint"], "Run `tenon mcp login s --scope=write`.");
    let (_, denied) =
        log_in(&world, &[], |back| drop(get(&back.replace("code=code-1", "error=access_denied"))));
    holds(&denied.exits(1).error(), &["mcp_login_failed", "access_denied"]);
    world.ok(&["mcp", "inspect", "s"]);
    assert_eq!(log_in(&world, &["--scope=write"], |back| drop(get(back))).0["scope"], "read write");
    world.ok(&["mcp", "call", "s", "whoami"]);

    // The token belongs to the address, not to the name.
    let other = StandIn::of(vec![]);
    world.ok(&["mcp", "add", "s", &other.url("/mcp"), "--replace"]);
    world.ok(&["mcp", "inspect", "s"]);
    lacks(&other.heads.lock().unwrap().concat(), &["authorization"]);
}
