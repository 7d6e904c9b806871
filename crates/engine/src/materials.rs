//! What the model is told beside the conversation: attachments, guidance, and changes of grants and tools.

use std::sync::Arc;

use tenon_types::{Attachment, Event, Fault, Material, Permitted, Progress};

use crate::turn::LiveTurn;
use crate::{Engine, context, injection};

impl Engine {
    pub(crate) fn tell_of_grants(&mut self) {
        if self.permitted.is_none()
            && self.log.history.setup.as_ref().is_some_and(|last| last.grants != self.settings.grants)
        {
            let flags: Vec<_> = self.settings.grants.iter().map(|grant| grant.flag()).collect();
            let flags = if flags.is_empty() { "none: you can only read".into() } else { flags.join(" ") };
            self.notify(&format!("The user changed your permissions. The grants are now {flags}."));
        }
    }

    fn warn(&self, turn: &mut LiveTurn<'_>, warning: String) {
        self.log.notifier.tell(|| Progress::Warning(warning.clone()));
        turn.seen.warnings.push(warning);
    }

    pub(crate) fn attach(&mut self, turn: &mut LiveTurn<'_>, attachment: Result<Attachment, String>) {
        match attachment {
            Ok(mut attachment) => {
                turn.seen.suspected_injections += u32::from(injection::mark(&mut attachment.text));
                self.log.note(Event::Attached(attachment));
            }
            Err(warning) => self.warn(turn, warning),
        }
    }

    /// Requests with other tools extend none of the earlier ones.
    fn follow_tools(&mut self) {
        let tools = self.host.tools();
        if !Arc::ptr_eq(&tools, &self.tools) {
            self.log.history.epoch += 1;
            if let Some(setup) = &mut self.log.history.setup {
                setup.tool_bytes = context::tools_size(&tools);
            }
            self.tools = tools;
        }
    }

    pub(crate) async fn add_materials(&mut self, turn: &mut LiveTurn<'_>) -> Result<(), Fault> {
        let materials = self.log.during(self.host.materials()).await?;
        self.follow_tools();
        materials.warnings.into_iter().for_each(|warning| self.warn(turn, warning));
        if let Some(permitted) = materials.permitted.filter(|now| self.permitted.as_ref() != Some(now)) {
            let text = format!("[Tenon] {}", permitted.text);
            self.settings.grants = self.permitted.insert(permitted).grants.clone();
            if self.log.history.material(Permitted::SOURCE).is_none_or(|(_, current)| current != text) {
                self.log.note(Event::Material(Material { source: Permitted::SOURCE.into(), text }));
            }
        }
        for Material { source, mut text } in materials.changed {
            let suspect = injection::mark(&mut text);
            if self.log.history.material(&source).is_none_or(|(_, current)| current != text) {
                turn.seen.suspected_injections += u32::from(suspect);
                self.log.note(Event::Material(Material { source, text }));
            }
        }
        Ok(())
    }
}
