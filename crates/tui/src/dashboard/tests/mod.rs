mod sessions;
mod tasks;

use std::time::Duration;

use crossterm::event::{Event, KeyCode};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use tempfile::TempDir;
use tenon_ops::protocol::CallerContext;

use super::*;

/// A dashboard on a store of its own. Its client can start no Controller.
struct Bench {
    home: TempDir,
    store: Store,
    client: Arc<Client>,
    dashboard: Dashboard,
    live: Vec<LiveRow>,
    size: (u16, u16),
}

impl Bench {
    async fn new() -> Self {
        let home = TempDir::new().unwrap();
        let state_dir = home.path().join("state");
        let store = Store::open(&state_dir).await.unwrap();
        let variables =
            [("PATH", std::env::var("PATH").unwrap()), ("HOME", home.path().display().to_string())];
        let variables = variables.map(|(name, value)| (name.into(), value)).into();
        let caller = CallerContext {
            variables,
            current_dir: home.path().into(),
            config_file: None,
            speaker: tenon_ops::protocol::CallerKind::User,
        };
        let client = Arc::new(Client { state_dir, caller, starter: (home.path().join("none"), Vec::new()) });
        let dashboard =
            Dashboard::new(store.clone(), client.clone(), "/here".into(), Default::default(), Pane::Live);
        Self { home, store, client, dashboard, live: Vec::new(), size: (80, 24) }
    }

    fn open(&mut self, pane: Pane) {
        self.dashboard =
            Dashboard::new(self.store.clone(), self.client.clone(), "/here".into(), Default::default(), pane);
    }

    fn screen(&mut self) -> String {
        let mut terminal = Terminal::new(TestBackend::new(self.size.0, self.size.1)).unwrap();
        let frame = terminal.draw(|frame| self.dashboard.draw(frame, &self.live)).unwrap();
        let rows = frame.buffer.content.chunks(self.size.0.max(1).into());
        rows.map(|row| row.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n")
            .collect()
    }

    async fn until(&mut self, text: &str) -> String {
        loop {
            let screen = self.screen();
            if screen.contains(text) {
                return screen;
            }
            let changed = tokio::time::timeout(Duration::from_secs(60), self.dashboard.changed()).await;
            assert!(changed.is_ok(), "no {text:?} in\n{screen}");
        }
    }

    fn press(&mut self, key: KeyCode) -> Option<DashboardAction> {
        self.dashboard.input(Event::Key(key.into()), &self.live)
    }

    /// Gives what the last key chose. A line feed is Enter.
    fn keys(&mut self, keys: &str) -> Option<DashboardAction> {
        let key = |key| if key == '\n' { KeyCode::Enter } else { KeyCode::Char(key) };
        keys.chars().fold(None, |_, typed| self.press(key(typed)))
    }
}
