//! The kernels for a few rows of a depthwise convolution's results.

#![allow(clippy::needless_range_loop, reason = "loops over constant ranges unroll into registers")]

use std::ops::Range;

use tensor_blas::serial::Matrix;
use tensor_simd::{Real, Simd, Vector};

use crate::backend::{Images, Slide};
use crate::cpu::pixels::Pixel;

/// The results that share each load of a filter, away from the edges.
const TOGETHER: usize = 6;

/// Some results in each of a few rows. Every operand has the sums' type, and its channels are adjacent whole vectors.
pub(super) struct Rows {
    /// One image.
    pub x: Images,
    pub slides: [Slide; 3],
    /// The first panel of the filters, which has a row for each tap.
    pub filters: Matrix,
    /// The channels of a panel, which are a power of two, and the step to the next.
    pub panels: (usize, isize),
    pub bias: Matrix,
    /// What the results are kept within.
    pub limits: [f64; 2],
    pub first: Pixel,
    /// The rows, the pixels of each, and the channels.
    pub size: [usize; 3],
    /// The first channel of each result.
    pub y: Matrix,
}

impl Rows {
    #[inline(always)]
    fn filter<R>(&self, tap: usize, channel: usize) -> *const R {
        let (width, apart) = self.panels;
        let panel = (channel >> width.trailing_zeros()) as isize * apart;
        self.filters
            .ptr
            .cast::<R>()
            .wrapping_offset(panel + tap as isize * self.filters.strides[0])
            .wrapping_add(channel & (width - 1))
    }

    #[inline(always)]
    fn result<R>(&self, row: usize, pixel: usize) -> *mut R {
        self.y
            .ptr
            .cast::<R>()
            .wrapping_offset(row as isize * self.y.strides[0] + pixel as isize * self.y.strides[1])
    }
}

/// Writes results, and remembers whether all the sums were finite.
struct Writer<V> {
    limits: [V; 2],
    /// Zeros until then.
    probe: V,
}

impl<V: Vector> Writer<V> {
    #[inline(always)]
    #[allow(clippy::eq_op, reason = "the difference is NaN unless the sum is finite")]
    unsafe fn write(&mut self, sum: V, to: *mut V::Elem) {
        self.probe = self.probe + (sum - sum);
        // SAFETY: the caller passes a vector of the results.
        unsafe { self.limits[1].min(self.limits[0].max(sum)).store(to) };
    }
}

/// Writes the rows, and says whether every sum was finite.
///
/// # Safety
/// The operands are written `R`s, and `y` is exclusive.
pub(super) unsafe fn sum<S: Simd, R: Real>(rows: &Rows) -> bool {
    let [depth, height, width] = rows.slides;
    let is_usual = (depth.taps, height.taps, width.taps, width.dilation) == (1, 3, 3, 1);
    S::vectorize(
        #[inline(always)]
        move || {
            let limit = |side: usize| Vector::splat(R::nearest(rows.limits[side]));
            let mut writer =
                Writer::<R::Vector<S>> { limits: [limit(0), limit(1)], probe: Vector::zero() };
            // SAFETY: each kernel gets the filters that it is for.
            unsafe {
                match width.stride {
                    1 if is_usual => three_by_three::<_, 1>(rows, &mut writer),
                    2 if is_usual => three_by_three::<_, 2>(rows, &mut writer),
                    _ => any_filter(rows, &mut writer),
                }
            }
            writer.probe.sum() == R::default()
        },
    )
}

