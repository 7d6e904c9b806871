//! The bulletins of all tasks, in one order.

use std::pin::pin;
use std::sync::Arc;

use jiff::Timestamp;
use tenon_ops::News;

use crate::Result;
use crate::hub::Hub;

const MOST_AT_ONCE: usize = 20;

impl Hub {
    /// The next few after the cursor. Left out are what the user has since dealt with, and what asks
    /// nothing of them and is older than `since`.
    pub async fn news(self: &Arc<Self>, mut cursor: u32, since: Timestamp, waits: bool) -> Result<News> {
        let mut items = Vec::new();
        loop {
            let mut published = pin!(self.published.notified());
            published.as_mut().enable();
            let next = self.storage.bulletins(cursor, MOST_AT_ONCE - items.len()).await?;
            if next.is_empty() && waits && items.is_empty() {
                published.await;
                continue;
            } else if next.is_empty() {
                return Ok(News { items, cursor });
            }
            for (number, bulletin) in next {
                let is_wanted = match bulletin.topic.needs_user() {
                    true => self.desk(bulletin.task).await?.board().still_awaits(bulletin.topic),
                    false => bulletin.at >= since,
                };
                items.extend(is_wanted.then_some(bulletin));
                cursor = number;
            }
        }
    }
}
