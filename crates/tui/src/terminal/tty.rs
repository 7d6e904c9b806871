//! Having the terminal: its modes, its input, and giving it back however Tenon ends.

use std::io::{self, Write};
use std::sync::mpsc::{Sender, channel};
use std::time::Instant;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// Bracketed paste, focus reports, and the keyboard protocol that tells Shift-Enter from Enter. Nothing
/// is asked of the terminal, so no answer is waited for.
const ENTER: &str = "\x1b[?2004h\x1b[?1004h\x1b[>1u";
const LEAVE: &str = "\x1b[<u\x1b[?1004l\x1b[?2004l\x1b[?2026l\x1b[?7h\x1b[0m\x1b[?25h";
/// The second screen has a keyboard mode of its own.
const SECOND_SCREEN: &str = "\x1b[?1049h\x1b[>1u\x1b[2J";
const FIRST_SCREEN: &str = "\x1b[<u\x1b[?1049l";

pub fn write(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
}

/// The terminal is Tenon's for as long as this lives.
pub struct Modes(());

impl Modes {
    pub fn enter() -> io::Result<Self> {
        enable_raw_mode()?;
        let modes = Self(());
        write(ENTER).map(|()| modes)
    }
}

impl Drop for Modes {
    fn drop(&mut self) {
        let _ = write(LEAVE);
        let _ = disable_raw_mode();
    }
}

/// The screen that has no scrollback.
pub struct SecondScreen(());

impl SecondScreen {
    pub fn enter() -> io::Result<Self> {
        write(SECOND_SCREEN).map(|()| Self(()))
    }
}

impl Drop for SecondScreen {
    fn drop(&mut self) {
        let _ = write(FIRST_SCREEN);
    }
}

/// A panic of this thread then ends the process, with its message on a sane terminal.
pub fn restore_on_panic() {
    let report = std::panic::take_hook();
    let this = std::thread::current().id();
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().id() != this {
            return report(panic);
        }
        let _ = write(&format!("{FIRST_SCREEN}{LEAVE}\r\n"));
        let _ = disable_raw_mode();
        report(panic);
        std::process::exit(101);
    }));
}

pub struct Input {
    pub event: Event,
    pub read_at: Instant,
    /// After a key that may lend the terminal to another program, nothing is read until this is dropped.
    _hold: Option<Sender<()>>,
}

/// Reads on a thread of its own, which sleeps until there is input.
pub fn inputs() -> io::Result<UnboundedReceiver<Input>> {
    let (sender, inputs) = unbounded_channel();
    std::thread::Builder::new().name("keys".into()).spawn(move || {
        while let Ok(event) = crossterm::event::read() {
            let (hold, released) = channel();
            let hold = match event {
                Event::Key(KeyEvent { kind: KeyEventKind::Release, .. }) => continue,
                Event::Key(key) if is_control(key, 'g') || is_control(key, 'z') => Some(hold),
                _ => None,
            };
            let waits = hold.is_some();
            if sender.send(Input { event, read_at: Instant::now(), _hold: hold }).is_err() {
                return;
            }
            if waits {
                let _ = released.recv();
            }
        }
    })?;
    Ok(inputs)
}

pub fn is_control(key: KeyEvent, letter: char) -> bool {
    key.code == KeyCode::Char(letter) && key.modifiers.contains(KeyModifiers::CONTROL)
}
