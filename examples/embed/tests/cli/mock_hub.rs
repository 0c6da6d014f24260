//! A local server that answers as the Hugging Face Hub does, for the tiny model.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::tiny::Model;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const RESOLVE: &str = "/sentence-transformers/all-MiniLM-L6-v2/resolve/";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    HangUp,
    NotFound,
    LoginPage,
    RedirectLoop,
    PathInEtag,
    ShortWeights,
    StalledWeights,
    AlteredWeights,
}

#[derive(Default)]
pub struct State {
    pub fault: Fault,
    /// Such as `GET /storage/model.safetensors`.
    pub requests: Vec<String>,
}

pub struct Hub {
    pub endpoint: String,
    pub state: Arc<Mutex<State>>,
}

impl Hub {
    /// It serves until the tests end.
    pub fn start(fault: Fault) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State { fault, ..State::default() }));
        let hub = Self { endpoint: endpoint.clone(), state: state.clone() };
        thread::spawn(move || {
            for stream in listener.incoming() {
                let (endpoint, state) = (endpoint.clone(), state.clone());
                thread::spawn(move || serve(stream.unwrap(), &endpoint, &state));
            }
        });
        hub
    }

    pub fn count(&self, request: &str) -> usize {
        self.state.lock().unwrap().requests.iter().filter(|seen| seen.starts_with(request)).count()
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn serve(mut stream: TcpStream, endpoint: &str, state: &Mutex<State>) {
    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let (method, path) = request[0].trim_end_matches(" HTTP/1.1").split_once(' ').unwrap();
    let fault = {
        let mut state = state.lock().unwrap();
        state.requests.push(format!("{method} {path}"));
        state.fault
    };
    if fault == Fault::HangUp {
        return;
    }
    let (status, headers, mut body) = answer(path, endpoint, fault);
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status}\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n"
    );
    let weights = path.starts_with("/storage/");
    match fault {
        _ if method == "HEAD" => body.clear(),
        Fault::ShortWeights | Fault::StalledWeights if weights => body.truncate(1000),
        Fault::AlteredWeights if weights => body[length - 1] ^= 1,
        _ => {}
    }
    _ = stream.write_all(&[head.as_bytes(), &body].concat());
    if weights && fault == Fault::StalledWeights {
        // Until the client gives up.
        _ = stream.peek(&mut [0]);
    }
}

/// A small file is behind a relative redirect. A large one is described by its redirect, which
/// leads to storage that knows nothing of commits.
fn answer(path: &str, endpoint: &str, fault: Fault) -> (&'static str, String, Vec<u8>) {
    let (name, bytes) =
        Model::new().files().into_iter().find(|(name, _)| path.ends_with(name)).unwrap();
    let commit = format!("X-Repo-Commit: {COMMIT}\r\n");
    let redirect =
        |to: &str, more: &str| ("302 Found", format!("Location: {to}\r\n{more}"), vec![]);
    let (hash, size) = (sha256(&bytes), bytes.len());
    match fault {
        Fault::NotFound => ("404 Not Found", String::new(), vec![]),
        Fault::LoginPage => ("200 OK", String::new(), b"<html>".into()),
        Fault::RedirectLoop => redirect(path, ""),
        Fault::PathInEtag => ("200 OK", format!("{commit}ETag: \"../x\"\r\n"), bytes),
        _ if path.starts_with("/storage/") => ("200 OK", "ETag: \"other\"\r\n".into(), bytes),
        _ if path.starts_with("/small/") => {
            ("200 OK", format!("{commit}ETag: W/\"{}\"\r\n", &hash[..40]), bytes)
        }
        _ if !path.starts_with(RESOLVE) => ("404 Not Found", String::new(), vec![]),
        _ if name.ends_with(".json") => redirect(&format!("/small/{name}"), ""),
        _ => redirect(
            &format!("{endpoint}/storage/{name}"),
            &format!("{commit}X-Linked-Etag: \"{hash}\"\r\nX-Linked-Size: {size}\r\n"),
        ),
    }
}
