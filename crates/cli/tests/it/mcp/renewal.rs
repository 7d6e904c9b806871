//! Sessions and tokens that end in mid-turn.

use std::sync::Arc;

use tenon_testkit::{Answer, ScriptedModel};

use super::login::{get, log_in};
use super::over_http::{Guard, Session};
use super::stand_in::{StandIn, reader, tool};
use super::{ANY_TOOL, requiring, use_of};
use crate::world::{World, holds};

/// A server that ends the session with 404, or the token with 401.
fn ending_with(status: u16) -> (Arc<StandIn>, World) {
    let server = StandIn::of(vec![tool("create"), reader("look")]);
    *server.session.lock().unwrap() = Some(Session::default());
    let world = requiring(server.entries()[1].clone());
    if status == 401 {
        *server.guard.lock().unwrap() = Some(Guard::default());
        log_in(&world, &[], |back| drop(get(back))).1.exits(0);
    }
    (server, world)
}

/// Calls these tools in turn, and does something to the server just before the first.
fn results(world: &World, tools: [&'static str; 2], before: impl Fn() + Send + 'static) -> Vec<String> {
    let model = ScriptedModel::start(move |request| {
        if request.tool_results.is_empty() {
            before();
        }
        tools.get(request.tool_results.len()).map_or(Answer::text("done"), |tool| use_of(tool))
    });
    world.run(model, ANY_TOOL).exits(0).results().into()
}

fn after_call(server: &Arc<StandIn>, status: u16) -> impl Fn() + Send + 'static {
    let server = Arc::clone(server);
    move || server.session.lock().unwrap().as_mut().unwrap().after_call = Some(status)
}

#[test]
fn only_a_read_only_call_is_sent_again() {
    for status in [404, 401] {
        let (server, world) = ending_with(status);
        let made = results(&world, ["create"; 2], after_call(&server, status));
        holds(&made[0], &["may or may not have taken effect"]);
        assert_eq!((made[1].as_str(), server.got("tools/call").len()), ("create got {}", 2));

        assert_eq!(results(&world, ["look"; 2], after_call(&server, status)), ["look got {}"; 2]);
        assert_eq!(server.got("tools/call").len(), 5);

        after_call(&server, status)();
        assert_eq!(world.tenon(&["mcp", "call", "s", "create"]).exits(1).error()["code"], "unknown_outcome");
        assert_eq!(server.got("tools/call").len(), 6);
    }
}

#[test]
fn what_has_expired_between_two_calls_fails_neither() {
    for status in [404, 401] {
        let (server, world) = ending_with(status);
        let own = Arc::clone(&server);
        let expire = move || match own.guard.lock().unwrap().as_mut() {
            Some(guard) => guard.token = None,
            None => own.session.lock().unwrap().as_mut().unwrap().id += 1,
        };
        assert_eq!(results(&world, ["create"; 2], expire), ["create got {}"; 2]);
        assert_eq!(server.got("tools/call").len(), 2);
    }
}
