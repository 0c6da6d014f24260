//! Plans tensors into one arena, and offloads them to fit a budget.
//!
//! [`Requests`] list tensors and the steps that use them. A [`Planner`] turns them into a [`Plan`],
//! which knows its bytes. A [`Pool`] allocates those once, and lends each step its tensors.
//!
//! ```
//! use tensor_core::{Device, View};
//! use tensor_pool::{Greedy, Lifespan, Pool, Requests};
//!
//! // Each step copies one tensor to the next, so two are live at a time.
//! let mut requests = Requests::new();
//! let mut chain = Vec::new();
//! for step in 0..4 {
//!     let x = requests.tensor::<f32>(format!("x{step}"), [256], Lifespan::Transient)?;
//!     requests.write(x, step)?;
//!     requests.read(x, step + 1)?;
//!     chain.push(x);
//! }
//! let plan = requests.plan(&Greedy)?;
//! assert_eq!((plan.bytes(), plan.bytes_without_reuse()), (2048, 4096));
//!
//! let mut pool = Pool::new(&Device::cpu(), &plan)?;
//! let mut iteration = pool.iteration()?;
//! View::from_slice([], &[7.0])?.copy_into(iteration.step(0)?.write(chain[0])?)?;
//! for i in 1..4 {
//!     let step = iteration.step(i)?;
//!     step.read(chain[i - 1])?.copy_into(step.write(chain[i])?)?;
//! }
//! let last = iteration.step(4)?;
//! assert_eq!(last.read(chain[3])?.get([255])?, 7.0);
//! assert!(last.read(chain[1]).is_err());
//! # Ok::<(), tensor_core::Error>(())
//! ```
//!
//! To plan bytes that are not tensors, see [`Placement`].

mod block;
mod budget;
mod check;
mod evict;
mod handle;
mod iteration;
mod placement;
mod plan;
mod planner;
mod pool;
mod requests;
mod schedule;
mod slot;
mod svg;
mod swap_space;
mod swap_thread;

pub use block::Block;
pub use handle::Handle;
pub use iteration::{Iteration, Step};
pub use placement::Placement;
pub use plan::Plan;
pub use planner::{Greedy, NoReuse, Planner, Search};
pub use pool::Pool;
pub use requests::{Lifespan, Requests};
#[doc(hidden)]
pub use slot::Access;
pub use swap_space::Offload;
