//! The thread that moves tensors between the arena and the swap space.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use tensor_core::__private::{CopyStream, Process};
use tensor_core::{Device, Error, ErrorKind, Result, bail};

use crate::swap_space::{Offload, SwapSpace, Transfer};

/// Does transfers in the order that they come, and finishes them all before it is dropped.
pub(crate) struct SwapThread {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    /// The process that has the thread.
    process: Process,
}

struct Shared {
    queue: Mutex<TransferQueue>,
    changed: Condvar,
    /// A device that queues its ops would also queue a transfer behind them, unless it goes on this stream.
    stream: Option<Box<dyn CopyStream>>,
}

struct TransferQueue {
    /// A tensor has one transfer at most, so this never grows.
    transfers: VecDeque<Transfer>,
    outcomes: Vec<Option<Result<()>>>,
    closed: bool,
}

impl SwapThread {
    /// Starts the thread for an arena on `device` with this many tensors, and a swap space of `bytes`.
    pub fn new(device: &Device, to: Offload, tensors: usize, bytes: usize) -> Result<SwapThread> {
        let mut space = SwapSpace::new(device, to, bytes)?;
        let stream = device.copy_stream(tensors)?;
        let outcomes = std::iter::repeat_with(|| None).take(tensors).collect();
        let queue =
            TransferQueue { transfers: VecDeque::with_capacity(tensors), outcomes, closed: false };
        let shared = Arc::new(Shared { queue: Mutex::new(queue), changed: Condvar::new(), stream });
        let (theirs, device) = (shared.clone(), device.clone());
        let work = move || {
            let next = || {
                wait_until(&theirs, |queue| queue.closed || !queue.transfers.is_empty())
                    .transfers
                    .pop_front()
            };
            while let Some(transfer) = next() {
                // SAFETY: only `start` queues a transfer, and the pool leaves the transfer's bytes alone
                // until it has the outcome.
                let run = || unsafe { space.run(&device, theirs.stream.as_deref(), transfer) };
                let outcome = catch_unwind(AssertUnwindSafe(run));
                let panicked =
                    |_| Err(Error::new(ErrorKind::Backend, "the device's backend panicked"));
                wait_until(&theirs, |_| true).outcomes[transfer.tensor] =
                    Some(outcome.unwrap_or_else(panicked));
                theirs.changed.notify_all();
            }
        };
        match thread::Builder::new().name("tensor-offload".into()).spawn(work) {
            Ok(thread) => {
                Ok(SwapThread { shared, thread: Some(thread), process: Process::current() })
            }
            Err(error) => bail!(Backend, "pool: cannot start the thread that offloads: {error}"),
        }
    }

    /// Fails in a forked child, which must start and finish no transfer. It lacks the thread, and shares
    /// the file with its parent, whose values it would overwrite.
    #[inline]
    pub fn check_process(&self) -> Result<()> {
        if self.process.is_ancestor() {
            bail!(
                Unsupported,
                "pool: it offloads, so it cannot be used in a forked child: make it after the fork"
            );
        }
        Ok(())
    }

    /// # Safety
    /// The tensor has no other transfer. Until [`SwapThread::finish`] or the drop, its bytes in the
    /// arena stay allocated, and nothing else writes them, or reads them unless the transfer saves.
    /// What the transfer reads has been written, and its offset is within the swap space.
    pub unsafe fn start(&self, transfer: Transfer) {
        let marked = self.shared.stream.as_ref().map(|stream| stream.mark(transfer.tensor));
        let mut queue = wait_until(&self.shared, |_| true);
        match marked {
            Some(Err(error)) => queue.outcomes[transfer.tensor] = Some(Err(error)),
            _ => queue.transfers.push_back(transfer),
        }
        drop(queue);
        self.shared.changed.notify_all();
    }

    /// Waits for the transfer that was started for the tensor.
    pub fn finish(&self, tensor: usize) -> Result<()> {
        let mut queue = wait_until(&self.shared, |queue| queue.outcomes[tensor].is_some());
        queue.outcomes[tensor].take().expect("the wait ends when there is an outcome")
    }
}

fn wait_until(
    shared: &Shared,
    ready: impl Fn(&TransferQueue) -> bool,
) -> MutexGuard<'_, TransferQueue> {
    let queue = shared.queue.lock().unwrap_or_else(PoisonError::into_inner);
    shared.changed.wait_while(queue, |queue| !ready(queue)).unwrap_or_else(PoisonError::into_inner)
}

impl Drop for SwapThread {
    fn drop(&mut self) {
        if self.process.is_ancestor() {
            // The thread does not exist here, and may have held the lock at the fork.
            return std::mem::forget((self.thread.take(), self.shared.clone()));
        }
        wait_until(&self.shared, |_| true).closed = true;
        self.shared.changed.notify_all();
        _ = self.thread.take().map(JoinHandle::join);
    }
}
