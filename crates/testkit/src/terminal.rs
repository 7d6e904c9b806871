//! A program in a pseudo-terminal, and what that terminal shows.

use std::io::{Read, Write};
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

const PATIENCE: Duration = Duration::from_secs(60);
const FRAME_START: &[u8] = b"\x1b[?2026h";
const SCROLLBACK: usize = 5000;
/// What programs ask of a terminal, with the answers of a plain one.
const QUERIES: [(&str, &str); 4] = [
    ("\x1b[6n", "\x1b[1;1R"),
    ("\x1b]10;?", "\x1b]10;rgb:ffff/ffff/ffff\x1b\\"),
    ("\x1b]11;?", "\x1b]11;rgb:0000/0000/0000\x1b\\"),
    ("\x1b[c", "\x1b[?62c"),
];

/// The program is killed when this is dropped.
pub struct Terminal {
    child: Box<dyn Child + Send + Sync>,
    pty: Box<dyn MasterPty + Send>,
    keyboard: Arc<Mutex<Box<dyn Write + Send>>>,
    output: Arc<(Mutex<Output>, Condvar)>,
}

struct Output {
    parser: vt100::Parser,
    bytes: Vec<u8>,
    read_at: Instant,
    has_ended: bool,
}

impl Terminal {
    /// The program gets only the variables that the command sets.
    pub fn run(command: &Command, cols: u16, rows: u16) -> Self {
        let pair =
            native_pty_system().openpty(PtySize { rows, cols, ..PtySize::default() }).expect("a terminal");
        let mut builder = CommandBuilder::new(command.get_program());
        builder.args(command.get_args());
        builder.cwd(command.get_current_dir().expect("a folder"));
        builder.env_clear();
        command.get_envs().for_each(|(name, value)| builder.env(name, value.unwrap_or_default()));
        let parser = vt100::Parser::new(rows, cols, SCROLLBACK);
        let output = Arc::new((
            Mutex::new(Output { parser, bytes: Vec::new(), read_at: Instant::now(), has_ended: false }),
            Condvar::new(),
        ));
        let keyboard = Arc::new(Mutex::new(pair.master.take_writer().expect("a keyboard")));
        let mut reader = pair.master.try_clone_reader().expect("a screen");
        let shown = output.clone();
        let answers = keyboard.clone();
        std::thread::spawn(move || {
            let mut bytes = [0; 1 << 16];
            while let Ok(length @ 1..) = reader.read(&mut bytes) {
                let text = String::from_utf8_lossy(&bytes[..length]);
                for (_, answer) in QUERIES.iter().filter(|(query, _)| text.contains(query)) {
                    let _ = lock(&answers).write_all(answer.as_bytes());
                }
                let mut output = lock(&shown.0);
                output.read_at = Instant::now();
                output.parser.process(&bytes[..length]);
                output.bytes.extend(&bytes[..length]);
                shown.1.notify_all();
            }
            lock(&shown.0).has_ended = true;
            shown.1.notify_all();
        });
        let child = pair.slave.spawn_command(builder).expect("the program starts");
        Self { child, pty: pair.master, keyboard, output }
    }

    pub fn id(&self) -> u32 {
        self.child.process_id().expect("a process")
    }

    pub fn press(&self, keys: &str) {
        lock(&self.keyboard).write_all(keys.as_bytes()).expect("the keys are taken");
    }

    pub fn paste(&self, text: &str) {
        self.press(&format!("\x1b[200~{}\x1b[201~", text.replace('\n', "\r")));
    }

    #[track_caller]
    pub fn press_at(&self, words: &str, keys: &str) {
        self.shows(words);
        self.press(keys);
    }

    pub fn resize(&self, cols: u16, rows: u16) {
        lock(&self.output.0).parser.screen_mut().set_size(rows, cols);
        self.pty.resize(PtySize { rows, cols, ..PtySize::default() }).expect("a new size");
    }

    /// Waits for a whole frame of which the condition holds, and says when it arrived.
    #[track_caller]
    pub fn wait_for(&self, what: &str, mut condition: impl FnMut(&vt100::Screen) -> bool) -> Instant {
        let mut is_met = false;
        let waits = |output: &mut Output| {
            let marks = output.bytes.windows(FRAME_START.len()).rev().take(1 << 16);
            let is_in_frame =
                marks.into_iter().find(|mark| mark.starts_with(b"\x1b[?2026")) == Some(FRAME_START);
            is_met = !is_in_frame && condition(output.parser.screen());
            !is_met && !output.has_ended
        };
        let (output, _) =
            self.output.1.wait_timeout_while(lock(&self.output.0), PATIENCE, waits).expect("no panic");
        assert!(is_met, "waited in vain until {what}:\n{}", output.parser.screen().contents());
        output.read_at
    }

    /// The first frame of which the condition holds.
    #[track_caller]
    pub fn until(&self, what: &str, mut condition: impl FnMut(&vt100::Screen) -> bool) -> vt100::Screen {
        let mut found = None;
        self.wait_for(what, |screen| {
            found = condition(screen).then(|| screen.clone());
            found.is_some()
        });
        found.expect("the frame")
    }

    /// Waits until the words are on the screen, and gives all that is.
    #[track_caller]
    pub fn shows(&self, words: &str) -> String {
        self.until(&format!("{words:?} is shown"), |screen| screen.contents().contains(words)).contents()
    }

    /// The scrollback and the screen.
    pub fn lines(&self) -> Vec<String> {
        let mut screen = lock(&self.output.0).parser.screen().clone();
        screen.set_scrollback(SCROLLBACK);
        let mut lines = Vec::new();
        for back in (0..=screen.scrollback()).rev() {
            screen.set_scrollback(back);
            lines.extend(screen.rows(0, u16::MAX).take(if back == 0 { usize::MAX } else { 1 }));
        }
        lines
    }

    /// All that the program has written.
    pub fn written(&self) -> String {
        String::from_utf8_lossy(&lock(&self.output.0).bytes).into()
    }

    /// Whether the terminal echoes and edits lines, as a shell leaves it.
    pub fn is_cooked(&self) -> bool {
        let wanted = libc::ECHO | libc::ICANON;
        self.pty.get_termios().is_some_and(|modes| modes.local_flags.bits() & wanted == wanted)
    }

    /// What it leaves on the screen.
    #[track_caller]
    pub fn exits(&mut self, code: u32) -> String {
        let waited =
            self.output.1.wait_timeout_while(lock(&self.output.0), PATIENCE, |output| !output.has_ended);
        let (output, time) = waited.expect("no panic");
        let shown = output.parser.screen().contents();
        drop(output);
        assert!(!time.timed_out(), "the program did not end:\n{shown}");
        assert_eq!(self.child.wait().expect("an exit").exit_code(), code, "{shown}");
        shown
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = self.child.kill().and_then(|()| self.child.wait());
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
