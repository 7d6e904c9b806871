//! Closing the turns in which Tenon died.

use std::path::Path;

use tenon_types::SessionId;

use super::slot::{Held, Slot};
use super::store::Store;
use super::witness::Witness;
use super::{Error, comparison};

/// Closes every turn of the root whose process is gone. `own` is a session that the caller holds.
pub(super) fn settle(state_dir: &Path, store: &Store, own: Option<(&SessionId, &Held)>) -> Result<(), Error> {
    for turn in store.turns("state = 'running'", [])? {
        let slot = Slot::new(state_dir, &turn.session);
        let taken = match own {
            Some((session, _)) if *session == turn.session => None,
            _ => match slot.try_hold()? {
                None => continue,
                taken => taken,
            },
        };
        // It may have ended, or been closed by another process, before the slot was free.
        if store.turns("state = 'running' AND number = ?", [turn.number])?.is_empty() {
            continue;
        }
        Witness::recover(&slot, store)?;
        store.in_transaction(|| {
            let in_effect =
                taken.as_ref().or(own.map(|(_, held)| held)).and_then(|held| held.marker.marked());
            in_effect.map(|until| comparison::note_the_rest(store, &turn, until)).transpose()?;
            store.end_turn(turn.number)
        })?;
    }
    Ok(())
}
