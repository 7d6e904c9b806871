//! The transcript that several pages hold.

use std::sync::Arc;

use maud::Markup;
use tenon_types::{Code, SessionId};

use crate::app::App;
use crate::route::Address;
use crate::{Result, show};

/// The page of a session's steps that the address asks for, of the turns whose ids have this start.
pub async fn page(app: &App, address: &Address, id: &SessionId, turns: String) -> Result<Markup> {
    let shared = app.caches.transcripts.get_or(id.clone(), async { Ok(Arc::default()) }).await?;
    let transcript = shared.lock_owned().await;
    let seen = transcript.seen;
    let mut transcript = match app.store.fold_on(id, (transcript, seen), |it, entry| it.add(entry)).await {
        Err(fault) if fault.code == Code::SESSION_NOT_FOUND => {
            return Ok(show::empty("No transcript", "Its session is not in the store."));
        }
        read => read?,
    };
    let address = address.clone();
    app.off_thread(move |syntaxes| transcript.render(syntaxes, &address, &turns)).await
}