/// Slides along each row for one vector of channels at a time. The filter stays in registers, and each column of the input
/// is loaded once for all the results of a row that read it.
#[inline(always)]
unsafe fn three_by_three<V: Vector, const STRIDE: usize>(rows: &Rows, writer: &mut Writer<V>) {
    let (x, [depth, height, width], [count, pixels, channels]) = (&rows.x, &rows.slides, rows.size);
    let (z, left, zeros) =
        (depth.source(rows.first[1], 0) as usize, width.source(rows.first[3], 0), V::zero());
    let (columns, lines) = (x.size[3], if z < x.size[1] { x.size[2] } else { 0 });
    let corner = x.ptr.cast::<V::Elem>().wrapping_offset((z as isize).wrapping_mul(x.strides[1]));
    for channel in (0..channels).step_by(V::LANES) {
        // SAFETY: the channels are among the rows', and a column is loaded only if it is within the input.
        unsafe {
            let (bias, mut filter) =
                (V::load(rows.bias.ptr.cast::<V::Elem>().add(channel)), [[V::zero(); 3]; 3]);
            for tap in 0..9 {
                filter[tap / 3][tap % 3] = V::load(rows.filter(tap, channel));
            }
            for row in 0..count {
                // A line of the padding is the same zeros at each column.
                let (mut from, mut steps) =
                    ([std::ptr::from_ref(&zeros).cast::<V::Elem>(); 3], [0; 3]);
                for i in 0..3 {
                    let y = height.source(rows.first[2] + row, i);
                    if (y as usize) < lines {
                        (from[i], steps[i]) = (
                            corner
                                .wrapping_offset(y * x.strides[2] + left * x.strides[3])
                                .wrapping_add(channel),
                            x.strides[3],
                        );
                    }
                }
                let mut column = left;
                // Adds the products of the input's next column and some columns of the filter to as many sums.
                macro_rules! add {
                    ($($sum:ident: $tap:literal),+) => {
                        for i in 0..if (column as usize) < columns { 3 } else { 0 } {
                            let input = V::load(from[i]);
                            $($sum = input.mul_add(filter[$tap][i], $sum);)+
                        }
                        for i in 0..3 {
                            from[i] = from[i].wrapping_offset(steps[i]);
                        }
                        column += 1;
                    };
                }
                let (mut to, mut current, mut next) =
                    (rows.result::<V::Elem>(row, 0).add(channel), bias, bias);
                add!(current: 0);
                if STRIDE == 1 {
                    add!(current: 1, next: 0);
                }
                for _ in 0..pixels {
                    let mut new = bias;
                    if STRIDE == 1 {
                        add!(current: 2, next: 1, new: 0);
                    } else {
                        add!(current: 1);
                        add!(current: 2, new: 0);
                    }
                    writer.write(current, to);
                    (current, next, to) = (
                        if STRIDE == 1 { next } else { new },
                        new,
                        to.wrapping_offset(rows.y.strides[1]),
                    );
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn any_filter<V: Vector>(rows: &Rows, writer: &mut Writer<V>) {
    let within =
        |axis: usize, place: usize| rows.slides[axis].taps_within(place, rows.x.size[1 + axis]);
    for row in 0..rows.size[0] {
        let (layers, lines, mut done) =
            (within(0, rows.first[1]), within(1, rows.first[2] + row), 0);
        while done < rows.size[1] {
            let (place, columns) = (rows.first[3] + done, within(2, rows.first[3] + done));
            let are_alike =
                done + TOGETHER <= rows.size[1] && within(2, place + TOGETHER - 1) == columns;
            let taps = [layers.clone(), lines.clone(), columns];
            // SAFETY: these taps are within the input for the first result and the last, and so for those between.
            unsafe {
                if are_alike {
                    results::<V, TOGETHER>(rows, [row, done], taps, writer)
                } else {
                    results::<V, 1>(rows, [row, done], taps, writer)
                }
            }
            done += if are_alike { TOGETHER } else { 1 };
        }
    }
}

/// Writes `N` results of a row, after the first `done`, from these taps.
#[inline(always)]
unsafe fn results<V: Vector, const N: usize>(
    rows: &Rows,
    [row, done]: [usize; 2],
    taps: [Range<usize>; 3],
    writer: &mut Writer<V>,
) {
    let (x, [depth, height, width], channels) = (&rows.x, &rows.slides, rows.size[2]);
    let apart = x.strides[3].wrapping_mul(width.stride as isize);
    for channel in (0..channels).step_by(V::LANES) {
        // SAFETY: the channels are among the rows', and the caller vouches for the taps.
        unsafe {
            let mut sums = [V::load(rows.bias.ptr.cast::<V::Elem>().add(channel)); N];
            for layer in taps[0].clone() {
                for line in taps[1].clone() {
                    let start = depth.source(rows.first[1], layer) * x.strides[1]
                        + height.source(rows.first[2] + row, line) * x.strides[2];
                    for column in taps[2].clone() {
                        let tap = (column * depth.taps + layer) * height.taps + line;
                        let filter = V::load(rows.filter(tap, channel));
                        let from = x.ptr.cast::<V::Elem>().offset(
                            start + width.source(rows.first[3] + done, column) * x.strides[3],
                        );
                        for i in 0..N {
                            sums[i] = V::load(from.offset(i as isize * apart).add(channel))
                                .mul_add(filter, sums[i]);
                        }
                    }
                }
            }
            for i in 0..N {
                writer.write(sums[i], rows.result::<V::Elem>(row, done + i).add(channel));
            }
        }
    }
}
