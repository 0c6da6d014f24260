//! Fault words and CUDA graphs, with which a program's run waits once and launches little.

use std::ptr;

use cudarc::driver::sys::{self, CUgraphExec};
use tensor_core::__private::{CommandQueue, FAULT_WORD_BYTES, Recording};
use tensor_core::{Result, bail};

use crate::Cuda;
use crate::capture::Capture;
use crate::queue::Queue;

/// Every byte of a clear fault word. A check lowers the word to the position of an element.
const CLEAR: u8 = u8::MAX;

impl CommandQueue for Cuda {
    unsafe fn clear_fault_word(&self, word: *mut u8) -> Result<()> {
        // SAFETY: the trait gives a word of this size on the card, which holds nothing else.
        self.queue.call("checking", |stream| unsafe {
            sys::cuMemsetD8Async(word as u64, CLEAR, FAULT_WORD_BYTES, stream).result()
        })
    }

    unsafe fn has_fault(&self, word: *mut u8) -> Result<bool> {
        let mut bytes = [0; FAULT_WORD_BYTES];
        // SAFETY: the word on the card is as large as the array, and clearing it wrote all of it.
        unsafe {
            self.staging.download(&self.queue, word as u64, bytes.as_mut_ptr(), bytes.len())
        }?;
        Ok(bytes != [CLEAR; FAULT_WORD_BYTES])
    }

    unsafe fn record(&self, calls: &mut dyn FnMut() -> Result<()>) -> Result<Box<dyn Recording>> {
        self.queue.call("record", |stream| {
            let Some(mut capture) = Capture::begin(stream)? else { return Ok(busy()) };
            if let Err(error) = calls() {
                return Ok(Err(error));
            }
            let (graph, mut executable) = (capture.end()?, ptr::null_mut());
            drop(capture);
            // SAFETY: the capture has just made the graph, which its executable form does not need.
            unsafe {
                let outcome = sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0);
                sys::cuGraphDestroy(graph);
                outcome.result()?;
            }
            Ok(Ok(Box::new(Graph { executable, queue: self.queue.clone() }) as _))
        })?
    }
}

fn busy<T>() -> Result<T> {
    bail!(Backend, "record: another thread is waiting for the whole card")
}

/// An executable CUDA graph, and the stream that it is launched on.
struct Graph {
    executable: CUgraphExec,
    queue: Queue,
}

// SAFETY: a graph belongs to no thread.
unsafe impl Send for Graph {}
// SAFETY: only `replay` uses a shared graph, and its caller has the memory that the graph writes to
// itself, so no two calls overlap.
unsafe impl Sync for Graph {}

impl Recording for Graph {
    unsafe fn replay(&self) -> Result<()> {
        // SAFETY: the graph lives as long as `self`. It repeats calls that the trait says are valid now.
        self.queue.call("replay", |stream| unsafe {
            sys::cuGraphLaunch(self.executable, stream).result()
        })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the graph is not used again, and the driver lets a queued launch of it finish.
        _ = self
            .queue
            .call("drop", |_| unsafe { sys::cuGraphExecDestroy(self.executable) }.result());
    }
}
