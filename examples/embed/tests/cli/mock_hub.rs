//! A local server that answers as the Hugging Face Hub does, for the tiny model.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use crate::tiny::Model;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
/// The bytes of the weights that a cut or stalled answer holds.
pub const PIECE: usize = 20_000;
const RESOLVE: &str = "/sentence-transformers/all-MiniLM-L6-v2/resolve/";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    HangUp,
    Busy,
    NotFound,
    LoginPage,
    RedirectLoop,
    PathInEtag,
    ShortWeights,
    StalledWeights,
    AlteredWeights,
}

/// What the server does with a request for part of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Ranges {
    #[default]
    Served,
    Ignored,
    Refused,
}

pub struct Request {
    /// Such as `GET /storage/model.safetensors`.
    pub line: String,
    /// The first byte that it asks for.
    pub start: usize,
    pub authorization: Option<String>,
}

#[derive(Default)]
pub struct State {
    pub fault: Fault,
    /// The number of answers that the fault still spoils. `None` stands for all.
    pub times: Option<usize>,
    pub ranges: Ranges,
    /// Whether it serves the weights itself with a plain etag, as a caching mirror does.
    pub mirror: bool,
    /// The server that the weights' redirect leads to.
    pub storage: String,
    pub requests: Vec<Request>,
}

pub struct Hub {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

impl Hub {
    /// It serves until the tests end.
    pub fn start(fault: Fault) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let state = State { fault, storage: endpoint.clone(), ..State::default() };
        let state = Arc::new(Mutex::new(state));
        let hub = Self { endpoint, state: state.clone() };
        thread::spawn(move || {
            for stream in listener.incoming() {
                let state = state.clone();
                thread::spawn(move || serve(stream.unwrap(), &state));
            }
        });
        hub
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The first byte asked for by each request whose line starts with `prefix`.
    pub fn starts(&self, prefix: &str) -> Vec<usize> {
        let matches = |request: &Request| request.line.starts_with(prefix).then_some(request.start);
        self.state().requests.iter().filter_map(matches).collect()
    }

    pub fn count(&self, prefix: &str) -> usize {
        self.starts(prefix).len()
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn read_request(stream: &TcpStream) -> Request {
    let lines = BufReader::new(stream).lines().map(Result::unwrap);
    let lines: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |start: &str| lines.iter().find_map(|line| line.strip_prefix(start));
    Request {
        line: lines[0].trim_end_matches(" HTTP/1.1").into(),
        start: header("range: bytes=").map_or(0, |from| from[..from.len() - 1].parse().unwrap()),
        authorization: header("authorization: ").map(String::from),
    }
}

impl State {
    /// The fault that spoils the answer to `request`, if any does.
    fn take_fault(&mut self, request: &Request) -> Fault {
        use Fault::{AlteredWeights, ShortWeights, StalledWeights};
        let weights = request.line.starts_with("GET /storage/");
        let for_weights = matches!(self.fault, ShortWeights | StalledWeights | AlteredWeights);
        if self.times == Some(0) || (for_weights && !weights) {
            return Fault::None;
        }
        self.times = self.times.map(|times| times - 1);
        self.fault
    }

    /// A small file is behind a relative redirect. A large one is described by its redirect, which
    /// leads to storage that knows nothing of commits.
    fn answer(&self, path: &str, fault: Fault) -> (&'static str, String, Vec<u8>) {
        let (name, bytes) =
            Model::new().files().into_iter().find(|(name, _)| path.ends_with(name)).unwrap();
        let commit = format!("X-Repo-Commit: {COMMIT}\r\n");
        let tagged = |etag: &str| format!("{commit}ETag: {etag}\r\n");
        let redirect =
            |to: &str, more: &str| ("302 Found", format!("Location: {to}\r\n{more}"), vec![]);
        let (hash, size) = (sha256(&bytes), bytes.len());
        let (stored, storage) = (path.starts_with("/storage/"), &self.storage);
        match fault {
            Fault::Busy => ("503 Service Unavailable", String::new(), b"later".into()),
            Fault::NotFound => ("404 Not Found", String::new(), vec![]),
            Fault::LoginPage => ("200 OK", String::new(), b"<html>".into()),
            Fault::RedirectLoop => redirect(path, ""),
            Fault::PathInEtag => ("200 OK", tagged("\"../x\""), bytes),
            _ if stored && self.mirror => ("200 OK", tagged(&format!("W/\"{hash}\"")), bytes),
            _ if stored => ("200 OK", "ETag: \"other\"\r\n".into(), bytes),
            _ if path.starts_with("/small/") => {
                ("200 OK", tagged(&format!("W/\"{}\"", &hash[..40])), bytes)
            }
            _ if !path.starts_with(RESOLVE) => ("404 Not Found", String::new(), vec![]),
            _ if name.ends_with(".json") => redirect(&format!("/small/{name}"), ""),
            _ if self.mirror => redirect(&format!("/storage/{name}"), ""),
            _ => redirect(
                &format!("{storage}/storage/{name}"),
                &format!("{commit}X-Linked-Etag: \"{hash}\"\r\nX-Linked-Size: {size}\r\n"),
            ),
        }
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) {
    let request = read_request(&stream);
    let mut state = state.lock().unwrap();
    let (fault, ranges, start) = (state.take_fault(&request), state.ranges, request.start);
    let (method, path) = request.line.split_once(' ').unwrap();
    let ((mut status, mut headers, mut body), is_head) =
        (state.answer(path, fault), method == "HEAD");
    state.requests.push(request);
    drop(state);

    match ranges {
        _ if start == 0 || status != "200 OK" => {}
        Ranges::Served => {
            status = "206 Partial Content";
            headers +=
                &format!("Content-Range: bytes {start}-{}/{}\r\n", body.len() - 1, body.len());
            body.drain(..start);
        }
        Ranges::Ignored => {}
        Ranges::Refused => (status, body) = ("416 Range Not Satisfiable", vec![]),
    }
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status}\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n"
    );
    match fault {
        Fault::HangUp => return,
        _ if is_head => body.clear(),
        Fault::ShortWeights | Fault::StalledWeights => body.truncate(PIECE),
        Fault::AlteredWeights => body[length - 1] ^= 1,
        _ => {}
    }
    _ = stream.write_all(&[head.as_bytes(), &body].concat());
    if fault == Fault::StalledWeights {
        // Until the client gives up.
        _ = stream.peek(&mut [0]);
    }
}
