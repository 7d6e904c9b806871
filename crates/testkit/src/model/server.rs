//! The server: one thread for each connection, and just enough HTTP/1.1.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use super::answer::{Answer, Ending};
use super::history::{self, Client};
use super::request::{Api, Request};

/// Turns a test that would hang into one that fails.
const PATIENCE: Duration = Duration::from_secs(60);

type Policy = Box<dyn FnMut(&Request) -> Answer + Send>;

/// Serves until it is dropped.
///
/// A request that the real provider would refuse gets a 400 and is noted as a violation, as is a panic
/// in the policy. Dropping the server with violations that were not taken fails the test.
pub struct ScriptedModel {
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    client: Client,
    policy: Mutex<Policy>,
    state: Mutex<State>,
    arrival: Condvar,
}

#[derive(Default)]
struct State {
    requests: Vec<Request>,
    violations: Vec<String>,
    routes: BTreeMap<String, Vec<Answer>>,
    /// The open connections, by number.
    connections: BTreeMap<usize, Arc<TcpStream>>,
    closed: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ScriptedModel {
    /// Lets `policy` answer each valid model request. It is asked one request at a time.
    pub fn start(policy: impl FnMut(&Request) -> Answer + Send + 'static) -> Self {
        Self::serve(Client::Tenon, Box::new(policy))
    }

    /// The same for another agent than Tenon's own, of whose requests it checks only that each call has its result.
    pub fn for_peer(policy: impl FnMut(&Request) -> Answer + Send + 'static) -> Self {
        Self::serve(Client::Other, Box::new(policy))
    }

    fn serve(client: Client, policy: Policy) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port on loopback is free");
        let shared =
            Shared { client, policy: Mutex::new(policy), state: Mutex::default(), arrival: Condvar::new() };
        let model = Self { address: listener.local_addr().expect("it is bound"), shared: Arc::new(shared) };
        let models = json!({"data": [{"id": "scripted", "object": "model"}], "has_more": false});
        model.route("/v1/models", vec![Answer::json(200, &models)]);
        let shared = model.shared.clone();
        thread::spawn(move || {
            for (number, stream) in listener.incoming().flatten().map(Arc::new).enumerate() {
                let mut state = lock(&shared.state);
                if state.closed {
                    break;
                }
                state.connections.insert(number, stream.clone());
                let shared = shared.clone();
                thread::spawn(move || {
                    // Clients are cancelled and killed in mid-request.
                    let _ = shared.serve(&stream, number);
                    lock(&shared.state).connections.remove(&number);
                });
            }
        });
        model
    }

    /// Gives these answers in order, and after them the text `done`.
    pub fn play(answers: Vec<Answer>) -> Self {
        let mut answers = answers.into_iter();
        Self::start(move |_| answers.next().unwrap_or_else(|| Answer::text("done")))
    }

    /// Serves another path, with its query: these answers in order, and the last one ever after.
    pub fn route(&self, path: &str, answers: Vec<Answer>) {
        lock(&self.shared.state).routes.insert(path.into(), answers);
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self, api: Api) -> String {
        format!("http://{}{}", self.address, api.path())
    }

    /// The model requests so far, refused ones too.
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.shared.state).requests.clone()
    }

    /// Waits until `count` model requests have arrived, and gives the last of them.
    pub fn wait_for(&self, count: usize) -> Request {
        let state = lock(&self.shared.state);
        let waited =
            self.shared.arrival.wait_timeout_while(state, PATIENCE, |state| state.requests.len() < count);
        let request = waited.unwrap_or_else(PoisonError::into_inner).0.requests.get(count - 1).cloned();
        request.unwrap_or_else(|| panic!("request {count} never came"))
    }

    /// Takes the violations so far.
    pub fn violations(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.shared.state).violations)
    }
}

impl Drop for ScriptedModel {
    fn drop(&mut self) {
        let mut state = lock(&self.shared.state);
        state.closed = true;
        for connection in state.connections.values() {
            let _ = connection.shutdown(Shutdown::Both);
        }
        drop(state);
        // Wakes the listener, so that it sees that it is closed.
        let _ = TcpStream::connect(self.address);
        let violations = self.violations();
        if thread::panicking() {
            violations.iter().for_each(|violation| eprintln!("the scripted model refused: {violation}"));
        } else {
            assert!(violations.is_empty(), "the scripted model refused requests: {violations:#?}");
        }
    }
}

