//! The ranks of a job, and how they succeed or fail as one.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{env, fmt, fs};

use tensor_core::{Cpu, Device, Error, ErrorKind, Result, bail};

use crate::agreement::Agreement;
use crate::exchange::{Buffers, Link};
use crate::transport::Transport;

/// Where Open MPI's launcher and MPICH's say how many processes they have started.
const LAUNCHED: [&str; 2] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"];

/// The processes of a job, as one of them sees them. A clone is another handle to the same world.
///
/// Every rank must make the same calls in the same order, from one thread at a time. A call that the ranks do not agree on
/// fails on all of them, and the world is still usable afterwards. Dropping the last handle waits for the other ranks, fails
/// any call that they still make, and ends MPI.
#[derive(Clone)]
pub struct World {
    rank: usize,
    size: usize,
    /// A world of one rank may have none.
    link: Option<Arc<Mutex<Link>>>,
}

impl World {
    /// Starts MPI, and joins the processes that its launcher has started. With no launcher, or without the feature `mpi`, the
    /// world has one rank. With more, it takes 2 MiB of buffers from [`Device::cpu`].
    ///
    /// # Errors
    /// Fails if this process has started MPI before, or if a launcher has started other processes that it cannot join.
    pub fn init() -> Result<World> {
        let world = Transport::start()?.map_or(Ok(World::alone()), World::on)?;
        let launched = LAUNCHED.iter().find_map(|name| env::var(name).ok()?.parse::<usize>().ok());
        if let (1, Some(count @ 2..)) = (world.size, launched) {
            bail!(
                Unsupported,
                "World::init: {count} processes were launched, and each is alone: {}",
                Transport::IF_ALONE
            );
        }
        Ok(world)
    }

    fn on(transport: Transport) -> Result<World> {
        let (rank, size) = (transport.rank(), transport.size());
        let link = Link { agreement: Agreement::new(transport), buffers: Buffers::new(size)? };
        Ok(World { rank, size, link: Some(Arc::new(Mutex::new(link))) })
    }

    /// A world of this process alone, which does not start MPI.
    pub fn alone() -> World {
        World { rank: 0, size: 1, link: None }
    }

    /// The number of this process, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// This rank's part of `len` things. The parts follow each other by rank, and the first `len % size` are longer by one.
    pub fn share(&self, len: usize) -> Range<usize> {
        self.share_of(self.rank, len)
    }

    pub(crate) fn share_of(&self, rank: usize, len: usize) -> Range<usize> {
        let start = |rank: usize| len / self.size * rank + rank.min(len % self.size);
        start(rank)..start(rank + 1)
    }

    /// A CPU device with this rank's part of the cores, where several ranks may run on the same ones. With `OMP_NUM_THREADS`
    /// set, it has that many threads. Every rank must call it.
    ///
    /// # Errors
    /// Fails as [`World::barrier`] does.
    pub fn cpu(&self) -> Result<Device> {
        let Some(host) = self.link().map(|link| link.agreement.transport.host()) else {
            return Ok(Device::cpu());
        };
        let (status, mut cores) = (fs::read_to_string("/proc/self/status"), DefaultHasher::new());
        let mut lines = status.iter().flat_map(|text| text.lines());
        (host, lines.find(|line| line.starts_with("Cpus_allowed:"))).hash(&mut cores);
        let (own, all) = (cores.finish(), self.poll("cpu", cores.finish())?);
        let sharing = all.into_iter().filter(|&other| other == own).count();
        if sharing == 1 || env::var_os("OMP_NUM_THREADS").is_some() {
            return Ok(Device::cpu());
        }
        let cores = Device::cpu().as_cpu().map_or(1, Cpu::threads);
        Cpu::builder().threads((cores / sharing).max(1)).build()
    }

    /// Waits until every rank has called it.
    ///
    /// # Errors
    /// Fails if another rank has made another call, has left, or has failed inside [`World::together`].
    pub fn barrier(&self) -> Result<()> {
        self.poll("barrier", 0).map(drop)
    }

    /// Runs `work` on every rank, and waits for them all. If it fails on any, it gives the same error on each, and so does any
    /// collective that the other ranks have come to inside `work`. The message starts with the rank that failed, unless all
    /// failed alike. Calls may be nested.
    ///
    /// # Errors
    /// Fails if `work` fails or panics on any rank, or as [`World::barrier`] does.
    pub fn together<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let Some(()) = self.link().map(|mut link| link.agreement.enter()) else { return work() };
        let leave = |error| self.others().agreement.leave(error);
        match catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(result)) => leave(None).map(|()| result),
            Ok(Err(error)) => Err(leave(Some(error)).expect_err("this rank has failed")),
            Err(panic) => {
                _ = leave(Some(Error::new(ErrorKind::Backend, "the program has panicked")));
                resume_unwind(panic)
            }
        }
    }

    /// Each rank's `word`. The ranks must agree on the `call`, which errors name.
    #[doc(hidden)]
    pub fn poll(&self, call: &str, word: u64) -> Result<Vec<u64>> {
        let Some(mut link) = self.link() else { return Ok(vec![word]) };
        link.agreement.meet(format_args!("{call}"), word)?;
        Ok(link.agreement.words().collect())
    }

    /// [`World::link`], for a caller that knows of other ranks.
    pub(crate) fn others(&self) -> MutexGuard<'_, Link> {
        self.link().expect("there is more than one rank")
    }

    /// The way to the other ranks, if there are any.
    pub(crate) fn link(&self) -> Option<MutexGuard<'_, Link>> {
        let link = self.link.as_ref().filter(|_| self.size > 1)?;
        Some(link.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {}", self.rank, self.size)
    }
}
