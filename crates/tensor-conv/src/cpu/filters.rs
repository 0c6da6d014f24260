//! Cutting a sum's terms into chunks, and finding the filters of each.

use std::ops::Range;

use tensor_blas::serial::{Matrix, pieces};

use super::job::Job;
use super::scratch::{Parts, places};

/// Some terms of a sum: whole taps, or some channels of one. Taps are numbered as the rows of packed filters go.
#[derive(Clone)]
pub(super) struct Chunk {
    pub taps: Range<usize>,
    /// Among those of a group.
    pub channels: Range<usize>,
}

impl Chunk {
    #[inline]
    pub fn depth(&self) -> usize {
        self.taps.len() * self.channels.len()
    }
}

/// All the terms, in chunks of nearly equal depth.
#[derive(Clone, Copy)]
pub(super) struct Chunks {
    taps: Parts,
    channels: Parts,
    pub count: usize,
}

impl Chunks {
    /// `deepest` is a multiple of 16.
    pub fn new(job: &Job<'_>, deepest: usize) -> Chunks {
        let inputs = job.problem.inputs();
        let taps = Parts::new(job.problem.taps(), 1, 1, (deepest / inputs.max(1)).max(1));
        let channels = Parts::new(inputs, 16, 1, deepest);
        Chunks {
            taps,
            channels,
            count: if job.problem.depth() == 0 { 0 } else { taps.count * channels.count },
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Chunk {
        let [taps, channels] = places(index, [self.taps.count, self.channels.count]);
        Chunk { taps: self.taps.get(taps), channels: self.channels.get(channels) }
    }
}

impl Job<'_> {
    /// The tap with this number, along the depth, the height and the width.
    #[inline]
    pub fn tap(&self, number: usize) -> [usize; 3] {
        let [depth, height, width] = self.problem.slides.map(|slide| slide.taps);
        let [x, z, y] = places(number, [width, depth, height]);
        [z, y, x]
    }

    /// One tap's filters, with the input channels as rows, and from this output channel of all the groups' on as columns.
    /// It also gives how many columns are evenly spaced, of which some may be padding or another group's.
    #[inline]
    pub fn filters_at(&self, tap: [usize; 3], input: usize, output: usize) -> (Matrix, usize) {
        let (bank, outputs) = (&self.problem.filters, self.problem.outputs());
        let (start, across, column, room) = match bank.panels {
            Some((width, apart)) => ((output / width) as isize * apart, 1, output % width, width),
            None if self.problem.is_depthwise() => (0, bank.group, output, self.problem.groups),
            None => {
                ((output / outputs) as isize * bank.group, bank.output, output % outputs, outputs)
            }
        };
        let start = (0..3).fold(start, |sum, axis| sum + tap[axis] as isize * bank.taps[axis]);
        let all =
            Matrix { ptr: bank.ptr, dtype: self.problem.x.dtype, strides: [bank.input, across] };
        (all.offset(start).at(input, column), room - column)
    }

    /// A chunk's filters for these output channels, if tiles can read them where they lie: the first panel, and the step to
    /// the next.
    #[inline]
    pub fn panels_in_place(
        &self,
        chunk: &Chunk,
        outputs: &Range<usize>,
    ) -> Option<(Matrix, isize)> {
        let (bank, [depth, height, width]) =
            (&self.problem.filters, self.problem.slides.map(|slide| slide.taps));
        let (packed, apart) = bank.panels.filter(|_| self.problem.x.dtype == self.tiles.real())?;
        let row = self.problem.inputs() as isize * bank.input;
        let in_order = [(depth, height), (height, 1), (width, depth * height)];
        let is_matrix = in_order
            .iter()
            .zip(bank.taps)
            .all(|(&(taps, rows), step)| taps == 1 || step == rows as isize * row);
        let (first, room) =
            self.filters_at(self.tap(chunk.taps.start), chunk.channels.start, outputs.start);
        let fits = outputs.len().next_multiple_of(self.tiles.lanes())
            <= room.min(self.tiles.width())
            || [packed, room] == [self.tiles.width(); 2];
        (fits && (is_matrix || chunk.taps.len() == 1)).then_some((first, apart))
    }

    /// Copies a chunk's filters for some output channels, in the type of sums. Rows are written in order, and each may
    /// spill up to a vector into the next.
    ///
    /// # Safety
    /// The filters are written and have these terms and channels. `to` is exclusive, with room for all that.
    pub unsafe fn copy_filters(&self, chunk: &Chunk, outputs: Range<usize>, to: Matrix) {
        let is_whole = self.filters_at([0; 3], 0, outputs.start).1 >= outputs.len();
        for (number, tap) in chunk.taps.clone().map(|tap| self.tap(tap)).enumerate() {
            // Filters that cross from one packed panel to the next go row by row, so that no spill lands on a finished row.
            for inputs in
                pieces(chunk.channels.clone(), if is_whole { chunk.channels.len() } else { 1 })
            {
                let (row, mut done) =
                    (number * chunk.channels.len() + inputs.start - chunk.channels.start, 0);
                while done < outputs.len() {
                    let (from, room) = self.filters_at(tap, inputs.start, outputs.start + done);
                    let columns = room.min(outputs.len() - done);
                    // SAFETY: the rows and the columns are among the filters', and evenly spaced.
                    unsafe { self.tiles.widen(from, [inputs.len(), columns], to.at(row, done)) };
                    done += columns;
                }
            }
        }
    }
}
