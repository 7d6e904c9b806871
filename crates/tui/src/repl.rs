//! The line UI: the same commands and questions in plain lines, with no control sequence.
//!
//! On a terminal a line acts at once, as in the terminal UI. From a pipe, each line waits until the one
//! before it is done.

use std::collections::VecDeque;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::time::Instant;

use tenon_session::Answer;
use tenon_types::text;
use tokio::sync::mpsc::{Receiver, channel};

use crate::command::{self, Command, Meaning, Verb};
use crate::live::{LiveSessions, NO, QuestionKey, TYPE, UiAction, UiOptions, When};
use crate::render::Para;
use crate::signals::{Ending, Signals};
use crate::wording::{self, note};

const LINE_LIMIT: u64 = 8 << 20;

struct Repl {
    sessions: LiveSessions,
    is_terminal: bool,
    /// Lines from a pipe, whose turn has not come.
    waiting: VecDeque<String>,
    /// The open question, and when it was put.
    asked: Option<(QuestionKey, Instant)>,
    /// The output ends in the sign that asks for a line.
    is_prompting: bool,
    has_left: bool,
    /// The first message came as an argument, and its turn is waited for.
    is_on_first: bool,
}

/// Runs the line UI until the user leaves or the input ends.
pub async fn lines(options: UiOptions) -> io::Result<Ending> {
    let mut signals = Signals::watch()?.with_terminal()?;
    let is_terminal = io::stdin().is_terminal();
    let is_on_first = options.prompt.is_some() && !is_terminal;
    let (sessions, thread) = LiveSessions::new(options)?;
    thread.start()?;
    let mut repl = Repl {
        sessions,
        is_terminal,
        waiting: VecDeque::new(),
        asked: None,
        is_prompting: false,
        has_left: false,
        is_on_first,
    };
    let ended = match repl.run(&mut signals).await {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Ending::Left),
        ended => ended,
    };
    let Repl { mut sessions, waiting, is_prompting, .. } = repl;
    sessions.current_mut().returned.extend(waiting);
    let last = signals.allow(sessions.leave()).await.unwrap_or_default();
    let _ = print(is_prompting.then(Para::blank).iter().chain(&last));
    ended
}

impl Repl {
    async fn run(&mut self, signals: &mut Signals) -> io::Result<Ending> {
        let mut input = read_lines()?;
        let mut is_open = true;
        loop {
            self.is_on_first &= !self.sessions.current().is_idle();
            while !self.has_left
                && self.sessions.current().is_idle()
                && let Some(line) = self.waiting.pop_front()
            {
                self.act(line);
            }
            self.show()?;
            if self.has_left {
                return Ok(Ending::Left);
            }
            // A script that ends in /quit has asked for all before it to be done, and has no more to say.
            let will_quit = self.waiting.iter().any(|line| verb(line) == Some(Verb::Quit));
            let live = self.sessions.current_mut();
            if !is_open && !will_quit && !self.is_on_first && live.queries == 0 {
                if live.busy.is_some() && !self.is_terminal {
                    live.say([note("The input has ended. To wait for the turn, end it with /quit.")]);
                }
                return Ok(Ending::Left);
            }
            if (will_quit || !is_open) && live.question.is_some() {
                let is_inquiry = live.question.as_ref().is_some_and(|it| it.inquiry.is_some());
                let ahead = if live.is_operator() || is_inquiry {
                    ""
                } else {
                    " --allow-write and --allow-command grant ahead."
                };
                live.say([note(format!("No line follows the question, so the answer is no.{ahead}"))]);
                live.answer(Answer::NobodyToAsk);
            }
            tokio::select! {
                ending = signals.next() => {
                    let stops_turn = ending == Ending::Interrupted && self.is_terminal && self.sessions.current_mut().cancel();
                    if !stops_turn {
                        return Ok(ending);
                    }
                }
                line = input.recv(), if is_open => match line {
                    Some((line, read_at)) => self.take(line?, read_at),
                    None => is_open = false,
                },
                () = self.sessions.changed() => {}
            }
        }
    }

