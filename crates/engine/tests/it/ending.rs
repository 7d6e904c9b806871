//! Turns that a call's result ends.

use tenon_types::*;

use crate::rig::{Rig, World, assert_valid, block_on, call};

fn with_effect(effect: &str) -> Call {
    let mut call = call("Run", 1);
    call.input.insert("turn".into(), effect.into());
    call
}

fn rig(calls: Vec<Call>) -> Rig {
    let reply = Reply { text: "last words".into(), calls, ..Reply::default() };
    Rig::new(World { script: [Ok(reply)].into(), ..World::default() })
}

fn submit(rig: &Rig, id: &str) -> String {
    let mut engine = rig.engine(100_000);
    let outcome =
        block_on(engine.submit(TurnId::new(id), "go", Vec::new(), &CancellationToken::new())).unwrap();
    assert_eq!(outcome.result.status, Status::Completed);
    outcome.result.text
}

#[test]
fn a_reply_ends_the_turn_unless_a_call_fails_or_says_otherwise() {
    for (other, text) in
        [(call("Look", 1), "last words"), (call("Other", 1), "done"), (with_effect("continues"), "done")]
    {
        assert_eq!(submit(&rig(vec![with_effect("ends"), other]), "first"), text);
    }
}

#[test]
fn it_ends_the_same_if_a_crash_lost_its_end_and_the_next_turn_asks_again() {
    let rig = rig(vec![with_effect("ends")]);
    submit(&rig, "first");
    let end = rig.world.lock().unwrap().commits.last_mut().unwrap().pop();
    assert!(matches!(end, Some(Event::TurnFinished(_))));

    assert_eq!(
        [submit(&rig, "first"), submit(&rig, "first"), submit(&rig, "next")],
        ["last words", "last words", "done"]
    );
    let world = rig.world.lock().unwrap();
    assert_eq!((world.requests.len(), world.effects.len()), (2, 1));
    assert_valid(&world.requests[1].2);
}
