//! What an interactive session asks of an agent, through the library.

use std::sync::Arc;

use serde_json::json;
use tenon_agent::{Agent, Authority, Blueprint, Config, Environment, PlainHttp, Prompt};
use tenon_engine::History;
use tenon_host::Mode;
use tenon_store::{SessionLog, Store};
use tenon_testkit::{Answer, Api, ScriptedModel};
use tenon_types::{
    Approval, Approver, CancellationToken, Compaction, Event, Fault, Grant, Observer, Progress, Status,
    Verdict, async_trait,
};
use tokio::sync::mpsc;

use crate::world::{KEY, PIXEL, World, bash, holds, lacks, read};

struct Watcher(mpsc::UnboundedSender<Progress>);

impl Observer for Watcher {
    fn observe(&self, progress: Progress) -> Result<(), Fault> {
        let _ = self.0.send(progress);
        Ok(())
    }
}

struct Absent;

#[async_trait]
impl Approver for Absent {
    async fn approve(&self, approval: Approval) -> Verdict {
        panic!("nothing should be asked: {approval:?}")
    }
}

struct Session {
    agent: Agent,
    log: Arc<SessionLog>,
    seen: mpsc::UnboundedReceiver<Progress>,
}

fn config(world: &World) -> Config {
    let variables = world.env.iter().map(|(name, value)| (name.into(), value.into())).collect();
    let mut config =
        Config::load(Environment { variables, current_dir: world.project.clone() }, None, &[]).unwrap();
    config.helper = env!("CARGO_BIN_EXE_tenon").into();
    config
}

impl Session {
    async fn new(world: &World, grants: &[Grant]) -> Self {
        let store = Store::open(&world.state).await.unwrap();
        let log = store.create_session(config(world).place().unwrap()).await.unwrap();
        Self::on(world, log.into(), grants).await
    }

    /// Starts from what the log holds.
    async fn on(world: &World, log: Arc<SessionLog>, grants: &[Grant]) -> Self {
        let config = config(world);
        let chain = config.chain(PlainHttp::Loopback).unwrap();
        let authority = Authority { grants: grants.iter().copied().collect(), ..Authority::default() };
        let blueprint =
            Blueprint::interactive(&config, &chain, log.place(), &authority, Arc::new(Absent)).unwrap();
        let blueprint = blueprint.checkpointed(log.id());
        let history = log.store().fold(log.id(), History::apply).await.unwrap().0;
        let (watcher, seen) = mpsc::unbounded_channel();
        let watcher = Some(Arc::new(Watcher(watcher)) as Arc<dyn Observer>);
        let agent = Agent::start(blueprint, chain.model(&config.providers()), log.clone(), watcher, history);
        Self { agent, log, seen }
    }

    async fn ask(&mut self, text: &str, files: &[&str], skill: Option<&str>) -> Vec<String> {
        let files = files.iter().map(Into::into).collect();
        let prompt = Prompt { text: text.into(), files, skill: skill.map(Into::into), ..Prompt::default() };
        let outcome = self.agent.ask(prompt, &CancellationToken::new()).await.unwrap();
        assert_eq!((outcome.result.status, outcome.result.error), (Status::Completed, None));
        outcome.observations.warnings
    }

    async fn events(&self) -> Vec<Event> {
        self.log.store().fold(self.log.id(), Vec::push).await.unwrap().0
    }
}

#[tokio::test]
async fn output_is_shown_masked_and_in_small_pieces_while_the_command_runs() {
    let mut world = World::new();
    world.env.insert("DATABASE".into(), "postgres://app:Passw0rd-123@db".into());
    world.fields = json!({"sandbox": {"env": ["DATABASE"]}});
    let command = "printf '%s' ${DATABASE:0:20}; until [ -e go ]; do sleep 0.01; done; \
                   printf '%s \\377\\n' ${DATABASE:20}; yes";
    let _model = world.serve(ScriptedModel::play(vec![bash(command)]));
    let Session { mut agent, mut seen, .. } = Session::new(&world, &[Grant::Command]).await;
    let (cancel, mut shown) = (CancellationToken::new(), String::new());
    let watch = async {
        while shown.len() < 40_000 {
            if let Progress::Output { text, .. } = seen.recv().await.unwrap() {
                assert!(text.len() <= 16 * 1024);
                shown += &text;
                world.write("go", "");
            }
        }
        cancel.cancel();
    };
    let (outcome, ()) = tokio::join!(agent.turn("go", &cancel), watch);
    assert_eq!(outcome.unwrap().result.status, Status::Cancelled);
    assert!(shown.starts_with("postgres://app:[masked:DATABASE]@db \u{fffd}\n"), "{:.80}", shown);
}

