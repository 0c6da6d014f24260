//! Prefetching the next part of `b`, a little at a time, from inside a kernel.

use tensor_simd::prefetch_l2;

use crate::cpu::product::Matrix;

pub const LINE: usize = 64;

/// A kernel calls [`Ahead::step`] once in this many steps of its depth.
pub const PERIOD: usize = 32;

/// A cursor over the cache lines of equally spaced runs of bytes.
#[derive(Clone, Copy)]
pub struct Ahead {
    run: *const u8,
    offset: usize,
    run_bytes: usize,
    stride: isize,
    lines_left: usize,
    lines_per_step: usize,
}

impl Ahead {
    pub const NOTHING: Ahead = Ahead {
        run: std::ptr::null(),
        offset: 0,
        run_bytes: 0,
        stride: 0,
        lines_left: 0,
        lines_per_step: 0,
    };

    /// Spreads `[rows, columns]` of `matrix` over `tiles` tiles of this depth.
    #[inline]
    pub fn new(matrix: Matrix, [rows, columns]: [usize; 2], tiles: usize, depth: usize) -> Ahead {
        let (size, steps) = (matrix.dtype.size(), matrix.steps());
        let (runs, len, stride) = match matrix.strides {
            [1, across] if across != 1 => (columns, rows, steps[1]),
            [_, 1] => (rows, columns, steps[0]),
            _ => return Ahead::NOTHING,
        };
        let (runs, bytes) = match stride == (len * size) as isize {
            true => (1, runs * len * size),
            false => (runs, len * size),
        };
        let skew = matrix.ptr.addr() % LINE;
        let run_bytes = (skew + bytes).next_multiple_of(LINE);
        let lines = if bytes == 0 { 0 } else { runs * (run_bytes / LINE) };

        let steps = tiles * (depth / PERIOD);
        let lines_per_step = (lines as u32).div_ceil(steps.max(1) as u32) as usize;

        Ahead { run: matrix.ptr, offset: 0, run_bytes, stride, lines_left: lines, lines_per_step }
    }

    #[inline(always)]
    pub fn step(&mut self) {
        let lines = self.lines_per_step.min(self.lines_left);
        if lines == 0 {
            return;
        }
        self.lines_left -= lines;
        let (mut run, mut offset) = (self.run, self.offset);
        for _ in 0..lines {
            prefetch_l2(run.wrapping_add(offset));
            offset += LINE;
            let ended = offset == self.run_bytes;
            run = std::hint::select_unpredictable(ended, run.wrapping_offset(self.stride), run);
            offset = std::hint::select_unpredictable(ended, 0, offset);
        }
        (self.run, self.offset) = (run, offset);
    }
}
