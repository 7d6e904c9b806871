//! Which prompts of earlier turns give way when they crowd the window.

use std::cmp::Reverse;

use tenon_types::Compaction;

use crate::{History, context};

/// A longer prompt is mostly something that was pasted.
const TYPED: usize = 2048;

impl History {
    /// The position and the size of each prompt that the latest turn did not bring, the newest first.
    fn old_prompts(&self) -> Vec<(usize, usize)> {
        let prompts = self.messages().iter().enumerate().rev().filter(|(_, message)| message.is_prompt());
        prompts.skip(self.latest_prompts).map(|(at, message)| (at, context::size(message))).collect()
    }

    /// What no compaction can take from a request.
    pub(crate) fn essential_bytes(&self) -> usize {
        self.required_bytes() - self.old_prompts().iter().map(|(_, size)| size).sum::<usize>()
    }

    /// Once old prompts take a third of the room in a request of `limit` bytes, only half of that stays
    /// verbatim: the first prompt, then short ones, then long ones, and of those the newest.
    pub(crate) fn prompts_to_retire(&self, limit: usize) -> Option<Compaction> {
        let room = limit.saturating_sub(self.essential_bytes());
        let mut prompts = self.old_prompts();
        if prompts.iter().map(|(_, size)| size).sum::<usize>() <= (room / 3).max(room.min(TYPED)) {
            return None;
        }
        let first = prompts.last()?.0;
        prompts.sort_by_key(|&(at, size)| (at != first, size > TYPED, Reverse(at)));
        let mut left = room / 6;
        let mut positions = Vec::new();
        for (at, size) in prompts {
            match left.checked_sub(size) {
                Some(rest) => left = rest,
                None => positions.push(at),
            }
        }
        positions.sort_unstable();
        Some(Compaction::RetirePrompts { positions })
    }
}