impl Shared {
    fn serve(&self, stream: &TcpStream, connection: usize) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut reader = BufReader::new(stream);
        loop {
            let (path, headers, raw) = read_request(&mut reader)?;
            let received_at = Instant::now();
            let Some(api) = Api::ALL.into_iter().find(|api| path.split('?').next() == Some(api.path()))
            else {
                write_answer(stream, &self.routed(&path), || {})?;
                continue;
            };
            let (index, answer) = self.answer(Request {
                api,
                body: serde_json::from_str(&raw).unwrap_or_default(),
                size: raw.len(),
                raw,
                headers,
                system: String::new(),
                user_texts: Vec::new(),
                tool_names: Vec::new(),
                tool_results: Vec::new(),
                connection,
                received_at,
                answered_at: None,
            });
            write_answer(stream, &answer, || {
                lock(&self.state).requests[index].answered_at = Some(Instant::now())
            })?;
        }
    }

    fn routed(&self, path: &str) -> Answer {
        match lock(&self.state).routes.get_mut(path) {
            Some(answers) if answers.len() > 1 => answers.remove(0),
            Some(answers) if answers.len() == 1 => answers[0].clone(),
            _ => Answer::error(404, &format!("no route {path}")),
        }
    }

    /// Notes a request, and gives its place among them and its answer.
    fn answer(&self, mut request: Request) -> (usize, Answer) {
        let mut problems = history::read(&mut request, self.client);
        // Before its arrival is told, or a request that follows on that could take its answer.
        let policy = self.policy.try_lock().ok();
        let mut state = lock(&self.state);
        let index = state.requests.len();
        state.requests.push(request.clone());
        drop(state);
        self.arrival.notify_all();
        if problems.is_empty() {
            match catch_unwind(AssertUnwindSafe(|| policy.unwrap_or_else(|| lock(&self.policy))(&request))) {
                Ok(answer) => return (index, answer.rendered(&request, index)),
                Err(_) => problems.push("the policy panicked".into()),
            }
        }
        let answer = Answer::error(400, &problems.join("; "));
        lock(&self.state).violations.extend(problems);
        (index, answer)
    }
}

/// The path, headers and body of the next request.
pub fn read_request(reader: &mut impl BufRead) -> io::Result<(String, BTreeMap<String, String>, String)> {
    let mut lines = reader.by_ref().lines();
    let mut next_line = || lines.next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()));
    let path = next_line()?.split(' ').nth(1).unwrap_or_default().to_owned();
    let mut headers = BTreeMap::new();
    while let Some((name, value)) = next_line()?.split_once(':') {
        headers.insert(name.to_lowercase(), value.trim().to_owned());
    }
    let mut body = vec![0; headers.get("content-length").and_then(|length| length.parse().ok()).unwrap_or(0)];
    reader.read_exact(&mut body)?;
    Ok((path, headers, String::from_utf8(body).map_err(io::Error::other)?))
}

/// Fails once the connection is of no further use.
fn write_answer(mut stream: &TcpStream, answer: &Answer, before_last_write: impl FnOnce()) -> io::Result<()> {
    let framed = |chunk: &[u8]| [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat();
    thread::sleep(answer.delay);
    if !matches!(answer.ending, Ending::Silence | Ending::HangUp) {
        let headers: String =
            answer.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let status = answer.status;
        let mut pending =
            format!("HTTP/1.1 {status} Scripted\r\ntransfer-encoding: chunked\r\n{headers}\r\n").into_bytes();
        for (index, chunk) in answer.raw_chunks().iter().filter(|chunk| !chunk.is_empty()).enumerate() {
            if index > 0 && !answer.pause.is_zero() {
                stream.write_all(&std::mem::take(&mut pending))?;
                thread::sleep(answer.pause);
            }
            pending.extend(framed(chunk));
        }
        if answer.ending == Ending::Whole {
            pending.extend(framed(b""));
        }
        before_last_write();
        stream.write_all(&pending)?;
    }
    match &answer.ending {
        Ending::Whole => return Ok(()),
        Ending::Cut | Ending::HangUp => {}
        Ending::Hang | Ending::Silence => while stream.read(&mut [0; 64])? > 0 {},
        Ending::Repeat(chunk) => loop {
            thread::sleep(answer.pause);
            stream.write_all(&framed(chunk))?;
        },
    }
    Err(io::ErrorKind::ConnectionAborted.into())
}
