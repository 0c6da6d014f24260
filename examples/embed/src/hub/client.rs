//! The two requests that a download takes: what the file is, and its bytes.

use std::{
    fs::File,
    io::{Read, Write},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ring::digest;
use ureq::{
    Agent,
    http::{HeaderMap, Uri},
    tls::{RootCerts, TlsConfig},
};

use super::{is_plain_name, variable};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;

/// What the Hub says of one file.
pub struct Remote {
    pub commit: String,
    pub etag: String,
    size: Option<u64>,
    /// Known for large files, whose linked etag is their checksum.
    sha256: Option<String>,
}

pub struct Client {
    agent: Agent,
    repo: String,
    endpoint: String,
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
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_recv_response(timeout)
            .timeout_per_read(timeout)
            .timeout_per_write(timeout)
            .build()
            .new_agent();
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into());
        Ok(Self { agent, repo: repo.into(), endpoint: endpoint.trim_end_matches('/').into() })
    }

    pub fn describe(&self, revision: &str, file: &str) -> Result<Remote> {
        let url = self.url(revision, file);
        self.head(url.clone()).context(url)
    }

    /// Writes the file to `blob`. Succeeds only if all of it arrived.
    pub fn download(&self, remote: &Remote, file: &str, blob: &mut File) -> Result<()> {
        let url = self.url(&remote.commit, file);
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?;
        note!("downloading {file} of {}", self.repo);
        let bar = remote.size.map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        self.get(&url, remote, blob, &bar).context(url)
    }

    fn url(&self, revision: &str, file: &str) -> String {
        format!("{}/{}/resolve/{revision}/{file}", self.endpoint, self.repo)
    }

    /// Follows redirects one by one: the Hub describes a large file in the redirect itself, and
    /// the storage server behind it knows nothing of commits.
    fn head(&self, mut url: String) -> Result<Remote> {
        let mut commit = None;
        for _ in 0..MAX_REDIRECTS {
            let response = self.agent.head(&url).config().max_redirects(0).build().call()?;
            let (headers, arrived) = (response.headers(), response.status().is_success());
            commit = commit.or_else(|| header(headers, "x-repo-commit").map(String::from));
            let linked = etag(headers, "x-linked-etag");
            if linked.is_none() && !arrived {
                let location = header(headers, "location").context("a redirect leads nowhere")?;
                url = follow(&url, location)?;
                continue;
            }
            let (Some(commit), Some(etag)) = (commit, linked.or(etag(headers, "etag"))) else {
                bail!("the answer has no commit or no etag, so it is not from a Hugging Face Hub");
            };
            ensure!(is_plain_name(&commit), "the answer has a malformed commit, {commit:?}");
            ensure!(is_plain_name(etag), "the answer has a malformed etag, {etag:?}");
            let size = header(headers, "x-linked-size")
                .or(header(headers, "content-length").filter(|_| arrived))
                .and_then(|size| size.parse().ok());
            let sha256 = linked.filter(|etag| etag.len() == 64).map(str::to_lowercase);
            return Ok(Remote { commit, etag: etag.into(), size, sha256 });
        }
        bail!("more than {MAX_REDIRECTS} redirects")
    }

    fn get(&self, url: &str, remote: &Remote, blob: &mut File, bar: &ProgressBar) -> Result<()> {
        let body = self.agent.get(url).call()?.into_body();
        let size = remote.size.or(body.content_length());
        let size = size.context("the server gives no size, so a partial file could not be told")?;
        bar.set_length(size);

        let mut body = body.into_reader();
        let mut hash = digest::Context::new(&digest::SHA256);
        let mut buffer = vec![0; 64 << 10];
        let mut received = 0;
        loop {
            let stopped = || format!("stopped after {received} of {size} bytes");
            let count = body.read(&mut buffer).with_context(stopped)?;
            if count == 0 {
                ensure!(received == size, stopped());
                break;
            }
            received += count as u64;
            ensure!(received <= size, "got more than the {size} bytes announced");
            hash.update(&buffer[..count]);
            blob.write_all(&buffer[..count]).context("cannot write to the cache")?;
            bar.set_position(received);
        }
        if let Some(expected) = &remote.sha256 {
            let got: String = hash.finish().as_ref().iter().map(|b| format!("{b:02x}")).collect();
            ensure!(got == *expected, "the SHA-256 is {got}, but should be {expected}");
        }
        Ok(())
    }
}

fn timeout() -> Result<Duration> {
    let Some(value) = variable("HF_HUB_DOWNLOAD_TIMEOUT") else { return Ok(DEFAULT_TIMEOUT) };
    let seconds = value.trim().parse::<u32>().ok().filter(|&seconds| seconds > 0);
    let seconds = seconds.with_context(|| {
        format!("HF_HUB_DOWNLOAD_TIMEOUT is {value:?}, not a number of seconds")
    })?;
    Ok(Duration::from_secs(seconds.into()))
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn etag<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(header(headers, name)?.trim_start_matches("W/").trim_matches('"'))
}

fn follow(url: &str, location: &str) -> Result<String> {
    if !location.starts_with('/') {
        return Ok(location.into());
    }
    let mut parts = url.parse::<Uri>()?.into_parts();
    parts.path_and_query = Some(location.parse()?);
    Ok(Uri::from_parts(parts)?.to_string())
}
