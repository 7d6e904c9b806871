use tenon_ops::*;
use tenon_tasks::*;

use crate::caller::Caller;
use crate::{Result, views};

impl OverviewOperations for Caller {
    async fn task_watch(&self, TaskWatch { task, changed_since }: TaskWatch) -> Result<Revision> {
        let is_new = |revision| Some(revision) != changed_since;
        let revision = match task {
            Some(task) => self.task(task).await?.store.wait_for(|_, revision| is_new(revision)).await.1,
            None => self.services.revision.subscribe().wait_for(|it| is_new(*it)).await.map_or(0, |it| *it),
        };
        Ok(Revision { revision })
    }

    async fn task_checks(&self, TaskChecks { task }: TaskChecks) -> Result<Page<Checks>> {
        let board = self.task(task).await?.board();
        let heads = board.task().heads();
        Ok(board.checks.iter().filter(|checks| checks.commits == heads).cloned().collect())
    }

    async fn review_list(&self, ReviewList { task, item }: ReviewList) -> Result<Page<ReviewView>> {
        let board = self.task(task).await?.board();
        item.map(|item| board.items.get(item)).transpose()?;
        let reviews = board.reviews.iter().filter(|it| board.item_of(it) == item);
        reviews.map(|it| views::review_view(&board, it.id)).collect()
    }
}
