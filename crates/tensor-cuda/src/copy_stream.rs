//! A second stream of a device, on which a pool offloads while ops run on the first.

use cudarc::driver::CudaEvent;
use tensor_core::__private::{CopyStream, Crossing};
use tensor_core::Result;

use crate::Cuda;
use crate::context::InContext;
use crate::queue::Queue;
use crate::transfer::{self, Staging};

/// The stream has pinned buffers of its own, so the device's other transfers never wait for its.
pub(crate) struct CudaCopyStream {
    staging: Staging,
    marks: InContext<Vec<CudaEvent>>,
    copies: Queue,
    ops: Queue,
}

impl CudaCopyStream {
    pub fn new(ops: &Queue, marks: usize) -> Result<CudaCopyStream> {
        let events = |_| (0..marks).map(|_| ops.context().new_event(None)).collect();
        let marks = ops.in_context(ops.call("offload", events)?);
        let (staging, copies) = (Staging::default(), ops.sibling("offload")?);
        Ok(CudaCopyStream { staging, marks, copies, ops: ops.clone() })
    }
}

// SAFETY: a copy is queued behind its mark's event, and `copy` waits for the stream before it returns,
// even after a failure.
unsafe impl CopyStream for CudaCopyStream {
    fn mark(&self, mark: usize) -> Result<()> {
        self.ops.call("offload", |_| self.marks[mark].record(&self.ops.stream))
    }

    unsafe fn copy(&self, mark: usize, crossing: Crossing<'_>) -> Result<bool> {
        let Crossing { here, there, other, bytes, outward } = crossing;
        let (queue, card) = (&self.copies, other.backend::<Cuda>());
        if card.is_none() && other.as_cpu().is_none() {
            return Ok(false);
        }
        queue.call("offload", |_| queue.stream.wait(&self.marks[mark]))?;
        let here = here as u64;
        // SAFETY: `here` has `bytes` on this card, and `there` has them on the other card or the host.
        // The stream now comes after all the work that uses `here`, and no queued work uses `there`.
        let queued = unsafe {
            match card.map(|card| (&card.queue, there as u64)) {
                Some(far) if outward => transfer::on_cards(queue, (queue, here), far, bytes),
                Some(far) => transfer::on_cards(queue, far, (queue, here), bytes),
                None if outward => self.staging.download(queue, here, there, bytes),
                None => self.staging.upload(queue, there, here, bytes),
            }
        };
        queued.and(queue.wait("offload")).map(|()| true)
    }
}