#[tokio::test]
async fn attachments_reach_every_api_and_survive_a_resume() {
    for api in Api::ALL {
        let mut world = World::new();
        world.api = api;
        world.fields = json!({"permissions": {"deny": ["denied.txt"]}});
        world.write("src/a.txt", format!("alpha {KEY}\n"));
        world.write("shot.png", PIXEL);
        ["denied.txt", ".env", "../outside.txt"]
            .iter()
            .for_each(|name| drop(world.write(name, "hidden words")));
        world.write(".agents/skills/ship/SKILL.md", "---\ndescription: Ships it.\n---\nTag, then push.");
        let model = world.serve(ScriptedModel::play(Vec::new()));
        let mut session = Session::new(&world, &[]).await;
        let skills = session.agent.skills().await;
        assert_eq!(
            skills.iter().map(|it| (&*it.name, &*it.description)).collect::<Vec<_>>(),
            [("ship", "Ships it.")]
        );

        let files = ["src/a.txt", "src", ".env", "denied.txt", "../outside.txt", "absent", "shot.png", "src"];
        let warnings = session.ask("Look at @src/a.txt", &files, Some("ship")).await;
        assert_eq!(warnings.len(), 4, "{warnings:?}");
        let mut resumed = Session::on(&world, session.log, &[]).await;
        holds(&resumed.ask("Again", &[], Some("absent")).await[0], &["Did not attach the skill absent"]);
        for request in model.requests() {
            holds(
                &request.user_texts.join("\n"),
                &["alpha [masked:TEST_API_KEY]", "attached \"src\"", "Tag, then push."],
            );
            lacks(&request.raw, &[KEY, "hidden words"]);
            assert_eq!(request.raw.matches("iVBORw0KGgo").count(), 1);
        }
        let events = resumed.events().await;
        assert!(
            events
                .iter()
                .any(|it| matches!(it, Event::TurnStarted { prompt, .. } if prompt == "Look at @src/a.txt"))
        );
    }
}

#[tokio::test]
async fn attachments_give_way_to_the_window_and_to_the_limit_on_images() {
    let mut world = World::new();
    world.fields = json!({"contextBytes": 200_000});
    let names: Vec<_> = (0..25).flat_map(|n| [format!("{n}.png"), format!("{n}.txt")]).collect();
    for pair in names.chunks(2) {
        world.write(&pair[0], PIXEL);
        world.write(&pair[1], "a line of some text\n".repeat(1000));
    }
    let model = world.serve(ScriptedModel::play(Vec::new()));
    let mut session = Session::new(&world, &[]).await;
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    session.ask("Pictures", &names.iter().copied().step_by(2).collect::<Vec<_>>(), None).await;
    assert_eq!(model.wait_for(1).raw.matches("iVBORw0KGgo").count(), 10);
    let warnings = session.ask("All", &[&names[..], &["README.md"]].concat(), None).await;
    assert_eq!(warnings, ["Attached only the first 50 files"]);
    let last = model.requests().pop().unwrap();
    assert!(last.size < 200_000);
    holds(&last.user_texts.join("\n"), &["attached \"24.txt\"", "did not fit the context window"]);
}

#[test]
fn the_picker_gets_hidden_files_but_not_ignored_ones() {
    let world = World::new();
    world.write(".gitignore", "target\n");
    ["target/a", "src/b.rs"].iter().for_each(|name| drop(world.write(name, "")));
    let files = |limit| json!(tenon_host::project_files(&world.project, limit));
    assert_eq!((files(9), files(1)), (json!([".gitignore", "README.md", "src/b.rs"]), json!([".gitignore"])));
}

#[tokio::test]
async fn compaction_on_request_is_recorded_and_needs_no_model() {
    for (summary, wanted) in [
        (Answer::text("THE GIST").with_usage(70, 7), "THE GIST"),
        (Answer::error(400, "No"), "You called Read"),
    ] {
        let world = World::new();
        world.write("long.txt", "a long line\n".repeat(1000));
        let model =
            world.serve(ScriptedModel::play(vec![read("long.txt"), Answer::text("Read it."), summary]));
        let (mut session, cancel) = (Session::new(&world, &[]).await, CancellationToken::new());
        assert!(!session.agent.compact(None, &cancel).await.unwrap());
        assert!(session.agent.context().parts.iter().any(|part| part.name == "tool definitions"));
        session.ask("Read", &[], None).await;
        let before = session.agent.context().used_bytes;
        assert!(session.agent.compact(Some("the lines"), &cancel).await.unwrap());
        assert!(!session.agent.compact(None, &cancel).await.unwrap());
        holds(&model.wait_for(3).raw, &["dwell on this: the lines"]);

        let after = session.agent.context().used_bytes;
        session.agent.close().await;
        let sizes = std::iter::from_fn(|| session.seen.try_recv().ok()).filter_map(|it| match it {
            Progress::Context { used_bytes, .. } => Some(used_bytes),
            _ => None,
        });
        assert!(after < before - 10_000 && sizes.collect::<Vec<_>>().ends_with(&[before, after]));
        let Some(Event::Compacted(Compaction::Summary { usage, .. })) = session.events().await.pop() else {
            panic!()
        };
        assert_eq!(usage.output_tokens, (wanted == "THE GIST").then_some(7));
        Session::on(&world, session.log, &[]).await.ask("Go on", &[], None).await;
        holds(&model.wait_for(4).raw, &[wanted, "Read it."]);
    }
}

