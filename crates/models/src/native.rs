//! Which replies' opaque parts may go back to a server.

use tenon_types::{Message, Native, Reply};

/// Ends the origin of a reply that was made without the reasoning before it. Its own reasoning is bound
/// to that, so the same has to be left out after a resume.
pub(crate) const RESTART: &str = " (restart)";

/// The opaque parts of a message, if they came from this origin.
pub(crate) fn own_native<'a>(message: &'a Message, origin: &str) -> Option<&'a Native> {
    let Message::Assistant(Reply { native: Some(native), .. }) = message else { return None };
    matches!(native.origin.strip_prefix(origin), Some("" | RESTART)).then_some(native)
}

/// The position of the last reply that was made without the reasoning before it, else 0.
pub(crate) fn last_restart(messages: &[Message], origin: &str) -> usize {
    let restarts =
        |message| own_native(message, origin).is_some_and(|native| native.origin.ends_with(RESTART));
    messages.iter().rposition(restarts).unwrap_or(0)
}
