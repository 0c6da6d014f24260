//! Diverting one thread's work from a device's stream into a CUDA graph.
//!
//! The capture is on a stream of its own, so the device's stream goes on serving other threads. It is
//! in the relaxed mode, so it forbids them nothing but a wait for the whole context.

use std::cell::Cell;
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockWriteGuard};

use cudarc::driver::sys::{self, CUgraph, CUstream, CUstreamCaptureMode};
use cudarc::driver::{DriverError, result};

/// Each wait for a whole context reads this lock, and a capture writes it.
static WAITS: RwLock<()> = RwLock::new(());
/// Captures take turns, so that one finds [`WAITS`] taken only by a wait.
static TURN: Mutex<()> = Mutex::new(());

/// A device's stream, and the capturing stream that takes its place.
#[derive(Clone, Copy)]
struct Diversion {
    from: CUstream,
    to: CUstream,
}

thread_local! {
    static DIVERSION: Cell<Option<Diversion>> = const { Cell::new(None) };
}

/// The stream that gets this thread's work for `stream`.
#[inline]
pub(crate) fn divert(stream: CUstream) -> CUstream {
    DIVERSION.get().filter(|diversion| diversion.from == stream).map_or(stream, |found| found.to)
}

/// Runs a call that waits for a whole context, which the driver refuses while any stream captures.
pub(crate) fn between_captures<R>(call: impl FnOnce() -> R) -> R {
    let _none_captures = WAITS.read().unwrap_or_else(PoisonError::into_inner);
    call()
}

/// This thread's capture. The device's context is current for as long as it lives.
pub(crate) struct Capture {
    stream: CUstream,
    ended: bool,
    _no_waits: RwLockWriteGuard<'static, ()>,
    _turn: MutexGuard<'static, ()>,
}

impl Capture {
    /// Starts to divert this thread's work for `from`. It gives `None` while a thread waits for a whole
    /// context, since that may take long.
    pub fn begin(from: CUstream) -> Result<Option<Capture>, DriverError> {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let Ok(_no_waits) = WAITS.try_write() else { return Ok(None) };
        let stream = result::stream::create(result::stream::StreamKind::NonBlocking)?;
        let mut capture = Capture { stream, ended: true, _no_waits, _turn };
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream has just been made, and nothing else has it.
        unsafe { sys::cuStreamBeginCapture_v2(stream, mode) }.result()?;
        capture.ended = false;
        DIVERSION.set(Some(Diversion { from, to: stream }));
        Ok(Some(capture))
    }

    /// The captured work, which the caller must destroy.
    pub fn end(&mut self) -> Result<CUgraph, DriverError> {
        let mut graph = ptr::null_mut();
        DIVERSION.set(None);
        self.ended = true;
        // SAFETY: the stream lives until `self` is dropped.
        unsafe { sys::cuStreamEndCapture(self.stream, &mut graph) }.result().map(|()| graph)
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        let abandoned = if self.ended { None } else { self.end().ok() };
        // SAFETY: only `self` has the stream and the abandoned graph, and neither is used again.
        unsafe {
            abandoned.map(|graph| sys::cuGraphDestroy(graph));
            _ = result::stream::destroy(self.stream);
        }
    }
}
