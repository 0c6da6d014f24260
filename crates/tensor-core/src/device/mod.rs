//! Devices: the handle, the backend behind it, and the counting of its memory.

mod attachments;
mod command_queue;
mod counters;
mod handle;
mod kept;
mod kernels;
mod memory;

pub use command_queue::{CommandQueue, FAULT_WORD_BYTES};
pub use counters::Stats;
pub use handle::{Backend, CopyStream, Crossing, Device, DeviceKind, HeldKernels, RawView};
pub(crate) use kept::{Block, Borrower};
pub use kernels::Kernels;
