//! Collectives for tensors on MPI, with sums in a fixed order.
//!
//! A [`World`] is the processes of a job, which are called its ranks. Every rank makes the same calls
//! in the same order. The ranks compare each call before any data moves, so one that differs, fails
//! or leaves gives an error on all of them, and none is left waiting.
//!
//! ```
//! use tensor_core::{Device, Tensor};
//! use tensor_dist::World;
//!
//! let world = World::init()?;
//! let own = Tensor::from_slice(&Device::cpu(), [1], &[world.rank() as i64])?;
//! assert_eq!(world.all_gather(&own)?.to_vec()?, Vec::from_iter(0..world.size() as i64));
//! # Ok::<(), tensor_core::Error>(())
//! ```
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `mpi` | the ranks that `mpirun` starts; without it, a world has one rank and needs no MPI |

mod agreement;
mod bytes;
mod collectives;
mod exchange;
mod facts;
mod gradients;
mod sum;
#[cfg_attr(not(feature = "mpi"), path = "no_transport.rs")]
mod transport;
mod world;

pub use world::World;

/// What `tensor-graph` needs. It pins this crate's exact version; this may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::gradients::{Term, UsedRows};
}
