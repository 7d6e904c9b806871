//! Keeping a request from being sent twice.
//!
//! rmcp sends a request again after a 404, in a new session, and after a 401, with a new token. The protocol
//! lets it, but servers also give those answers to a call that they have run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rmcp::model::{ClientJsonRpcMessage, ClientRequest, GetExtensions};

/// Travels with a request and its copies, and says whether one of them has been sent.
#[derive(Clone, Default)]
struct Sent(Arc<AtomicBool>);

pub(super) fn mark(request: &mut ClientRequest) {
    request.extensions_mut().insert(Sent::default());
}

/// Asked right before each sending. It is false for a marked request from the second time on.
pub(super) fn may_send(message: &ClientJsonRpcMessage) -> bool {
    let ClientJsonRpcMessage::Request(message) = message else { return true };
    message.request.extensions().get::<Sent>().is_none_or(|sent| !sent.0.swap(true, Ordering::Relaxed))
}
