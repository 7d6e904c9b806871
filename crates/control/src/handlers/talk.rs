use tenon_ops::*;
use tenon_tasks::*;
use tenon_types::{Code, Fault, Steer};

use crate::caller::{Caller, PendingAnswer};
use crate::citation::{ARTIFACT_LIMIT, cited, cited_message, read_artifact};
use crate::{Result, prompts};

impl TalkOperations for Caller {
    async fn message_send(
        &self,
        MessageSend { task, text, to, steer, interrupt }: MessageSend,
    ) -> Result<Cited<Message>> {
        let mode = match (steer, interrupt) {
            (true, true) => {
                return invalid("A message cannot both steer and interrupt", "Choose one.");
            }
            (true, false) => SendMode::Steer,
            (false, true) => SendMode::Interrupt,
            (false, false) => SendMode::Queue,
        };
        let task = self.working_task(task).await?;
        let to = to.unwrap_or(if self.actor == Actor::Leader { Actor::User } else { Actor::Leader });
        let is_deaf =
            |seat| task.store.activity().turns.get(&seat).is_some_and(|turn| turn.steering.is_none());
        if mode == SendMode::Steer && to.seat().is_some_and(is_deaf) {
            let message = format!("The agent of {to} takes no input during a turn");
            return refuse(Code::new("cannot_steer"), message, "Queue the message, or use --interrupt.");
        }
        // It is stored first, and then handed over at most once.
        let sent = self.answer_pending(&task, |board| {
            let id = board.send(to, &text, mode)?;
            let doubt = (mode == SendMode::Steer).then(|| {
                Fault::new(Code::DELIVERY_UNKNOWN, format!("It is not known whether {id} reached {to}"))
                    .hint(format!("It is not sent again. `tenon task message show {id}` may tell."))
            });
            Ok(PendingAnswer { answer: cited_message(board, board.messages.get(id)?), doubt })
        });
        let sent = sent.await?;
        if mode != SendMode::Steer {
            return Ok(sent.answer);
        }
        let id = sent.answer.record.id;
        let steering = to.seat().and_then(|seat| task.store.activity().turns.get(&seat)?.steering.clone());
        let steer = Steer::new(id.to_string(), format!("From the {}: {text}", self.actor));
        if steering.is_some_and(|offer| offer(steer)) {
            return self.finish_answer(&task, sent, Ok(()), |_| Ok(())).await;
        }
        let message = format!("The turn of {to} ended before {id} reached it");
        let late = refuse(code::NO_LIVE_TURN, message, "Queue the message instead.");
        self.finish_answer(&task, sent, late, |board| {
            board.drop_steering(|it| it.id == id, MessageStatus::Undelivered)
        })
        .await
    }

    async fn message_list(&self, input: MessageList) -> Result<Page<Cited<Message>>> {
        let board = self.task(input.task).await?.board();
        let earlier = input.last.map_or(0, |last| board.messages.iter().len().saturating_sub(last as usize));
        Ok(board.messages.iter().skip(earlier).map(|it| cited_message(&board, it)).collect())
    }

    async fn message_show(&self, MessageShow { id }: MessageShow) -> Result<MessageView> {
        let board = self.task(id.task()).await?.board();
        let message = board.messages.get(id)?;
        let run =
            if let MessageBody::Result { run } = message.body { Some(board.runs.get(run)?) } else { None };
        Ok(MessageView {
            message: cited_message(&board, message),
            report: run.and_then(Run::reports),
            failure: run.and_then(Run::failure).cloned(),
        })
    }

    async fn wake_show(&self, WakeShow { task, number }: WakeShow) -> Result<WakeView> {
        let task = self.task(task).await?;
        let board = task.board();
        let latest = board.last_wake().map(|wake| wake.id);
        let Some(id) = number.map(|number| WakeId::new(task.id, number)).or(latest) else {
            let message = format!("The Leader of {} has not been woken", task.id);
            return refuse(Code::NOT_FOUND, message, "A task that you lead yourself has no wakes.");
        };
        Ok(WakeView { wake: board.wakes.get(id)?.clone(), text: prompts::news(&task, &board, id).await? })
    }

    async fn question_ask(&self, QuestionAsk { task, text, option }: QuestionAsk) -> Result<Cited<Question>> {
        self.answer(&*self.task(task).await?, |board| {
            board.ask(&text, &option).and_then(|id| board.questions.get(id).map(cited))
        })
        .await
    }

    async fn question_answer(
        &self,
        QuestionAnswer { id, answer }: QuestionAnswer,
    ) -> Result<Cited<Question>> {
        let task = self.working_task(id.task()).await?;
        self.answer(&task, |board| {
            board.answer(id, &answer).and_then(|()| board.questions.get(id).map(cited))
        })
        .await
    }

    async fn question_list(&self, input: QuestionList) -> Result<Page<Cited<Question>>> {
        Ok(self.task(input.task).await?.board().questions.iter().map(cited).collect())
    }

    async fn decision_add(&self, DecisionAdd { task, text, reason }: DecisionAdd) -> Result<Cited<Decision>> {
        let task = self.task(task).await?;
        self.answer(&task, |board| {
            board.decide(&text, reason.as_deref()).and_then(|id| board.decisions.get(id).map(cited))
        })
        .await
    }

    async fn decision_list(&self, input: DecisionList) -> Result<Page<Cited<Decision>>> {
        Ok(self.task(input.task).await?.board().decisions.iter().map(cited).collect())
    }

    async fn artifact_save(
        &self,
        ArtifactSave { task, path, title, project }: ArtifactSave,
    ) -> Result<Cited<Artifact>> {
        let task = self.task(task).await?;
        let board = task.board();
        board.task().require_open()?;
        let project = board.task().project(project.as_ref())?;
        let path = path.trim_start_matches("./");
        if tenon_host::has_secret_name(path.as_ref()) {
            let message = format!("{path} is a .env file or a private key");
            return refuse(Code::PERMISSION_DENIED, message, "Those are never shared.");
        }
        let commits = match board.runs.iter().rfind(|run| run.duty.seat().actor() == self.actor) {
            Some(own) => task.workspaces.save_work(own, board.assignment_of(own)?).await?.commits,
            None => task.workspaces.save_main().await?.commits,
        };
        let Some(commit) = commits.get(&project.name) else {
            let message = format!("{} is not one of your projects", project.name);
            return refuse(code::OUT_OF_SCOPE, message, "Name one that is.");
        };
        let Some(content) = self.services.repo(project).file(commit, path, ARTIFACT_LIMIT + 1).await? else {
            let hint = "Give the path from the project's top of a file that is not ignored.";
            return refuse(Code::NOT_FOUND, format!("The commit has no file {path:?}"), hint);
        };
        if content.len() > ARTIFACT_LIMIT {
            let message = format!("{path} is over the {ARTIFACT_LIMIT} bytes that an artifact may have");
            return invalid(message, "Pin a summary, or the file in parts.");
        }
        self.answer(&task, |board| {
            let id =
                board.pin(title.as_deref().unwrap_or(path), project.name.clone(), commit.clone(), path)?;
            board.artifacts.get(id).map(cited)
        })
        .await
    }

    async fn artifact_read(&self, ArtifactRead { id }: ArtifactRead) -> Result<Document> {
        let task = self.task(id.task()).await?;
        Ok(Document { text: read_artifact(&task, task.board().artifacts.get(id)?).await? })
    }

    async fn artifact_list(&self, input: ArtifactList) -> Result<Page<Cited<Artifact>>> {
        Ok(self.task(input.task).await?.board().artifacts.iter().map(cited).collect())
    }
}
