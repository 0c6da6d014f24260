//! A product, a band of rows at a time. The band is quantised once, and threads share out the strips of columns.

use std::mem::MaybeUninit;

use tensor_blas::backend::{Operand, Problem};
use tensor_blas::serial::{self, Matrix, Output};
use tensor_core::__private::SendPtr;
use tensor_core::{Cpu, DType};
use tensor_simd::ByteDot;

use super::activations::{self, Activations};
use super::ahead::Ahead;
use super::tile::{self, Strip};
use crate::backend::rows;
use crate::format::Format;
use crate::panels::{CHUNK, GROUPS, PANEL, Panels};

/// The most rows in a band, and the most scratch that several take.
const BAND: usize = 128;
const BAND_BYTES: usize = 2 << 20;
/// The sums that a thread holds, and the strips that keep it busy if another is held up.
const SUMS: usize = 2 * PANEL * BAND;
const STRIPS_PER_THREAD: usize = 4;
/// The weights for each of several threads from which it pays to ask far ahead. What one thread alone asks for past
/// the end is usually the next matrix.
const FAR_BYTES: usize = 1 << 20;
/// The multiply-adds, and the elements to quantise, that are worth a thread.
const GRAIN: usize = 1 << 15;
const ROW_GRAIN: usize = 1 << 13;

/// The kernels of one instruction set for one format.
#[derive(Clone, Copy)]
pub(super) struct Kernels {
    quantize: unsafe fn(Format, (*const f32, isize), [usize; 2], *mut Activations),
    multiply: unsafe fn(&Strip),
    /// The activations of one row's chunk.
    records: usize,
}

impl Kernels {
    pub fn of<D: ByteDot>(format: Format) -> Kernels {
        let multiply = match format {
            Format::Q8_0 => tile::multiply::<D, 8, false>,
            Format::Q4_0 | Format::Q4_1 => tile::multiply::<D, 4, false>,
            Format::Q5_0 | Format::Q5_1 => tile::multiply::<D, 5, false>,
            Format::Q4_K => tile::multiply::<D, 4, true>,
            Format::Q5_K => tile::multiply::<D, 5, true>,
            Format::Q6_K => tile::multiply::<D, 6, true>,
        };
        let records = GROUPS * activations::records::<D>(format.bits());
        Kernels { quantize: activations::quantize::<D>, multiply, records }
    }

    fn row_bytes(self, panels: Panels) -> usize {
        panels.k.div_ceil(CHUNK) * self.records * size_of::<Activations>()
    }

    /// The most rows in a band, which is a whole number of tiles if it can be.
    fn band(self, panels: Panels) -> usize {
        let rows = (BAND_BYTES / self.row_bytes(panels).max(1)).clamp(1, BAND);
        if rows > 8 { rows / 8 * 8 } else { rows }
    }

    pub fn scratch_bytes(self, panels: Panels, problem: &Problem<'_>) -> usize {
        rows(problem).count().min(self.band(panels)) * self.row_bytes(panels)
    }
}

/// # Safety
/// As for `BlasKernels::matmul`. The problem's `b` is these panels, and the kernels are for their format.
pub(super) unsafe fn multiply(
    cpu: &Cpu,
    kernels: Kernels,
    panels: Panels,
    problem: &Problem<'_>,
    scratch: *mut u8,
) {
    let (walk, most) = (rows(problem), kernels.band(panels));
    let steps = walk.steps();
    for run in walk.runs(0..walk.count()) {
        let matrix = |x: Operand, i: usize| Matrix {
            ptr: x.ptr.cast::<f32>().wrapping_offset(run.offsets[i]).cast(),
            dtype: DType::F32,
            strides: [steps[i], x.strides[1]],
        };
        let output = Output {
            c: matrix(problem.c, 1),
            bias: problem.bias.map(|bias| matrix(bias, 2)),
            activation: problem.activation,
            residual: problem.residual.map(|residual| matrix(residual, 3)),
            accumulate: problem.accumulate,
        };
        for first in (0..run.len).step_by(most) {
            let band = Band {
                cpu,
                kernels,
                panels,
                weights: SendPtr::new(problem.b.ptr),
                rows: most.min(run.len - first),
                activations: SendPtr::new(scratch.cast()),
                scale: problem.scale,
                output: output.map(|x| x.at(first, 0)),
            };
            // SAFETY: the band's rows are the problem's, and are no more than `scratch_bytes` has allowed for.
            unsafe {
                band.quantize(matrix(problem.a, 0).at(first, 0));
                band.multiply();
            }
        }
    }
}

/// Some rows of a product. Its output starts at the first.
struct Band<'a> {
    cpu: &'a Cpu,
    kernels: Kernels,
    panels: Panels,
    weights: SendPtr<u8>,
    rows: usize,
    activations: SendPtr<Activations>,
    scale: f64,
    output: Output,
}

impl Band<'_> {
    /// # Safety
    /// `a` has the band's written rows, and the scratch has room for them.
    unsafe fn quantize(&self, a: Matrix) {
        let Panels { format, k, .. } = self.panels;
        self.cpu.parallel_ranges(self.rows, ROW_GRAIN / k.max(1), &|rows| {
            for row in rows {
                let from = (a.at(row, 0).ptr.cast_const().cast(), a.strides[1]);
                let to = self.activations.get().wrapping_add(row * self.kernels.records);
                // SAFETY: the row is written, and is in this task alone.
                unsafe { (self.kernels.quantize)(format, from, [self.rows, k], to) };
            }
        });
    }

    /// # Safety
    /// The band is quantised, and its rows of the output are exclusive.
    unsafe fn multiply(&self) {
        let Band { cpu, panels, rows, .. } = *self;
        let threads = (rows.saturating_mul(panels.k * panels.n) / GRAIN).clamp(1, cpu.threads());
        let (all, fewest) =
            (panels.n.div_ceil(PANEL), if threads == 1 { 1 } else { STRIPS_PER_THREAD * threads });
        let strips = all.div_ceil(SUMS / PANEL / rows).max(fewest).min(all);
        let ahead = if threads == 1 || panels.bytes() / threads >= FAR_BYTES {
            Ahead::FAR
        } else {
            Ahead::NEAR
        };
        cpu.parallel(threads, strips, &|index, _| {
            let [first, end] = [index, index + 1].map(|strip| strip * all / strips * PANEL);
            #[repr(align(64))]
            struct Sums([MaybeUninit<f32>; SUMS]);
            let mut sums = Sums([const { MaybeUninit::uninit() }; _]);
            let (sums, pitch) = (sums.0.as_mut_ptr().cast::<f32>(), end - first);
            let columns = pitch.min(panels.n - first);
            // SAFETY: the strip's panels exist, and its columns of the output are in this task alone. The sums have
            // room for the strip, and are zeroed before they are read.
            unsafe {
                sums.write_bytes(0, rows * pitch);
                (self.kernels.multiply)(&Strip {
                    panels,
                    weights: self.weights.get().add(first / PANEL * panels.panel_bytes(panels.k)),
                    count: pitch / PANEL,
                    ahead,
                    activations: self.activations.get(),
                    rows,
                    sums,
                });
                if self.scale != 1.0 {
                    for sum in std::slice::from_raw_parts_mut(sums, rows * pitch) {
                        *sum = (f64::from(*sum) * self.scale) as f32;
                    }
                }
                let sums =
                    Matrix { ptr: sums.cast(), dtype: DType::F32, strides: [pitch as isize, 1] };
                serial::finish(
                    cpu.isa(),
                    sums,
                    [rows, columns],
                    &self.output.map(|x| x.at(0, first)),
                );
            }
        });
    }
}
