//! Where offloaded tensors wait, and the thread that moves them.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use tensor_core::__private::{Process, SendPtr};
use tensor_core::backend::Layout;
use tensor_core::{Device, Error, ErrorKind, Result, Scratch, UninitView, View, bail};

/// The most that goes between a file and a device that is not a CPU in one piece.
const RELAY: usize = 4 << 20;

/// Where a pool keeps the tensors that its plan offloads.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Offload {
    /// In one allocation on another device.
    Device(Device),
    /// In a file in this folder, which should be on a disk: `/tmp` is often in memory. The file has
    /// no name, so no other user can open it, and it is gone when the pool or the process is.
    ///
    /// For a pool that is not on a CPU, up to 4 MiB on [`Device::cpu`] relay the bytes.
    Folder(PathBuf),
}

/// Moves `bytes` between `arena` and `offset` in the swap space.
#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub tensor: usize,
    pub saves: bool,
    pub arena: SendPtr<u8>,
    pub offset: usize,
    pub bytes: usize,
}

enum Store {
    Device(Scratch),
    File { file: File, folder: PathBuf, relay: Option<Scratch> },
}

/// Does jobs in the order that they come, and finishes them all before it is dropped.
pub(crate) struct Mover {
    shared: Arc<(Mutex<Board>, Condvar)>,
    thread: Option<JoinHandle<()>>,
    /// The process that has the thread.
    process: Process,
}

struct Board {
    /// A tensor has one job at most, so this never grows.
    jobs: VecDeque<Job>,
    outcomes: Vec<Option<Result<()>>>,
    closed: bool,
}

impl Mover {
    /// For an arena on `device` with this many tensors, which take `bytes` when they are outside.
    pub fn new(device: &Device, to: Offload, tensors: usize, bytes: usize) -> Result<Mover> {
        let mut store = Store::new(device, to, bytes)?;
        let outcomes = std::iter::repeat_with(|| None).take(tensors).collect();
        let board = Board { jobs: VecDeque::with_capacity(tensors), outcomes, closed: false };
        let shared = Arc::new((Mutex::new(board), Condvar::new()));
        let (theirs, device) = (shared.clone(), device.clone());
        let work = move || {
            let next = || {
                wait_until(&theirs, |board| board.closed || !board.jobs.is_empty()).jobs.pop_front()
            };
            while let Some(job) = next() {
                // SAFETY: the promise of the caller of `start`.
                let outcome = catch_unwind(AssertUnwindSafe(|| unsafe { store.run(&device, job) }));
                let panicked =
                    |_| Err(Error::new(ErrorKind::Backend, "the device's backend panicked"));
                wait_until(&theirs, |_| true).outcomes[job.tensor] =
                    Some(outcome.unwrap_or_else(panicked));
                theirs.1.notify_all();
            }
        };
        match thread::Builder::new().name("tensor-offload".into()).spawn(work) {
            Ok(thread) => Ok(Mover { shared, thread: Some(thread), process: Process::current() }),
            Err(error) => bail!(Backend, "pool: cannot start the thread that offloads: {error}"),
        }
    }

    /// Fails in a forked child, which must start and finish no job. It lacks the thread, and shares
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
    /// The tensor has no other job. Until [`Mover::finish`] or the drop, its bytes in the arena stay
    /// allocated, and nothing else writes them, or reads them unless the job saves. What the job
    /// reads has been written, and its offset is within the swap space.
    pub unsafe fn start(&self, job: Job) {
        wait_until(&self.shared, |_| true).jobs.push_back(job);
        self.shared.1.notify_all();
    }

    /// Waits for the job that was started for the tensor.
    pub fn finish(&self, tensor: usize) -> Result<()> {
        let mut board = wait_until(&self.shared, |board| board.outcomes[tensor].is_some());
        board.outcomes[tensor].take().expect("the wait ends when there is an outcome")
    }
}

