//! A web search, which reads nothing here but sends a query away.

use tenon_agent::Mode;
use tenon_testkit::{Answer, Api};
use tenon_types::{Grant, Verdict};

use super::{DENY, Session, grants};
use crate::models::{OPUS, search, world_with};
use crate::world::holds;

#[test]
fn a_search_is_put_to_the_user_and_can_be_allowed_for_the_session() {
    let world = world_with(OPUS, Api::Messages);
    let mut session = Session::new(&world, &[]);
    let (approval, _) = session.asked(search(), DENY);
    assert_eq!((approval.grants, session.model.requests().len()), (grants(&[Grant::Network]), 2));
    session.asked(search(), Verdict::Session);
    holds(&session.turn(vec![search(), Answer::text("They hold.")], async |_| {}).1, &["They hold."]);
    session.set_mode(Mode::ReadOnly);
    holds(&session.unasked(search()), &["read-only"]);
}
