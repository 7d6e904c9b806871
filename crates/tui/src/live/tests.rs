use tenon_agent::{Config, Environment, PlainHttp};
use tenon_ops::protocol::{CallerContext, CallerKind};
use tenon_session::{Answer, Request, UndoPart};

use super::*;

#[tokio::test]
async fn a_request_of_another_client_is_shown_and_its_question_can_be_answered() {
    let home = tempfile::TempDir::new().unwrap();
    let current_dir = home.path().to_owned();
    let variables = vec![("TENON_HOME".into(), home.path().join("home").into())];
    let environment = Environment { variables, current_dir: current_dir.clone() };
    let config = Config::load(environment, None, &[]).unwrap();
    let speaker = CallerKind::User;
    let caller = CallerContext { variables: Default::default(), current_dir, config_file: None, speaker };
    let tasks = tenon_ops::Client { state_dir: home.path().into(), caller, starter: Default::default() };
    let (mut ui, thread) = LiveSessions::new(UiOptions {
        chain: Ok(tenon_agent::Chain::fake()),
        http: PlainHttp::Loopback,
        authority: Default::default(),
        place: config.place().unwrap(),
        stored: None,
        prompt: None,
        tasks: tasks.into(),
        operator: None,
        config,
    })
    .unwrap();
    thread.start().unwrap();
    let other = ui.current().session.clone();
    other.request(session::message("from elsewhere"));
    other.request(Request::Undo(None));
    while ui.current().question.is_none() {
        ui.changed().await;
    }
    assert!(ui.current().busy.is_some());
    assert!(ui.current().unseen.iter().any(|line| line.text() == "› from elsewhere"));
    ui.current_mut().answer(Answer::Undo(UndoPart::Conversation));
    while ui.current().key() == 1 || !ui.current().is_idle() {
        ui.changed().await;
    }
    assert_eq!(ui.current().returned, ["from elsewhere"]);
}
