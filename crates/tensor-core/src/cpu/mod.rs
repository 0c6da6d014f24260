//! The CPU device.

mod backend;
mod builder;
mod convert;
mod copy;
mod cores;
mod pages;
mod pool;
mod processor;
mod tile;

pub use builder::CpuBuilder;
pub use convert::Conversion;
pub(crate) use cores::cores;
pub(crate) use pages::release_pages;
pub use pages::{populate_pages, release_free_pages};
pub use pool::Team;
pub use processor::Cpu;
pub use tile::{Tile, copy_row};
