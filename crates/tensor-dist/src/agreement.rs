//! How the ranks learn that they are all making the same call, or else why not.
//!
//! Before any data moves, each rank gives every other a header that says where it is. A rank that has failed says so at the end
//! of its scope, in place of the call that the others have come to. Their call then fails with its error, and it goes on
//! answering until they have reached the end of that scope too. The outermost scope is the world's lifetime.

use std::cmp::Reverse;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};

use tensor_core::{Error, ErrorKind, Result, bail};

use crate::bytes;
use crate::transport::Transport;

/// A header has these numbers, and then the text of its call.
const NUMBERS: usize = 4;
const HEADER: usize = 20;
/// The most bytes of a text that cross at once.
const PIECE: usize = 1 << 20;

/// From this many failures on, a rank's error is one that all the ranks have been given.
const PASSED_ON: u64 = 2;

/// The kinds that an error keeps when it crosses.
const KINDS: [ErrorKind; 13] = {
    use ErrorKind::*;
    [
        Backend,
        Shape,
        OutOfBounds,
        Overflow,
        OutOfMemory,
        DType,
        WrongDevice,
        Unsupported,
        InvalidArgument,
        Unwritten,
        Io,
        Format,
        NotFinite,
    ]
};
const IO_KINDS: [io::ErrorKind; 7] = {
    use io::ErrorKind::*;
    [
        NotFound,
        PermissionDenied,
        StorageFull,
        QuotaExceeded,
        FileTooLarge,
        ReadOnlyFilesystem,
        Other,
    ]
};

/// Where a rank is.
#[derive(Clone, Copy)]
struct Header {
    /// The number of scopes that it is in.
    depth: u64,
    /// Whether it is at the end of the innermost, and not at a call.
    is_end: bool,
    /// For a rank that has failed, the number of times that it has said so, this one included.
    failures: u64,
    /// What a call tells the other ranks, or a hash of the rank's error.
    word: u64,
}

pub(crate) struct Agreement {
    pub transport: Transport,
    depth: u64,
    /// The last header of each rank.
    headers: Vec<[u64; HEADER]>,
}

impl Agreement {
    pub fn new(transport: Transport) -> Agreement {
        Agreement { headers: vec![[0; HEADER]; transport.size()], transport, depth: 0 }
    }

    /// Waits for all the ranks, and fails unless each has come to the same `call`. Each then has the others' `word`.
    pub fn meet(&mut self, call: fmt::Arguments<'_>, word: u64) -> Result<()> {
        let own = Header { depth: self.depth, is_end: false, failures: 0, word };
        let Err(mut error) = self.round(own, call, None) else { return Ok(()) };
        // The ends of scopes that only the others are in must not meet this rank's next call.
        while self.next_depth() > own.depth {
            let again = self.round(Header { failures: PASSED_ON, ..own }, call, Some(&error));
            error = again.expect_err("this rank has failed");
        }
        Err(error)
    }

    /// What each rank gave to the last `meet`.
    pub fn words(&self) -> impl Iterator<Item = u64> {
        self.all().map(|header| header.word)
    }

    pub fn enter(&mut self) {
        self.depth += 1;
    }

    /// Ends a scope once all the ranks have, and gives each the same outcome.
    pub fn leave(&mut self, mut error: Option<Error>) -> Result<()> {
        let (depth, mut failures) = (self.depth, 0);
        self.depth = depth.saturating_sub(1);
        let place = if depth == 0 { "the end of its program" } else { "the end of a joint call" };
        loop {
            let mut hasher = DefaultHasher::new();
            error.as_ref().map(Error::to_string).hash(&mut hasher);
            failures = if error.is_some() { failures + 1 } else { 0 };
            let own = Header { depth, is_end: true, failures, word: hasher.finish() };
            let outcome = self.round(own, format_args!("{place}"), error.as_ref());
            if self.ends(own) {
                return outcome;
            }
            // The others have this error now, and what they make of it must not take its place.
            (error, failures) = (outcome.err(), failures.max(1));
        }
    }

