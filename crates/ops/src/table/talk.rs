use tenon_tasks::{
    Actor, Artifact, ArtifactId, Decision, Message, MessageId, ProjectName, Question, QuestionId, TaskId,
};

use crate::spec::operations;
use crate::{Cited, Document, MessageView, Page, WakeView};

operations! {
    TalkOperations;

    /// Send a message, which waits for the recipient's next turn
    "task message send" as message_send: Change for [Operator, Leader, Worker]
    MessageSend(
        task: TaskId,
        /// The message
        text: String,
    ) [
        /// leader, user, or an item's or lane's id
        #[arg(value_name = "ROLE|ITEM", value_parser = Actor::recipient)]
        to: Option<Actor>,
        /// Put it into the live turn
        #[arg(conflicts_with = "interrupt")]
        steer: bool,
        /// End the live turn first
        interrupt: bool,
    ] -> Cited<Message>;

    /// List a task's messages
    "task message list" as message_list: Read for []
    MessageList(task: TaskId) [
        /// Only so many, the latest
        #[arg(value_name = "N")]
        last: Option<u32>,
    ] -> Page<Cited<Message>>;

    /// Show a message and whether it was delivered; for a result, the report
    "task message show" as message_show: Read for []
    MessageShow(id: MessageId) -> MessageView;

    /// Show what the Leader was last told, or will be told next, and its reply
    "task wake show" as wake_show: Read for [Operator]
    WakeShow(task: TaskId) [
        /// An earlier wake, from 1
        number: Option<u32>,
    ] -> WakeView;

    /// Ask the user
    "task question ask" as question_ask: Change for [Leader], "The answer wakes you."
    QuestionAsk(
        task: TaskId,
        /// The question
        text: String,
    ) [
        /// A suggested answer
        option: Vec<String>,
    ] -> Cited<Question>;

    /// Answer a question
    "task question answer" as question_answer: Change for [Operator]
    QuestionAnswer(
        id: QuestionId,
        /// One of its options, or your own words
        answer: String,
    ) -> Cited<Question>;

    /// List a task's questions
    "task question list" as question_list: Read for []
    QuestionList(task: TaskId) -> Page<Cited<Question>>;

    /// Record a choice that later work must respect
    "task decision add" as decision_add: Change for [Leader]
    DecisionAdd(
        task: TaskId,
        /// The choice
        text: String,
    ) [
        /// The grounds
        reason: Option<String>,
    ] -> Cited<Decision>;

    /// List a task's decisions
    "task decision list" as decision_list: Read for []
    DecisionList(task: TaskId) -> Page<Cited<Decision>>;

    /// Commit a file and pin it for others to read
    "task artifact save" as artifact_save: Change for [Leader, Worker]
    ArtifactSave(
        task: TaskId,
        #[arg(help = "From the project's top")]
        path: String,
    ) [
        /// What it is
        title: Option<String>,
        /// Needed only in a task with several
        #[arg(help = "The project, if the task has several")]
        project: Option<ProjectName>,
    ] -> Cited<Artifact>;

    /// Show a pinned file
    "task artifact read" as artifact_read: Read for [Leader]
    ArtifactRead(id: ArtifactId) -> Document;

    /// List a task's pinned files
    "task artifact list" as artifact_list: Read for []
    ArtifactList(task: TaskId) -> Page<Cited<Artifact>>;
}
