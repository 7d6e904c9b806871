//! The session runtime, as a front end that only has JSON would use it.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tenon_agent::{Config, Environment, PlainHttp};
use tenon_session::{
    Answer, Client, Command, Question, QuestionId, Reply, Request, Runtime, Session, SessionKind,
    SessionSpec, UndoPart, Update,
};
use tenon_testkit::ScriptedModel;
use tenon_types::Status;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::world::{World, call};

fn through_json<T: Serialize + DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

struct Forward(UnboundedSender<Update>);

impl Client for Forward {
    fn update(&self, update: Update) {
        let _ = self.0.send(through_json(&update));
    }
}

struct Remote {
    session: Session,
    client: Arc<dyn Client>,
    updates: UnboundedReceiver<Update>,
}

impl Remote {
    fn attach(session: &Session) -> Self {
        let (sender, updates) = unbounded_channel();
        let client: Arc<dyn Client> = Arc::new(Forward(sender));
        session.attach(Arc::clone(&client));
        Self { session: session.clone(), client, updates }
    }

    fn request(&self, request: Request) {
        self.session.send(through_json(&Command::Request(request)));
    }

    async fn answers(&self, id: QuestionId, answer: Answer) -> bool {
        self.session.send(through_json(&Command::Answer(id, answer))).reply().await.is_ok()
    }

    async fn until<T>(&mut self, wanted: impl Fn(Update) -> Option<T>) -> T {
        loop {
            if let Some(found) = wanted(self.updates.recv().await.unwrap()) {
                return found;
            }
        }
    }

    async fn question(&mut self) -> (QuestionId, Question) {
        self.until(|it| if let Update::Asked(id, question) = it { Some((id, question)) } else { None }).await
    }

    async fn reply(&mut self) -> Reply {
        self.until(|it| if let Update::Ended(_, reply) = it { Some(reply.unwrap()) } else { None }).await
    }

    async fn status(&mut self) -> Status {
        self.reply().await.into_outcome().unwrap().result.status
    }
}

/// A session whose model asks to write the file `made`.
fn open(world: &World) -> (Session, ScriptedModel) {
    let model =
        world.serve(ScriptedModel::play(vec![call("Write", json!({"path": "made", "content": "x"}))]));
    let variables = world.env.iter().map(|(name, value)| (name.into(), value.into())).collect();
    let mut config =
        Config::load(Environment { variables, current_dir: world.project.clone() }, None, &[]).unwrap();
    config.helper = world.binary.clone();
    let (chain, place) = (config.chain(PlainHttp::Loopback), config.place().unwrap());
    let runtime = Runtime::new(tokio::runtime::Handle::current(), None);
    (Session::open(&runtime, SessionSpec::new(SessionKind::Interactive, config, chain, place)), model)
}

fn message(text: &str) -> Request {
    Request::Message { text: text.into(), skill: None }
}

#[tokio::test]
async fn every_client_gets_a_question_also_a_late_one_and_the_first_answer_counts() {
    let world = World::new();
    let (session, _model) = open(&world);
    let mut first = Remote::attach(&session);
    first.request(message("go"));
    let (id, question) = first.question().await;
    assert!(matches!(question, Question::Approval(_)));
    let mut late = Remote::attach(&session);
    assert_eq!(late.question().await.0, id);
    assert!(!late.answers(id, Answer::Undo(UndoPart::Files)).await);
    assert!(late.answers(id, Answer::Yes).await);
    assert!(!first.answers(id, Answer::No(None)).await);
    let closed =
        first.until(|it| if let Update::QuestionClosed(_, answer) = it { answer } else { None }).await;
    assert_eq!(
        (closed, first.status().await, late.status().await),
        (Answer::Yes, Status::Completed, Status::Completed)
    );
    assert!(world.has("made"));

    session.detach(&first.client);
    late.request(Request::Undo(None));
    let (id, _) = late.question().await;
    assert!(late.answers(id, Answer::Undo(UndoPart::Both)).await);
    let (fork, prompt) = late
        .until(|it| if let Update::Rewound { fork, prompt, .. } = it { Some((fork, prompt)) } else { None })
        .await;
    assert_eq!((fork.turns, &*prompt, world.has("made")), (0, "go", false));
    assert!(first.updates.try_recv().is_err());
    session.close().await;
    assert!(session.request(message("more")).reply().await.is_err());
}

#[tokio::test]
async fn a_cancellation_withdraws_the_question_and_skips_what_waits() {
    let world = World::new();
    let (session, model) = open(&world);
    let mut client = Remote::attach(&session);
    client.request(message("go"));
    client.request(message("never"));
    let (id, _) = client.question().await;
    session.send(Command::Cancel(None));
    let answer =
        client.until(|it| if let Update::QuestionClosed(_, answer) = it { Some(answer) } else { None });
    assert_eq!(answer.await, None);
    assert!(!client.answers(id, Answer::Yes).await);
    assert_eq!(client.status().await, Status::Cancelled);
    assert!(matches!(client.reply().await, Reply::Skipped));
    assert_eq!((world.has("made"), model.requests().len()), (false, 1));
    session.close().await;
}
