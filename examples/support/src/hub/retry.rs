//! Trying a request again after a failure that may pass.

use std::{fmt, io, thread, time::Duration};

use anyhow::{Error, Result};

use crate::note;

/// The tries in a row that may fail with no new byte received.
const TRIES: u32 = 5;
/// The pause after the first failure. Each further one doubles it.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// The most that a server's `Retry-After` is granted.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A failure of the network or the server that another try may not meet.
#[derive(Debug)]
pub struct Passing {
    pub reason: String,
    /// How long the server asked to be left alone.
    pub pause: Duration,
}

impl fmt::Display for Passing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for Passing {}

pub fn passing(reason: impl ToString) -> Error {
    Passing { reason: reason.to_string(), pause: Duration::ZERO }.into()
}

/// Marks a failed request as [`Passing`], unless it will fail in the same way again.
pub fn classify(error: ureq::Error) -> Error {
    use ureq::Error::{ConnectProxyFailed, ConnectionFailed, HostNotFound, Io, Timeout};
    match &error {
        // This is how a refused certificate arrives.
        Io(cause) if cause.kind() == io::ErrorKind::InvalidData => error.into(),
        Io(_) | Timeout(_) | HostNotFound | ConnectionFailed | ConnectProxyFailed(_) => {
            passing(error)
        }
        _ => error.into(),
    }
}

/// Calls `request` until it succeeds, fails for good, or has used its tries. It is given a count
/// of the bytes that it has so far, and each new record there gives it all its tries again.
pub fn retry<T>(url: &str, mut request: impl FnMut(&mut u64) -> Result<T>) -> Result<T> {
    let (mut failures, mut bytes, mut record) = (0, 0, 0);
    loop {
        let error = match request(&mut bytes) {
            Ok(done) => return Ok(done),
            Err(error) => error.context(url.to_owned()),
        };
        failures = if bytes > record { 1 } else { failures + 1 };
        record = record.max(bytes);
        let Some(passing) = error.downcast_ref::<Passing>().filter(|_| failures < TRIES) else {
            return Err(error);
        };
        let pause = passing.pause.clamp(FIRST_PAUSE * (1 << (failures - 1)), LONGEST_PAUSE);
        note!("{error:#}; trying again in {pause:?}");
        thread::sleep(pause);
    }
}
