//! Stream capture: what a capturing stream keeps, and which calls ruin that.

use crate::machine::{ContextStack, Handle, Machine};
use crate::queue::Work;
use crate::status::*;
use std::thread::{self, ThreadId};

/// `CUstreamCaptureMode`, which says whose calls a capture forbids.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Global,
    ThreadLocal,
    Relaxed,
}

/// The calls that may wait for the device, which a capture forbids unless its mode says otherwise.
const UNSAFE_CALLS: [&str; 9] = [
    "cuMemAlloc_v2",
    "cuMemFree_v2",
    "cuMemHostAlloc",
    "cuMemFreeHost",
    "cuMemPoolTrimTo",
    "cuModuleLoadData",
    "cuModuleUnload",
    "cuStreamSynchronize",
    "cuEventSynchronize",
];

/// Captured work. It keeps neither its memory nor its modules alive.
#[derive(Clone)]
pub struct Graph {
    pub device: usize,
    pub nodes: Vec<Work>,
    pub modules: Vec<Handle>,
}

/// A capture that has begun.
pub struct Capture {
    pub graph: Graph,
    pub mode: Mode,
    pub thread: ThreadId,
    pub invalidated: bool,
}

impl Machine {
    /// Fails, and invalidates them, if there are captures that forbid this thread the entry point `name`.
    pub fn check_captures(&mut self, name: &str) -> Outcome {
        let forbids = |capture: &Capture| match capture.mode {
            _ if name == "cuCtxSynchronize" => ContextStack::top() == Some(capture.graph.device),
            Mode::Global => UNSAFE_CALLS.contains(&name),
            Mode::ThreadLocal => {
                UNSAFE_CALLS.contains(&name) && capture.thread == thread::current().id()
            }
            Mode::Relaxed => false,
        };
        let mut allowed = true;
        for capture in self.captures.values_mut().filter(|capture| forbids(capture)) {
            (capture.invalidated, allowed) = (true, false);
        }
        require!(allowed, CAPTURE_UNSUPPORTED, "a stream is capturing");
        Ok(())
    }

    /// Resolves a stream for a call that cannot be captured.
    pub fn stream(&mut self, handle: Handle) -> Outcome<Handle> {
        let stream = self.resolve_stream(handle)?;
        let Some(capture) = self.captures.get_mut(&stream) else { return Ok(stream) };
        capture.invalidated = true;
        refuse!(CAPTURE_UNSUPPORTED, "the stream is capturing")
    }

    /// Resolves a stream for work that a capture can keep.
    pub fn stream_or_capture(&mut self, handle: Handle) -> Outcome<Handle> {
        let stream = self.resolve_stream(handle)?;
        let invalidated = self.captures.get(&stream).is_some_and(|capture| capture.invalidated);
        require!(!invalidated, CAPTURE_INVALIDATED, "an earlier call invalidated the capture");
        Ok(stream)
    }
}
