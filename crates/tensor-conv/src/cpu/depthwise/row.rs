//! The kernels for one row of a depthwise convolution's results.

#![allow(clippy::needless_range_loop, reason = "loops over constant ranges unroll into registers")]

use std::ops::Range;

use tensor_blas::serial::Matrix;
use tensor_simd::{Real, Simd, Vector};

use crate::backend::{Images, Slide};
use crate::cpu::pixels::Pixel;

/// The results that share each load of a filter, away from the edges.
const TOGETHER: usize = 6;

/// Some results in a row. Every operand has the sums' type, and its channels are adjacent whole vectors.
pub(super) struct Row {
    /// One image, which is not empty.
    pub x: Images,
    pub slides: [Slide; 3],
    /// A row for each tap.
    pub filters: Matrix,
    pub bias: Matrix,
    /// What the results are kept within.
    pub limits: [f64; 2],
    pub first: Pixel,
    /// The pixels and the channels.
    pub size: [usize; 2],
    pub y: Matrix,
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
        // SAFETY: the caller passes a vector of the row's results.
        unsafe { self.limits[1].min(self.limits[0].max(sum)).store(to) };
    }
}

/// Writes the row, and says whether every sum was finite.
///
/// # Safety
/// The operands are written `R`s, and `y` is exclusive.
pub(super) unsafe fn sum<S: Simd, R: Real>(row: &Row) -> bool {
    let [depth, height, width] = row.slides;
    let is_usual = (depth.taps, height.taps, width.taps, width.dilation) == (1, 3, 3, 1);
    S::vectorize(
        #[inline(always)]
        move || {
            let limit = |side: usize| Vector::splat(R::nearest(row.limits[side]));
            let mut writer =
                Writer::<R::Vector<S>> { limits: [limit(0), limit(1)], probe: Vector::zero() };
            // SAFETY: each kernel gets the filters that it is for.
            unsafe {
                match width.stride {
                    1 if is_usual => three_by_three::<_, 1>(row, &mut writer),
                    2 if is_usual => three_by_three::<_, 2>(row, &mut writer),
                    _ => any_filter(row, &mut writer),
                }
            }
            writer.probe.sum() == R::default()
        },
    )
}

/// Slides along the row for one vector of channels at a time. The filter stays in registers, and each column of the input
/// is loaded once for all the results that read it.
#[inline(always)]
unsafe fn three_by_three<V: Vector, const STRIDE: usize>(row: &Row, writer: &mut Writer<V>) {
    let (x, [depth, height, width], [count, channels]) = (&row.x, &row.slides, row.size);
    let (z, left, step) =
        (depth.source(row.first[1], 0) as usize, width.source(row.first[3], 0), x.strides[3]);
    // A row of the padding is read from a real one, with a filter of zeros. A NaN there shows in the probe.
    let (mut lines, mut is_inside) = ([x.ptr.cast::<V::Elem>(); 3], [false; 3]);
    for i in 0..3 {
        let y = height.source(row.first[2], i) as usize;
        is_inside[i] = z < x.size[1] && y < x.size[2];
        if is_inside[i] {
            lines[i] = x.matrix([0, z, y, 0], 0, 0).ptr.cast();
        }
    }
    for channel in (0..channels).step_by(V::LANES) {
        // SAFETY: the channels are among the row's, and a column is loaded only if it is within the input.
        unsafe {
            let (bias, mut filter) =
                (V::load(row.bias.ptr.cast::<V::Elem>().add(channel)), [[V::zero(); 3]; 3]);
            for tap in 0..9 {
                if is_inside[tap % 3] {
                    filter[tap / 3][tap % 3] =
                        V::load(row.filters.ptr.cast::<V::Elem>().add(tap * channels + channel));
                }
            }
            // Adds the products of a column of the input and some columns of the filter to as many sums.
            macro_rules! add {
                ($column:expr, $($sum:ident: $tap:literal),+) => {
                    let column = $column;
                    if (column as usize) < x.size[3] {
                        for i in 0..3 {
                            let input = V::load(lines[i].offset(column * step).add(channel));
                            $($sum = input.mul_add(filter[$tap][i], $sum);)+
                        }
                    }
                };
            }
            let (mut to, mut current, mut next) =
                (row.y.ptr.cast::<V::Elem>().add(channel), bias, bias);
            add!(left, current: 0);
            if STRIDE == 1 {
                add!(left + 1, current: 1, next: 0);
            }
            for place in 0..count as isize {
                let mut new = bias;
                if STRIDE == 1 {
                    add!(left + place + 2, current: 2, next: 1, new: 0);
                } else {
                    add!(left + 2 * place + 1, current: 1);
                    add!(left + 2 * place + 2, current: 2, new: 0);
                }
                writer.write(current, to);
                (current, next, to) = (
                    if STRIDE == 1 { next } else { new },
                    new,
                    to.wrapping_offset(row.y.strides[0]),
                );
            }
        }
    }
}

#[inline(always)]
unsafe fn any_filter<V: Vector>(row: &Row, writer: &mut Writer<V>) {
    let within =
        |axis: usize, place: usize| row.slides[axis].taps_within(place, row.x.size[1 + axis]);
    let (layers, lines, mut done) = (within(0, row.first[1]), within(1, row.first[2]), 0);
    while done < row.size[0] {
        let (place, columns) = (row.first[3] + done, within(2, row.first[3] + done));
        let are_alike =
            done + TOGETHER <= row.size[0] && within(2, place + TOGETHER - 1) == columns;
        let taps = [layers.clone(), lines.clone(), columns];
        // SAFETY: these taps are within the input for the first result and the last, and so for those between.
        unsafe {
            if are_alike {
                results::<V, TOGETHER>(row, done, taps, writer)
            } else {
                results::<V, 1>(row, done, taps, writer)
            }
        }
        done += if are_alike { TOGETHER } else { 1 };
    }
}

/// Writes `N` results after the first `done`, from these taps.
#[inline(always)]
unsafe fn results<V: Vector, const N: usize>(
    row: &Row,
    done: usize,
    taps: [Range<usize>; 3],
    writer: &mut Writer<V>,
) {
    let (x, [depth, height, width], channels) = (&row.x, &row.slides, row.size[1]);
    let apart = x.strides[3].wrapping_mul(width.stride as isize);
    for channel in (0..channels).step_by(V::LANES) {
        // SAFETY: the channels are among the row's, and the caller vouches for the taps.
        unsafe {
            let mut sums = [V::load(row.bias.ptr.cast::<V::Elem>().add(channel)); N];
            for layer in taps[0].clone() {
                for line in taps[1].clone() {
                    let start = depth.source(row.first[1], layer) * x.strides[1]
                        + height.source(row.first[2], line) * x.strides[2];
                    for column in taps[2].clone() {
                        let tap = (column * depth.taps + layer) * height.taps + line;
                        let filter = V::load(
                            row.filters.ptr.cast::<V::Elem>().add(tap * channels + channel),
                        );
                        let from = x.ptr.cast::<V::Elem>().offset(
                            start + width.source(row.first[3] + done, column) * x.strides[3],
                        );
                        for i in 0..N {
                            sums[i] = V::load(from.offset(i as isize * apart).add(channel))
                                .mul_add(filter, sums[i]);
                        }
                    }
                }
            }
            for i in 0..N {
                writer.write(
                    sums[i],
                    row.y
                        .ptr
                        .cast::<V::Elem>()
                        .offset((done + i) as isize * row.y.strides[0])
                        .add(channel),
                );
            }
        }
    }
}
