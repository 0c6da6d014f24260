//! What every path is given.

use tensor_blas::serial::Tiles;
use tensor_core::{Cpu, Isa};

use crate::backend::{Images, Problem};

/// The multiplications that are worth a thread.
const GRAIN: usize = 1 << 17;

/// A convolution, and what computes it.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub problem: &'a Problem<'a>,
    pub isa: Isa,
    pub tiles: Tiles,
    pub threads: usize,
}

impl<'a> Job<'a> {
    pub fn new(cpu: &Cpu, problem: &'a Problem<'a>) -> Job<'a> {
        // Each result costs something besides its sum, and a depthwise one has little else.
        let work = problem
            .y
            .pixels()
            .saturating_mul(problem.y.channels)
            .saturating_mul(problem.depth().saturating_add(16));
        let threads = cpu.threads().min(work / GRAIN).max(1);
        Job { problem, isa: cpu.isa(), tiles: Tiles::of(cpu.isa(), problem.x.dtype), threads }
    }

    /// Whether tiles and vectors can take these images where they lie.
    pub fn is_native(&self, images: &Images) -> bool {
        images.dtype == self.tiles.real() && images.across == 1
    }
}
