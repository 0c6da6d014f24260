//! The epilogue: from complete sums to the destination.

use tensor_simd::{Lanes, Simd, Vector};

use super::lanes::{Wide, gather, scatter};
use crate::cpu::product::{Matrix, Output};

/// # Safety
/// `sums` is `[rows, columns]` of `T::Real` in packed rows, and may be the output's `c` itself. The
/// output's matrices are that size in `T`. `c` is exclusive, and written if it accumulates.
pub unsafe fn finish<S: Simd, T: Lanes>(
    sums: Matrix,
    [rows, columns]: [usize; 2],
    output: &Output,
) {
    let output = *output;
    let lanes = Wide::<T, S>::LANES;
    S::vectorize(
        #[inline(always)]
        // SAFETY: every access is to a row of the block and `count` of its columns.
        move || unsafe {
            let matrices = [Some(output.c), output.bias, output.residual];
            let packed = matrices.iter().flatten().all(|x| x.strides[1] == 1);
            let whole = if packed { columns - columns % lanes } else { 0 };
            for row in 0..rows {
                for column in (0..whole).step_by(lanes) {
                    vector::<S, T, true>(sums, &output, [row, column], lanes);
                }
            }
            for row in 0..if whole < columns { rows } else { 0 } {
                for column in (whole..columns).step_by(lanes) {
                    vector::<S, T, false>(
                        sums,
                        &output,
                        [row, column],
                        lanes.min(columns - column),
                    );
                }
            }
        },
    );
}

#[inline(always)]
fn address<T>(matrix: Matrix, [row, column]: [usize; 2], packed: bool) -> *mut T {
    let across = if packed { 1 } else { matrix.strides[1] };
    matrix
        .ptr
        .cast::<T>()
        .wrapping_offset(row as isize * matrix.strides[0] + column as isize * across)
}

#[inline(always)]
unsafe fn load<S: Simd, T: Lanes>(
    matrix: Matrix,
    at: [usize; 2],
    count: usize,
    packed: bool,
) -> Wide<T, S> {
    // SAFETY: `vector` passes `count` columns inside the block, of a matrix that is written.
    unsafe {
        gather::<S, T>(
            address(matrix, at, packed),
            if packed { 1 } else { matrix.strides[1] },
            count,
        )
    }
}

#[inline(always)]
unsafe fn vector<S: Simd, T: Lanes, const PACKED: bool>(
    sums: Matrix,
    output: &Output,
    at: [usize; 2],
    count: usize,
) {
    // SAFETY: `finish` passes `count` columns inside the block, which every matrix here has. It sets
    // `PACKED` only for a whole vector of adjacent columns. `c` is read only to accumulate.
    unsafe {
        let mut x = Wide::<T, S>::load_n(address(sums, at, true), count);
        if let Some(bias) = output.bias {
            x = x + load::<S, T>(bias, at, count, PACKED);
        }
        if let Some(activation) = output.activation {
            x = activation.of_lanes::<S, T::Real>(x);
        }
        if let Some(residual) = output.residual {
            x = x + load::<S, T>(residual, at, count, PACKED);
        }
        if output.accumulate {
            x = x + load::<S, T>(output.c, at, count, PACKED);
        }
        let c = address::<T>(output.c, at, PACKED);
        if PACKED {
            return T::store::<S>(x, c);
        }
        scatter::<S, T>(x, c, output.c.strides[1], count);
    }
}
