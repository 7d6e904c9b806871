//! Telling the model what the user has undone. It comes from the store alone, so it does not matter which
//! process did the undo.

use tenon_types::Material;

use super::journal::{Cause, Edit, State};
use super::node::Gap;
use super::recording::Owner;
use super::slot::Slot;
use super::{Error, list};

pub(crate) const SOURCE: &str = "the user's undo";
const MOST_TURNS: usize = 10;
const MOST_PATHS: usize = 30;

/// Its text changes with each undo or redo, and only then is it given again.
pub(super) fn material(Owner { state_dir, session }: &Owner) -> Result<Option<Material>, Error> {
    let Some(store) = Slot::new(state_dir, session).store()? else { return Ok(None) };
    let mut turns = store.turns_of(session)?;
    turns.retain(|turn| turn.acted.is_some());
    turns.sort_by_key(|turn| turn.acted);
    let mut text = String::from(
        "Before the request that follows, the user undid or redid what some of your earlier turns \
         did to files. Read these again before you rely on them, and repeat no change unless you are asked \
         to. Latest last:",
    );
    for turn in &turns[turns.len().saturating_sub(MOST_TURNS)..] {
        let (cause, what) = match turn.state {
            State::Undone => (Cause::Undo, "Reverted"),
            State::Undoing | State::Redoing => (Cause::Undo, "Partly reverted"),
            State::Done | State::Running => (Cause::Redo, "Reverted, then brought back"),
        };
        let edits = store.edits(turn.number, &[cause])?;
        let names = list(edits.keys().map(|path| turn.area.relative(path)), MOST_PATHS);
        let names = if names.is_empty() { "no file".into() } else { names };
        text += &format!("\n- {what} (no. {}): {names}", turn.acted.unwrap_or_default());
        if turn.state == State::Undone {
            let own = store.edits(turn.number, Cause::OF_THE_TURN)?;
            let matters = |edit: &Edit| {
                edit.before != edit.after
                    && ![edit.before, edit.after].iter().any(|node| node.whole() == Some(Gap::Cache))
            };
            let kept = own.iter().filter(|(path, own)| !edits.contains_key(*path) && own.iter().any(matters));
            let entered = store.edits(turn.number, &[Cause::Inside])?;
            let is_built = |edit: &Edit| edit.after.whole() == Some(Gap::Built);
            let built =
                entered.iter().filter(|(path, it)| !own.contains_key(*path) && it.iter().any(is_built));
            let kept = list(kept.chain(built).map(|(path, _)| turn.area.relative(path)), MOST_PATHS);
            text.extend((!kept.is_empty()).then(|| format!(". Not brought back to how they were: {kept}")));
        }
    }
    Ok((!turns.is_empty()).then(|| Material { source: SOURCE.into(), text }))
}
