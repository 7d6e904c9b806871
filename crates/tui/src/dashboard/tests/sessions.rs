use tenon_store::SessionLog;
use tenon_types::Event::{ModelReplied, TurnStarted};
use tenon_types::{Place, Recorder, Reply, Setup, TurnId, Window};

use super::*;

fn three_live() -> Vec<LiveRow> {
    let row = |key, title: &str, state, unread| LiveRow {
        key,
        id: None,
        title: title.into(),
        state,
        unread,
        pinned: false,
        current: key == 2,
        model: "local/tiny".into(),
        used_at: LastUse {
            order: std::time::Instant::now() - Duration::from_secs(key as u64),
            time: Timestamp::now() - Duration::from_secs(600 * key as u64),
        },
    };
    vec![
        row(1, "Write the docs", LiveState::Working, 3),
        row(2, "Fix the parser", LiveState::Idle, 0),
        row(3, "Bump \x1b[2J versions", LiveState::Asking, 1),
    ]
}

fn order(bench: &mut Bench) -> Vec<usize> {
    bench.screen();
    bench.dashboard.live.rows.iter().map(|row| row.key).collect()
}

async fn store(bench: &Bench, root: &str, prompt: &str, reply: &str) -> SessionId {
    let log = bench.store.create_session(Place { root: root.into(), cwd: root.into() }).await.unwrap();
    talk(&log, prompt, reply).await;
    log.id().clone()
}

async fn talk(log: &SessionLog, prompt: &str, reply: &str) {
    let (model, grants) = ("local/tiny".into(), Default::default());
    let setup = Setup { model, grants, window: Window::Bytes(1), system_bytes: 0, tool_bytes: 0 };
    let started = TurnStarted { turn_id: TurnId::random(), prompt: prompt.into(), setup };
    log.record(&[started, ModelReplied(Reply { text: reply.into(), ..Reply::default() })]).await.unwrap();
}

#[tokio::test]
async fn a_small_terminal_gets_one_pane() {
    let mut bench = Bench::new().await;
    (bench.live, bench.size) = (three_live(), (50, 15));
    let expected = "\
[Live]?1   Stored   Tasks   tab for the next
━ Live sessions by last use ━━━━━━━━━━━━━━━━━━━━━━
  ● Write the docs                 3 new  working
› ○ Fix the parser               current     idle
  ? Bump ␛[2J versions             1 new     asks
\n\n\n\n\n\n\n
 enter switch  n new  p pin  r rename  x close
 / filter  s sort  → details  esc back
";
    assert_eq!(bench.screen(), expected);
    bench.press(KeyCode::Right);
    let detail = bench.screen();
    assert!(detail.contains("━ Fix the parser ━") && !detail.contains("Write the docs"), "{detail}");
    assert_eq!([bench.press(KeyCode::Esc), bench.press(KeyCode::Esc)], [None, Some(DashboardAction::Leave)]);
}

#[tokio::test]
async fn live_sessions_are_sorted_pinned_and_filtered_under_a_steady_selection() {
    let mut bench = Bench::new().await;
    bench.live = three_live();
    assert_eq!(order(&mut bench), [1, 2, 3]);
    bench.keys("s");
    assert_eq!(order(&mut bench), [3, 1, 2]);
    assert_eq!(bench.keys("sp"), Some(DashboardAction::Pin(2)));
    assert_eq!(order(&mut bench), [3, 2, 1]);
    bench.live[1].pinned = true;
    assert_eq!(order(&mut bench), [2, 3, 1]);
    assert_eq!(bench.keys("r!\n"), Some(DashboardAction::Rename(2, "Fix the parser!".into())));
    assert_eq!(bench.keys("/docs\n"), Some(DashboardAction::Switch(1)));
    assert_eq!(bench.keys("/zz\n"), None);
    assert!(bench.screen().contains("No live session matches."));
}

#[tokio::test]
async fn closing_a_session_in_a_turn_asks_first() {
    let mut bench = Bench::new().await;
    bench.live = three_live();
    assert_eq!(bench.keys("x"), Some(DashboardAction::Close(2)));
    assert_eq!(bench.keys("kx"), None);
    assert!(bench.screen().contains("Cancel that and close it?"));
    assert_eq!(bench.keys("n"), None);
    assert_eq!(bench.keys("xy"), Some(DashboardAction::Close(1)));
}

#[tokio::test]
async fn a_search_covers_this_project_or_all_and_enter_opens_only_its_answer() {
    let mut bench = Bench::new().await;
    let wanted = store(&bench, "/here", "First", "the walrus is back").await;
    store(&bench, "/here", "Second", "a wall").await;
    store(&bench, "/there", "Third", "another walrus").await;
    bench.open(Pane::Stored);
    assert!(!bench.until("• a wall").await.contains("Third"));
    assert_eq!(bench.keys("/walrus\n"), None);
    assert!(!bench.until("• the walrus is back").await.contains("Second"));
    assert_eq!(bench.keys("\n"), Some(DashboardAction::Open(wanted.clone())));
    bench.live = vec![LiveRow { id: Some(wanted), ..three_live().remove(0) }];
    assert_eq!(bench.keys("\n"), Some(DashboardAction::Switch(1)));
    bench.keys("a");
    assert!(bench.until("Third").await.contains("there"));
    bench.dashboard.input(Event::Paste("x\ny".into()), &bench.live);
    assert!(bench.until("No session has this text.").await.contains("Search walrusx y"));
}

#[tokio::test]
async fn scrolling_reads_further_pages_even_if_the_list_has_changed() {
    let mut bench = Bench::new().await;
    let mut ids = Vec::new();
    for number in 0..70 {
        ids.push(store(&bench, "/here", &format!("Prompt {number}."), "ok").await);
    }
    bench.open(Pane::Stored);
    bench.until("1 of 60+").await;
    talk(&bench.store.own_session(&ids[10]).await.unwrap(), "Again", "ok").await;
    bench.keys("G");
    bench.until(" of 70 ").await;
    assert_eq!(bench.keys("G\n"), Some(DashboardAction::Open(ids[0].clone())));
}

#[tokio::test]
async fn a_refused_title_is_given_back_and_a_good_one_is_saved() {
    let mut bench = Bench::new().await;
    let id = store(&bench, "/here", "First", "ok").await;
    bench.open(Pane::Stored);
    bench.until("First").await;
    bench.keys(&format!("r{}\n", "n".repeat(201)));
    assert!(bench.until("✗ A title has").await.contains("Title nnn"));
    bench.press(KeyCode::Backspace);
    bench.keys("\n");
    bench.until("─ nnn").await;
    assert_eq!(bench.store.session(&id).await.unwrap().title, Some("n".repeat(200)));
}

#[tokio::test]
async fn every_size_can_be_drawn_in_every_state() {
    let mut bench = Bench::new().await;
    store(&bench, "/here", "修好了", "ok").await;
    bench.live = three_live();
    bench.open(Pane::Stored);
    bench.until("• ok").await;
    for keys in ["l", "j", "1", "kx", "n3", "2/修"] {
        bench.keys(keys);
        for size in [0, 1, 12, 13, 30, 60, 120]
            .into_iter()
            .flat_map(|width| [0, 4, 5, 20, 24].map(|height| (width, height)))
        {
            bench.size = size;
            assert_eq!(bench.screen().trim().is_empty(), size.0 < 12 || size.1 < 4, "{size:?}");
        }
    }
}