#[tokio::test]
async fn another_model_gets_its_own_key_and_window_and_the_jobs_stay() {
    const OTHER_KEY: &str = "other-key-0123456789";
    let mut world = World::new();
    let key_file = world.write(world.home.join("key"), OTHER_KEY);
    world.write("leak.txt", OTHER_KEY);
    let job = Answer::call("Bash", json!({"command": "sleep 600", "background": true}));
    let other = ScriptedModel::play(vec![read("leak.txt")]);
    let preset = json!({
        "adapter": "messages", "endpoint": other.url(Api::Messages), "contextTokens": 50_000,
        "credentialRef": format!("file:{}", key_file.display()),
    });
    world.fields = json!({"headers": {"x-own": "mine"}, "providers": {"other": preset}});
    let _first = world.serve(ScriptedModel::play(vec![job]));
    let mut session = Session::new(&world, &[Grant::Command]).await;
    session.ask("Start", &[], None).await;

    let config = config(&world).with_model("Other/big").unwrap();
    session.agent.set_model(&config, &config.chain(PlainHttp::Loopback).unwrap()).unwrap();
    assert_eq!(json!(session.agent.context().window), json!({"tokens": 50_000}));
    session.ask("Go on", &[], None).await;
    let request = other.wait_for(2);
    assert_eq!((&request.body["model"], &*request.headers["x-api-key"]), (&json!("big"), OTHER_KEY));
    lacks(&json!(request.headers), &[KEY, "mine"]);
    holds(request.tool_results.last().unwrap(), &["[masked:API_KEY]"]);
    assert!(session.agent.has_processes());

    let primary = |config: Config| config.chain(PlainHttp::Loopback).unwrap().primary;
    assert_eq!(primary(config.with_model("org/small").unwrap()).name, "other/org/small");
    let own = primary(self::config(&world).with_model("org/small").unwrap()).endpoint;
    assert_eq!((&*own.model, own.headers.len()), ("org/small", 1));

    world.fields = json!({"credentialRef": format!("file:{}", world.project.join("leak.txt").display())});
    let _model = world.serve(ScriptedModel::play(Vec::new()));
    let exposed = self::config(&world);
    let refusal = session.agent.set_model(&exposed, &exposed.chain(PlainHttp::Loopback).unwrap());
    holds(&refusal.unwrap_err(), &["could read the key"]);
}

#[tokio::test]
async fn a_typed_command_asks_nobody_and_reaches_the_model_as_user_text() {
    for (api, grants) in Api::ALL.into_iter().zip([&[][..], &[Grant::Command], &[Grant::Write]]) {
        let mut world = World::new();
        (world.api, world.fields) = (api, json!({"tools": ["read"]}));
        let model = world.serve(ScriptedModel::play(Vec::new()));
        let (mut session, cancel) = (Session::new(&world, grants).await, CancellationToken::new());
        let outcome = session.agent.shell("echo made | tee a; exit 3", &cancel).await.unwrap();
        assert_eq!(
            (outcome.result.status, outcome.result.changed_files),
            (Status::Completed, vec![world.project.join("a")])
        );
        let kinds: Vec<_> = session.events().await.iter().map(|event| json!(event)["type"].clone()).collect();
        assert_eq!(kinds, ["turn_started", "user_called", "call_started", "call_finished", "turn_finished"]);

        session.agent.permissions().set_mode(Mode::ReadOnly).await;
        session.agent.shell("cat a; touch b", &cancel).await.unwrap();
        assert!(!world.has("b") && model.requests().is_empty());
        Session::on(&world, session.log, grants).await.ask("And now?", &[], None).await;
        let request = model.wait_for(1);
        holds(
            &request.user_texts.join("\n"),
            &["$ echo made | tee a; exit 3\nError: Exit code 3\nmade", "$ cat a; touch b"],
        );
        lacks(&request.raw, &["!echo", "\"assistant\"", "changed your permissions"]);
    }
}

#[tokio::test]
async fn a_typed_command_that_never_ended_blocks_the_resume() {
    let world = World::new();
    let _model = world.serve(ScriptedModel::play(Vec::new()));
    let (Session { mut agent, log, mut seen }, cancel) =
        (Session::new(&world, &[]).await, CancellationToken::new());
    tokio::select! {
        _ = agent.shell("echo started; sleep 600", &cancel) => panic!("it ended"),
        () = async { while !matches!(seen.recv().await.unwrap(), Progress::Output { .. }) {} } => {}
    }
    drop(agent);
    let refusal = Session::on(&world, log, &[]).await.agent.shell("true", &cancel).await.unwrap_err();
    holds(&refusal, &["sleep 600", "effects are unknown"]);
}

#[tokio::test]
async fn a_typed_command_can_be_undone() {
    let world = World::new();
    let _model = world.serve(ScriptedModel::play(Vec::new()));
    let mut session = Session::new(&world, &[]).await;
    session.agent.shell("rm README.md", &CancellationToken::new()).await.unwrap();
    assert!(!world.has("README.md"));
    session.agent.close().await;
    drop(session);
    world.ok(&["undo", "--yes"]);
    assert_eq!(world.read("README.md"), "a small project\n");
}
