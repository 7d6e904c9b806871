//! The bulletins of all tasks, in one order.

use std::pin::pin;
use std::sync::Arc;

use jiff::Timestamp;
use tenon_ops::Bulletins;

use crate::Result;
use crate::tasks::LoadedTasks;

const MOST_AT_ONCE: usize = 20;

/// The next few after the cursor. Left out are what the user has since dealt with, and what asks
/// nothing of them and is older than `since`.
pub(crate) async fn after(
    tasks: &Arc<LoadedTasks>,
    mut cursor: u32,
    since: Timestamp,
    waits: bool,
) -> Result<Bulletins> {
    let mut items = Vec::new();
    loop {
        let mut published = pin!(tasks.services.published.notified());
        published.as_mut().enable();
        let next = tasks.services.storage.bulletins(cursor, MOST_AT_ONCE - items.len()).await?;
        if next.is_empty() && waits && items.is_empty() {
            published.await;
            continue;
        } else if next.is_empty() {
            return Ok(Bulletins { items, cursor });
        }
        for (number, bulletin) in next {
            let is_wanted = if bulletin.topic.needs_user() {
                tasks.get(bulletin.task).await?.board().still_awaits(bulletin.topic)
            } else {
                bulletin.at >= since
            };
            items.extend(is_wanted.then_some(bulletin));
            cursor = number;
        }
    }
}