fn wait_until(
    shared: &(Mutex<Board>, Condvar),
    ready: impl Fn(&Board) -> bool,
) -> MutexGuard<'_, Board> {
    let board = shared.0.lock().unwrap_or_else(PoisonError::into_inner);
    shared.1.wait_while(board, |board| !ready(board)).unwrap_or_else(PoisonError::into_inner)
}

impl Drop for Mover {
    fn drop(&mut self) {
        if self.process.is_ancestor() {
            // The thread does not exist here, and may have held the lock at the fork.
            return std::mem::forget((self.thread.take(), self.shared.clone()));
        }
        wait_until(&self.shared, |_| true).closed = true;
        self.shared.1.notify_all();
        _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Store {
    fn new(device: &Device, to: Offload, bytes: usize) -> Result<Store> {
        match to {
            Offload::Device(other) if other == *device => {
                bail!(InvalidArgument, "pool: cannot offload from {device} to itself")
            }
            Offload::Device(other) => Scratch::new(&other, bytes).map(Store::Device),
            Offload::Folder(folder) => {
                let file = private_file(&folder).map_err(|error| {
                    let message = format!(
                        "pool: cannot make a swap file in {}: {}",
                        folder.display(),
                        error.kind()
                    );
                    Error::io(error.kind(), message)
                })?;
                let relay = device
                    .as_cpu()
                    .is_none()
                    .then(|| Scratch::zeroed_on_host(&Device::cpu(), bytes.min(RELAY)));
                Ok(Store::File { file, folder, relay: relay.transpose()? })
            }
        }
    }

    /// # Safety
    /// As for [`Mover::start`].
    unsafe fn run(&mut self, device: &Device, job: Job) -> Result<()> {
        let Job { saves, offset, bytes, .. } = job;
        let carry = |start: usize, other: *mut u8, there: &Device, len: usize| {
            let mut ends = [(job.arena.get().wrapping_add(start), device), (other, there)];
            ends.rotate_left(usize::from(!saves));
            let [(from, source), (to, target)] = ends;
            // SAFETY: the caller's promise covers the arena, and the store is this thread's.
            unsafe {
                let to = UninitView::new(to, Layout::contiguous(&[len])?, target);
                View::from_raw_parts(source, from, &[len], &[1])?.transfer_into(to).map(drop)
            }
        };
        let (file, folder, relay) = match self {
            Store::Device(room) => {
                return carry(0, room.as_mut_ptr().wrapping_add(offset), room.device(), bytes);
            }
            Store::File { file, folder, relay } => (file, folder, relay),
        };
        let mut access = |start: usize, host: *mut u8, len: usize| {
            let mut attempt = || -> io::Result<()> {
                file.seek(SeekFrom::Start((offset + start) as u64))?;
                // SAFETY: the caller's promise. Host memory that meets a file is zeroed at first.
                unsafe {
                    match saves {
                        true => file.write_all(std::slice::from_raw_parts(host, len)),
                        false => file.read_exact(std::slice::from_raw_parts_mut(host, len)),
                    }
                }
            };
            attempt().map_err(|error| {
                Error::io(error.kind(), format!("the swap file in {}: {error}", folder.display()))
            })
        };
        let Some(relay) = relay else { return access(0, job.arena.get(), bytes) };
        for start in (0..bytes).step_by(RELAY) {
            let (host, len) = (relay.as_mut_ptr(), RELAY.min(bytes - start));
            if saves {
                carry(start, host, relay.device(), len)?;
            }
            access(start, host, len)?;
            if !saves {
                carry(start, host, relay.device(), len)?;
            }
        }
        Ok(())
    }
}

fn private_file(folder: &Path) -> io::Result<File> {
    let file = tempfile::tempfile_in(folder)?;
    // On Linux it has the usual mode. A file system without modes may refuse, and then having no
    // name must do.
    #[cfg(unix)]
    let _ = file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600));
    Ok(file)
}
