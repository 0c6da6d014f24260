//! The two requests that a download takes: what the file is, and its bytes.

use std::{
    env,
    fs::File,
    io::{Read, Seek, SeekFrom, Write},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ring::digest;
use ureq::{
    Agent, Body,
    http::{Method, Request, Response, StatusCode, Uri},
    tls::{RootCerts, TlsConfig},
};

use super::endpoint::{Endpoint, follow};
use super::retry::{Passing, classify, passing, retry};
use crate::note;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;
const BUFFER_BYTES: usize = 64 << 10;
const CANNOT_WRITE: &str = "cannot write to the cache";

/// What the Hub says of one file.
pub struct Remote {
    pub commit: String,
    pub etag: String,
    size: Option<u64>,
}

impl Remote {
    /// The checksum of a large file, which is its etag. A small file's etag is shorter.
    pub fn sha256(&self) -> Option<&str> {
        let is_hex = self.etag.bytes().all(|byte| byte.is_ascii_hexdigit());
        (self.etag.len() == 64 && is_hex).then_some(&self.etag)
    }
}

pub struct Client {
    agent: Agent,
    repo: String,
    endpoint: Endpoint,
}

impl Client {
    pub fn from_env(repo: &str) -> Result<Self> {
        #[allow(deprecated, reason = "it lacks post-quantum secrecy, and the files are public")]
        let provider = rustls::crypto::ring::default_provider();
        // This fails only if a provider is installed already, which serves as well.
        _ = provider.install_default();
        // The limit is on each wait, not on the whole, so a slow connection still finishes.
        let timeout = Some(timeout()?);
        let agent = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_recv_response(timeout)
            .timeout_per_read(timeout)
            .timeout_per_write(timeout)
            .build()
            .new_agent();
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into());
        let endpoint = Endpoint::parse(&endpoint).context("HF_ENDPOINT")?;
        Ok(Self { agent, repo: repo.into(), endpoint })
    }

    pub fn describe(&self, revision: &str, file: &str) -> Result<Remote> {
        let url = self.url(revision, file);
        retry(&url, |_| self.head(&url))
    }

    /// Adds to `part` what it lacks of the file. Succeeds only if it then is the whole file, with
    /// the right checksum if there is one. Bytes that fail the checksum are not left in `part`.
    pub fn download(&self, remote: &Remote, file: &str, part: &mut File) -> Result<()> {
        let url = self.url(&remote.commit, file);
        note!("downloading {file} of {}", self.repo);
        let mut complete = || {
            retry(&url, |bytes| self.get(&url, remote, part, bytes))?;
            let fault = checksum_fault(remote, part).context("cannot read from the cache")?;
            if fault.is_some() {
                part.set_len(0).context(CANNOT_WRITE)?;
            }
            anyhow::Ok(fault)
        };
        // The wrong bytes may be those of an earlier run, so the file gets one fresh start.
        let Some(fault) = complete()? else { return Ok(()) };
        note!("{url}: {fault}; starting again");
        complete()?.map_or(Ok(()), |fault| bail!("{url}: {fault}"))
    }

    fn url(&self, revision: &str, file: &str) -> String {
        self.endpoint.url(&format!("{}/resolve/{revision}/{file}", self.repo))
    }

    /// Asks for the bytes of `url` from `start` on, and follows redirects until `wanted` accepts one.
    fn send(
        &self,
        method: &Method,
        url: &str,
        start: u64,
        mut wanted: impl FnMut(&Response<Body>) -> bool,
    ) -> Result<Response<Body>> {
        let mut url: Uri = url.parse()?;
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::builder().method(method).uri(&url);
            if let Some(credentials) = self.endpoint.authorization(&url) {
                request = request.header("authorization", credentials);
            }
            if start > 0 {
                request = request.header("range", format!("bytes={start}-"));
            }
            let response = self.agent.run(request.body(())?).map_err(classify)?;
            if wanted(&response) || !response.status().is_redirection() {
                return Ok(response);
            }
            url = follow(&url, header(&response, "location").context("a redirect leads nowhere")?)?;
        }
        bail!("more than {MAX_REDIRECTS} redirects")
    }

    /// The Hub describes a large file in the redirect itself, and the storage server behind it knows
    /// nothing of commits.
    fn head(&self, url: &str) -> Result<Remote> {
        let mut commit = None;
        let response = self.send(&Method::HEAD, url, 0, |response| {
            commit = commit.take().or_else(|| header(response, "x-repo-commit").map(String::from));
            header(response, "x-linked-etag").is_some()
        })?;
        check_status(&response)?;
        let etag = header(&response, "x-linked-etag").or(header(&response, "etag"));
        let (Some(commit), Some(etag)) = (commit, etag) else {
            bail!("the answer has no commit or no etag, so it is not from a Hugging Face Hub");
        };
        let etag = etag.trim_start_matches("W/").trim_matches('"');
        ensure!(is_plain_name(&commit), "the answer has a malformed commit, {commit:?}");
        ensure!(is_plain_name(etag), "the answer has a malformed etag, {etag:?}");
        let size = header(&response, "x-linked-size")
            .or(header(&response, "content-length").filter(|_| response.status().is_success()))
            .and_then(|size| size.parse().ok());
        Ok(Remote { commit, etag: etag.into(), size })
    }

    /// One request for the rest of the file. `held` follows the number of its bytes in `part`.
    fn get(&self, url: &str, remote: &Remote, part: &mut File, held: &mut u64) -> Result<()> {
        *held = part.metadata().context("cannot read from the cache")?.len();
        if *held > 0 && remote.size == Some(*held) {
            return Ok(());
        }
        let response = self.send(&Method::GET, url, *held, |_| false)?;
        if response.status() == StatusCode::RANGE_NOT_SATISFIABLE {
            part.set_len(0).context(CANNOT_WRITE)?;
            return Err(passing(format!("the server cannot resume from byte {held}")));
        }
        check_status(&response)?;
        let (start, size) = extent(&response)?;
        ensure!(start <= *held, "asked for byte {held} on, and got byte {start} on");
        let size = remote.size.or(size);
        let size = size.context("the server gives no size, so a partial file could not be told")?;
        part.set_len(start)
            .and_then(|()| part.seek(SeekFrom::Start(start)))
            .context(CANNOT_WRITE)?;
        *held = start;

        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?;
        let bar = ProgressBar::new(size).with_style(style).with_finish(ProgressFinish::AndClear);
        let (mut body, mut buffer) = (response.into_body().into_reader(), vec![0; BUFFER_BYTES]);
        loop {
            let stopped = || format!("stopped after {held} of {size} bytes");
            let count = body.read(&mut buffer).map_err(passing).with_context(stopped)?;
            if count == 0 {
                return if *held == size { Ok(()) } else { Err(passing(stopped())) };
            }
            *held += count as u64;
            ensure!(*held <= size, "got more than the {size} bytes announced");
            part.write_all(&buffer[..count]).context(CANNOT_WRITE)?;
            bar.set_position(*held);
        }
    }
}

