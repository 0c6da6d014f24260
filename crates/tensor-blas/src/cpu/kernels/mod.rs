//! Everything that depends on the instruction set. `table` lists the kernels, `arguments` says what a
//! tile kernel takes, and each other file holds one kind of kernel or a helper of theirs.

#![allow(clippy::needless_range_loop, reason = "loops over constant ranges unroll into registers")]

mod ahead;
mod arguments;
mod dots;
mod finish;
mod lanes;
mod pack;
mod pairs;
mod shallow;
mod streams;
mod table;
mod tile;

pub(super) use ahead::Ahead;
pub use arguments::Clamp;
pub(super) use arguments::{Moves, Probe, Tile, TileKernel};
pub(super) use dots::DOT_COLUMNS;
pub use lanes::{Wide, gather, scatter};
pub(super) use pack::Pack;
pub(super) use shallow::SHALLOW;
pub(super) use streams::STREAMS;
pub(super) use table::{KernelSet, Kernels, WideTile};
