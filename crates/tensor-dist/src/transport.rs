//! Bytes between the ranks, through MPI.

use std::thread;
use std::time::{Duration, Instant};

use mpi::environment::{Threading, Universe};
use mpi::request::{Request, Scope, scope};
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Root, Source};
use tensor_core::{Result, bail};

/// A rank that has waited this long for the others to reach a call sleeps between looks.
const PATIENCE: Duration = Duration::from_millis(50);
const NAP: Duration = Duration::from_micros(200);
/// How long a rank leaves the others to finish their last call, before it ends MPI.
const LAST_CALL: Duration = Duration::from_millis(250);

/// MPI, from its start to its end. Callers keep every message far below MPI's 2^31 bytes.
pub(crate) struct Transport(Universe);

impl Transport {
    /// Why a launcher's other processes may be missing from the world.
    pub const IF_ALONE: &str = "the program was built with another MPI than the launcher's";

    pub fn start() -> Result<Option<Transport>> {
        let Some((universe, threading)) = mpi::initialize_with_threading(Threading::Serialized)
        else {
            bail!(
                InvalidArgument,
                "World::init: MPI can start only once in a process: keep the first world, and clone it"
            );
        };
        if threading < Threading::Serialized {
            bail!(Unsupported, "World::init: this MPI library lacks MPI_THREAD_SERIALIZED");
        }
        Ok(Some(Transport(universe)))
    }

    pub fn rank(&self) -> usize {
        self.0.world().rank() as usize
    }

    pub fn size(&self) -> usize {
        self.0.world().size() as usize
    }

    /// The name of the machine.
    pub fn host(&self) -> String {
        mpi::environment::processor_name().unwrap_or_default()
    }

    /// This is where a rank waits for the others, which may take long.
    pub fn all_gather(&self, own: &[u8], all: &mut [u8]) {
        let start = Instant::now();
        let pause =
            || if start.elapsed() < PATIENCE { thread::yield_now() } else { thread::sleep(NAP) };
        scope(|scope| wait(self.0.world().immediate_all_gather_into(scope, own, all), pause));
    }

    pub fn broadcast(&self, bytes: &mut [u8], root: usize) {
        // Open MPI would take an empty slice's address for MPI_IN_PLACE.
        if !bytes.is_empty() {
            let world = self.0.world();
            let root = world.process_at_rank(root as i32);
            scope(|scope| wait(root.immediate_broadcast_into(scope, bytes), thread::yield_now));
        }
    }

    /// Sends each rank its message, and receives one from each, which may be shorter than its room. The entries for this
    /// rank are left alone.
    ///
    /// `MPI_Alltoallv` would need the messages within 2^31 bytes of each other, and so a copy of each.
    pub fn all_to_all(&self, messages: &[&[u8]], rooms: &mut [&mut [u8]]) {
        let (world, own) = (self.0.world(), self.rank());
        let peer = |rank: usize| world.process_at_rank(rank as i32);
        scope(|scope| {
            let rooms = rooms.iter_mut().enumerate().filter(|(rank, _)| *rank != own);
            let mut requests = Vec::from_iter(
                rooms.map(|(rank, room)| peer(rank).immediate_receive_into(scope, &mut **room)),
            );
            // Each rank starts with its neighbour, so that they do not all send to one at once.
            let others = (own + 1..messages.len()).chain(0..own);
            requests.extend(others.map(|rank| peer(rank).immediate_send(scope, messages[rank])));
            requests.into_iter().for_each(|request| wait(request, thread::yield_now));
        });
    }
}

impl Drop for Transport {
    /// MPICH 4.0 on TCP can hang in `MPI_Finalize` if one rank enters it while another is still in a call. No further call can rule
    /// that out, so each rank waits for a moment instead. MPICH's pull request 6596 removes the cause.
    fn drop(&mut self) {
        if self.size() > 1 {
            thread::sleep(LAST_CALL);
        }
    }
}

/// MPICH's own wait never gives up its core, which is very slow where ranks share one.
fn wait<'a>(mut request: Request<'a, [u8], impl Scope<'a>>, pause: impl Fn()) {
    while let Err(unfinished) = request.test() {
        request = unfinished;
        pause();
    }
}
