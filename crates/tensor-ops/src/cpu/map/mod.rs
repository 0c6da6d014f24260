//! Formulas, interpreted a tile at a time: each term is one loop over a tile that stays in cache.
//!
//! The tiles are the same on any number of threads, since which of two NaNs survives may depend on
//! where a loop is cut.

mod compile;
mod execute;
mod grid;
mod program;

use std::ops::Range;

use tensor_core::backend::Work;
use tensor_core::{Cpu, Isa, Result};

use super::rows::SERIAL;
use crate::backend::{CpuKernel, MapArgs};
use execute::{Places, Registers, Scalars};
use grid::{Grid, VIEWS};
use program::Program;

/// The additions that are worth a thread.
const GRAIN: usize = 1 << 16;
/// The most elements in a tile, if there is more than one loop.
const CHUNK: usize = 1024;

impl CpuKernel for MapArgs<'_> {
    unsafe fn run(&self, cpu: &Cpu, _: Work<'_>) -> Result<()> {
        // SAFETY: the views are as the arguments say.
        unsafe { self.compute(cpu.isa(), Some(cpu)) };
        Ok(())
    }
}

impl MapArgs<'_> {
    /// Runs the kernel with the threads of `team`, or else on this thread alone.
    ///
    /// # Safety
    /// As for [`CpuKernel::run`].
    pub(super) unsafe fn compute(&self, isa: Isa, team: Option<&Cpu>) {
        let walk = Grid::walk(self);
        let (grid, mut program) = (Grid::new(self, &walk), Program::empty());
        compile::compile(&mut program, isa, self.formula, &grid);
        let mut scalars = Scalars::new();
        // SAFETY: the program is this grid's, and the grid's inputs are the kernel's, which are written.
        unsafe { scalars.compute(&program, &grid) };
        // Larger squares use more of each page that they touch.
        let most = if grid.is_transposed() { 16 * CHUNK } else { CHUNK };
        let chunk =
            if program.is_one_loop() { SERIAL } else { Registers::capacity(&program, most) };
        let (plane, tile) = (grid.plane(), grid.tile(chunk));
        let counts = [0, 1].map(|axis| plane[axis].div_ceil(tile[axis]));
        let tiles = walk.count() / (plane[0] * plane[1]) * counts[0] * counts[1];

        let mut steps = [[0; 2]; VIEWS];
        let steps = &mut steps[..grid.views()];
        for (view, steps) in steps.iter_mut().enumerate() {
            *steps = grid.steps(view).map(|step| step * grid.view(view).dtype().size() as isize);
        }

        let run = |numbers: Range<usize>| {
            let mut registers = Registers::new();
            let mut places: Places = [std::ptr::null_mut(); _];
            execute::place(&mut places, &program, &scalars, &mut registers, chunk);
            let (band, mut column) =
                (numbers.start / counts[0], numbers.start % counts[0] * tile[0]);
            let (mut number, mut row) = (band / counts[1], band % counts[1] * tile[1]);
            let mut origins = grid.origins(number);
            for _ in numbers {
                if column >= plane[0] {
                    (column, row) = (0, row + tile[1]);
                }
                if row >= plane[1] {
                    (row, number) = (0, number + 1);
                    origins = grid.origins(number);
                }
                for ((place, origin), [along, down]) in places.iter_mut().zip(&origins).zip(&*steps)
                {
                    *place = origin.wrapping_offset(column as isize * along + row as isize * down);
                }
                let shape = [tile[0].min(plane[0] - column), tile[1].min(plane[1] - row)];
                // SAFETY: the tile is clipped to its plane and has at most `chunk` elements, which a
                // register holds. Each tile's number goes to one thread, and the registers are on this
                // thread's stack.
                unsafe { execute::run(&program, &grid, &places, shape) };
                column += tile[0];
            }
        };
        let Some(cpu) = team.filter(|_| walk.count() >= SERIAL) else { return run(0..tiles) };
        let grain = (GRAIN / program.cost.max(1)).max(SERIAL / 2);
        cpu.parallel_ranges(tiles, grain.div_ceil(tile[0] * tile[1]), &run);
    }
}