/// Fails if the server refused. If it is busy or at fault, the error is [`Passing`].
fn check_status(response: &Response<Body>) -> Result<()> {
    let reason = format!("the server answered {}", response.status());
    match response.status().as_u16() {
        ..400 => Ok(()),
        408 | 429 | 500.. => {
            let seconds = header(response, "retry-after").and_then(|text| text.parse().ok());
            Err(Passing { reason, pause: Duration::from_secs(seconds.unwrap_or(0)) }.into())
        }
        _ => bail!(reason),
    }
}

/// Where in the file the body starts, and the file's size if the answer tells it. A server that
/// ignores ranges starts at 0.
fn extent(response: &Response<Body>) -> Result<(u64, Option<u64>)> {
    if response.status() != StatusCode::PARTIAL_CONTENT {
        return Ok((0, response.body().content_length()));
    }
    let text = header(response, "content-range").unwrap_or_default();
    let parse = || {
        let (start, rest) = text.strip_prefix("bytes ")?.split_once('-')?;
        Some((start.parse().ok()?, rest.split_once('/')?.1.parse().ok()))
    };
    parse().with_context(|| format!("the answer has a malformed range, {text:?}"))
}

/// What is wrong with the checksum of `part`, if anything. The bytes are read back, since some may
/// be those of an earlier run.
fn checksum_fault(remote: &Remote, part: &mut File) -> Result<Option<String>> {
    let Some(expected) = remote.sha256() else { return Ok(None) };
    let (mut hash, mut buffer) = (digest::Context::new(&digest::SHA256), vec![0; BUFFER_BYTES]);
    part.rewind()?;
    while let count @ 1.. = part.read(&mut buffer)? {
        hash.update(&buffer[..count]);
    }
    let got: String = hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    let is_right = got.eq_ignore_ascii_case(expected);
    Ok((!is_right).then(|| format!("the SHA-256 is {got}, but should be {expected}")))
}

fn timeout() -> Result<Duration> {
    let Some(value) = variable("HF_HUB_DOWNLOAD_TIMEOUT") else { return Ok(DEFAULT_TIMEOUT) };
    let seconds = value.trim().parse::<u32>().ok().filter(|&seconds| seconds > 0);
    let seconds = seconds.with_context(|| {
        format!("HF_HUB_DOWNLOAD_TIMEOUT is {value:?}, not a number of seconds")
    })?;
    Ok(Duration::from_secs(seconds.into()))
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// A value that is not Unicode still counts as set, so that a mirror never gives way to the public Hub.
pub fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into())
}

/// Commits and etags become file names, so they must not hold separators or dots.
pub fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}