    fn take(&mut self, line: String, read_at: Instant) {
        self.is_prompting = false;
        let live = self.sessions.current_mut();
        let question = live.question.as_ref().filter(|_| {
            self.asked.is_some_and(|(id, at)| id == live.question_id() && at <= read_at)
                && verb(&line).is_none()
        });
        let Some(question) = question else {
            return match self.is_terminal || verb(&line) == Some(Verb::Cancel) {
                true => self.act(line),
                false => self.waiting.push_back(line),
            };
        };
        if question.inquiry.is_some() {
            let key = line.trim().parse().ok().filter(|key| *key != TYPE);
            return match key.and_then(|key| question.answer(key)).or_else(|| question.typed(&line)) {
                Some(answer) => live.answer(answer),
                None => live.say([note("Answer in one of the ways that are listed.")]),
            };
        }
        let (word, rest) = line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
        let key = match word.to_lowercase().trim_end_matches([',', ':']) {
            "yes" => Some('y'),
            "no" | "" => Some(NO),
            word => word.parse().ok(),
        };
        // "a note that…" allows nothing.
        match key.filter(|&key| key == NO || rest.is_empty()).and_then(|key| question.answer(key)) {
            Some(Answer::No(_)) if !rest.is_empty() => live.answer(Answer::No(Some(rest.trim().into()))),
            Some(answer) => live.answer(answer),
            None => {
                live.say([note("Answer with one of the letters. After n, words for the model may follow.")])
            }
        }
    }

    fn act(&mut self, line: String) {
        if line.trim().is_empty() {
            return;
        }
        match self.sessions.submit(command::meaning(&line), line, When::Now) {
            None => {}
            Some(UiAction::Quit) => self.has_left = true,
            Some(UiAction::Help) => {
                let live = self.sessions.current_mut();
                live.say(command::help(!live.is_operator()));
            }
            Some(UiAction::Sessions) => self.sessions.list_sessions(String::new()),
            Some(UiAction::Tasks) => self.sessions.list_tasks(),
        }
    }

    fn show(&mut self) -> io::Result<()> {
        let alert = self.sessions.alert.take();
        let elsewhere =
            alert.and_then(|_| self.sessions.others().iter().find(|live| live.question.is_some()));
        let elsewhere =
            elsewhere.map(|live| wording::warning(&format!("Another session asks: /use {}", live.key())));
        let live = self.sessions.current_mut();
        let mut lines = std::mem::take(&mut live.unseen);
        lines.extend(
            live.returned.drain(..).map(|line| note(format!("Not sent: {}", text::line(&line, 200)))),
        );
        lines.extend(elsewhere.into_iter().flatten());
        let is_new = self.asked.is_none_or(|(id, _)| id != live.question_id());
        let question = live.question.as_ref().filter(|_| is_new || !lines.is_empty());
        if let Some(question) = question {
            lines.extend(
                question
                    .introduction()
                    .chain([question.title_line()])
                    .chain(question.option_lines_without_field()),
            );
            self.asked = Some((live.question_id(), Instant::now()));
        }
        if !lines.is_empty() {
            print(std::mem::take(&mut self.is_prompting).then(Para::blank).iter().chain(&lines))?;
        }
        if self.is_terminal
            && !self.is_prompting
            && !self.has_left
            && (live.is_idle() || live.question.is_some())
        {
            self.is_prompting = true;
            let bell = if question.is_some() { "\x07" } else { "" };
            write!(io::stdout(), "{bell}> ").and_then(|()| io::stdout().flush())?;
        }
        Ok(())
    }
}

fn verb(line: &str) -> Option<Verb> {
    match command::meaning(line) {
        Meaning::Command(Command { verb, .. }) => Some(*verb),
        _ => None,
    }
}

fn print<'a>(lines: impl Iterator<Item = &'a Para>) -> io::Result<()> {
    io::stdout().write_all(lines.map(|line| line.text() + "\n").collect::<String>().as_bytes())
}

/// Each with the time when it was read. One that ends in a backslash goes on in the next.
fn read_lines() -> io::Result<Receiver<(io::Result<String>, Instant)>> {
    let (sender, lines) = channel(1024);
    std::thread::Builder::new().name("lines".into()).spawn(move || {
        while let Some(line) = read_line(&mut io::stdin().lock()).transpose() {
            if sender.blocking_send((line, Instant::now())).is_err() {
                return;
            }
        }
    })?;
    Ok(lines)
}

fn read_line(input: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut input = input.take(LINE_LIMIT + 1);
    let mut bytes = Vec::new();
    while input.read_until(b'\n', &mut bytes)? > 0
        && let Some(start) = bytes.strip_suffix(b"\\\n").or(bytes.strip_suffix(b"\\\r\n"))
    {
        bytes.splice(start.len().., [b'\n']);
    }
    if input.limit() == 0 {
        return Err(io::Error::other("a line is over 8 MiB; save it in the project, and attach it with @"));
    }
    Ok((!bytes.is_empty()).then(|| encoding_rs::UTF_8.decode(&bytes).0.trim_end_matches(['\n', '\r']).into()))
}
