//! The way from an outside agent to its role's tools.

use std::sync::{Arc, OnceLock, Weak};

use tenon_types::{CancellationToken, Code, Fault, Object, ToolResult, ToolSpec, async_trait};
use tokio::sync::watch;

use super::{Post, habits};
use crate::Tools;

/// Keeps the agent's login out of the records, which only its driver knows.
pub(super) struct Relay {
    tools: Arc<dyn Tools>,
    post: OnceLock<Weak<Post>>,
    /// How many are under way.
    pub calls: watch::Sender<usize>,
}

struct UnderWay<'a>(&'a watch::Sender<usize>);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|calls| *calls -= 1);
    }
}

impl Relay {
    pub fn to(tools: Arc<dyn Tools>) -> Self {
        Self { tools, post: OnceLock::new(), calls: watch::Sender::new(0) }
    }

    pub fn serve(&self, post: &Arc<Post>) {
        self.post.get_or_init(|| Arc::downgrade(post));
    }
}

#[async_trait]
impl Tools for Relay {
    fn specs(&self) -> Vec<ToolSpec> {
        self.tools.specs()
    }

    async fn call(&self, name: &str, input: &Object, cancel: &CancellationToken) -> ToolResult {
        let Some(post) = self.post.get().and_then(Weak::upgrade) else {
            return Fault::new(Code::TOOL_CANCELLED, "The conversation has ended").into();
        };
        self.calls.send_modify(|calls| *calls += 1);
        let (_under_way, mut input) = (UnderWay(&self.calls), input.clone());
        if let Err(fault) = habits::learn_renewals(&post).await {
            return fault.into();
        }
        post.scope.secrets.mask_object(&mut input);
        self.tools.call(name, &input, cancel).await
    }
}
