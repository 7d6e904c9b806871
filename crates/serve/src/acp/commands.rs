//! What a prompt asks for: a turn, a skill or one of Tenon's own commands.

use agent_client_protocol::v1::schema::{
    AvailableCommand, AvailableCommandInput, AvailableCommandsUpdate, PermissionOptionKind, SessionUpdate,
    ToolCall, ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields, UnstructuredCommandInput,
};
use tenon_agent::{Agent, Prompt};
use tenon_host::checkpoints;
use tenon_host::tool::blocking;
use tenon_types::{CallId, CancellationToken, Code, Fault, TurnResult, text};

use super::calls;
use super::session::Session;

/// Each with what it does, and what may follow it.
const COMMANDS: [(&str, &str, Option<&str>); 3] = [
    ("compact", "Summarise the conversation, to free the context", Some("what to keep")),
    ("undo", "Revert what the last turn did to files, also by its commands", None),
    ("redo", "Reverse the last undo", None),
];

impl Session {
    pub async fn offer_commands(&self) {
        let Some(skills) = self.agent.lock().await.as_ref().map(Agent::skills) else { return };
        let skills = skills.await;
        let skills = skills.iter().filter(|skill| COMMANDS.iter().all(|(name, ..)| *name != skill.name));
        let skills = skills.map(|skill| (&*skill.name, &*skill.description, Some("what to do")));
        let commands = COMMANDS.into_iter().chain(skills).map(|(name, about, hint)| {
            let input =
                hint.map(|hint| AvailableCommandInput::Unstructured(UnstructuredCommandInput::new(hint)));
            AvailableCommand::new(name, text::line(&text::plain(about), 200)).input(input)
        });
        self.channel()
            .update(SessionUpdate::AvailableCommandsUpdate(AvailableCommandsUpdate::new(commands.collect())));
    }

    /// `None` for a command that is no turn. A `/word` that names nothing is a message, such as a path.
    pub(super) async fn carry_out(
        &self,
        agent: &mut Agent,
        mut prompt: Prompt,
        cancel: &CancellationToken,
    ) -> Result<Option<TurnResult>, Fault> {
        self.settle_doubt(agent, cancel).await?;
        let line = prompt.text.strip_prefix('/').unwrap_or_default();
        let (name, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        match &*name.to_lowercase() {
            "" => {}
            "compact" => {
                let is_done = agent.compact(Some(rest.trim()).filter(|it| !it.is_empty()), cancel).await?;
                self.channel().say(if is_done { "Compacted." } else { "Nothing was compacted." });
                return Ok(None);
            }
            verb @ ("undo" | "redo") => return self.revert(verb == "redo", cancel).await.map(|()| None),
            _ => {
                let mut skills = agent.skills().await.into_iter().map(|skill| skill.name);
                prompt.skill = skills.find(|skill| skill.eq_ignore_ascii_case(name));
            }
        }
        Ok(Some(agent.ask(prompt, cancel).await?.result))
    }

    /// Has the user settle the call that a crash cut short.
    async fn settle_doubt(&self, agent: &mut Agent, cancel: &CancellationToken) -> Result<(), Fault> {
        let Some(call) = agent.call_in_doubt() else { return Ok(()) };
        let title = format!("Tenon stopped during this {} call, which it never runs again", call.name);
        let input = format!("{:#}", serde_json::Value::from(call.input.clone()));
        if !self.confirm(&title, &input, "Record its outcome as unknown, and go on", cancel).await {
            return Err(Fault::new(
                Code::UNKNOWN_EFFECTS,
                "The session cannot go on before that is recorded",
            )
            .hint("Look at what the call did, then send the message again."));
        }
        agent.accept_unknown_outcome().await
    }

    async fn revert(&self, is_redo: bool, cancel: &CancellationToken) -> Result<(), Fault> {
        let (state, id) = (self.state_dir.clone(), self.id.clone());
        let (plan, verb): (fn(&_, &_, Option<&_>) -> _, _) =
            if is_redo { (checkpoints::plan_redo, "Redo") } else { (checkpoints::plan_undo, "Undo") };
        let plan = blocking(move || plan(&state, &id, None)).await??;
        if !self.confirm(&format!("{verb}: {}", plan.summary()), &plan.lines().join("\n"), verb, cancel).await
        {
            self.channel().say("Nothing was changed.");
            return Ok(());
        }
        let report = blocking(move || plan.apply()).await??;
        report.collisions.iter().for_each(|collision| self.channel().warn(&collision.to_string()));
        self.channel().say(&format!("Done: {}.", report.summary()));
        Ok(())
    }

    /// The protocol's only question is one about a call, so Tenon's own is shown as one.
    async fn confirm(&self, title: &str, details: &str, yes: &str, cancel: &CancellationToken) -> bool {
        let (id, details) = (CallId::random().to_string(), calls::fenced(&calls::exact(details)));
        let call = ToolCall::new(id.clone(), calls::exact(title)).content(vec![details.into()]);
        self.channel().update(SessionUpdate::ToolCall(call.clone()));
        let choices = [(PermissionOptionKind::AllowOnce, yes), (PermissionOptionKind::RejectOnce, "No")];
        let answer = cancel.run_until_cancelled(self.channel().ask(call.into(), &choices)).await;
        let is_yes = answer == Some(PermissionOptionKind::AllowOnce);
        let status = if is_yes { ToolCallStatus::Completed } else { ToolCallStatus::Failed };
        let fields = ToolCallUpdateFields::new().status(status);
        self.channel().update(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id, fields)));
        is_yes
    }
}