    /// Gives every rank the root's bytes. The ranks have just met.
    pub fn spread(&self, bytes: &mut Vec<u8>, root: usize) {
        let mut len = (bytes.len() as u64).to_le_bytes();
        self.transport.broadcast(&mut len, root);
        bytes.resize(u64::from_le_bytes(len) as usize, 0);
        bytes.chunks_mut(PIECE).for_each(|piece| self.transport.broadcast(piece, root));
    }

    /// The most scopes that any rank is in after the last round.
    fn next_depth(&self) -> u64 {
        let deepest = self.all().max_by_key(|header| header.depth).expect("there is a rank");
        deepest.depth.saturating_sub(self.ends(deepest).into())
    }

    /// Whether the last round has ended the scope of a rank with this header: no other had more to do in it.
    fn ends(&self, own: Header) -> bool {
        self.all().all(|other| other.depth < own.depth || other.depth == own.depth && other.is_end)
    }

    fn all(&self) -> impl Iterator<Item = Header> {
        let header = |&[depth, is_end, failures, word, ..]: &[u64; HEADER]| Header {
            depth,
            is_end: is_end != 0,
            failures,
            word,
        };
        self.headers.iter().map(header)
    }

    fn round(
        &mut self,
        own: Header,
        call: fmt::Arguments<'_>,
        error: Option<&Error>,
    ) -> Result<()> {
        let mut header = [0; HEADER];
        header[..NUMBERS].copy_from_slice(&[own.depth, own.is_end.into(), own.failures, own.word]);
        // There is room for the type and the shape of any tensor that has elements.
        _ = bytes::of_words(&mut header[NUMBERS..]).write_fmt(call);
        let all = bytes::of_words(self.headers.as_flattened_mut());
        self.transport.all_gather(bytes::of_words(&mut header), all);

        let failed = self.all().enumerate().filter(|(_, header)| header.failures > 0);
        if let Some((rank, first)) = failed.min_by_key(|(_, header)| Reverse(header.failures)) {
            let mut bytes = error.map_or(Vec::new(), encode);
            self.spread(&mut bytes, rank);
            let is_everyones = self.all().all(|x| x.failures > 0 && x.word == first.word);
            let (error, is_named) = (decode(&bytes), is_everyones || first.failures >= PASSED_ON);
            return Err(if is_named { error } else { error.within(format_args!("rank {rank}")) });
        }
        let first = self.headers[0];
        let differs = |x: &[u64; HEADER]| x[0] != first[0] || x[NUMBERS..] != first[NUMBERS..];
        if let Some(rank) = self.headers.iter().position(differs) {
            let [first, other] = [first, self.headers[rank]].map(|mut header| {
                let text = String::from_utf8_lossy(bytes::of_words(&mut header[NUMBERS..]));
                text.trim_end_matches('\0').to_string()
            });
            let scope = if first == other { ", inside another number of `together`" } else { "" };
            bail!(
                InvalidArgument,
                "the ranks are out of step: rank 0 is at {first}, and rank {rank} at {other}{scope}"
            );
        }
        Ok(())
    }
}

impl Drop for Agreement {
    fn drop(&mut self) {
        // The other ranks hear of it from any call that they still make.
        _ = self.leave(None);
    }
}

/// The places of its kinds, and then its message.
fn encode(error: &Error) -> Vec<u8> {
    let kind = KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0);
    let io_kind = error.io_kind().map_or(IO_KINDS.len(), |own| {
        IO_KINDS.iter().position(|&kind| kind == own).unwrap_or(IO_KINDS.len() - 1)
    });
    [&[kind as u8, io_kind as u8], error.to_string().as_bytes()].concat()
}

fn decode(bytes: &[u8]) -> Error {
    let message = String::from_utf8_lossy(&bytes[2..]).into_owned();
    match IO_KINDS.get(usize::from(bytes[1])) {
        Some(&kind) => Error::io(kind, message),
        None => Error::new(KINDS[usize::from(bytes[0])], message),
    }
}
