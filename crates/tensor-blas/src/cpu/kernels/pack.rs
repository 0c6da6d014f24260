//! Copying a strided block into rows of whole vectors.

use tensor_simd::{Lanes, MAX_LANES, Simd, Vector};

use super::lanes::{Wide, gather};
use crate::cpu::product::Matrix;

/// Copies `[rows, columns]` from the first matrix to the second, whose rows are packed and have room
/// for whole vectors. The rest of each row's last vector becomes zero.
pub type Pack = unsafe fn(Matrix, [usize; 2], Matrix);

/// # Safety
/// The contract of [`Pack`], from `T` to `U`.
pub unsafe fn pack<S: Simd, T: Lanes, U: Lanes<Real = T::Real>>(
    from: Matrix,
    [rows, columns]: [usize; 2],
    to: Matrix,
) {
    let ([down, across], stride) = (from.strides, to.strides[0] as usize);
    let (from, to, lanes) = (from.ptr.cast::<T>(), to.ptr.cast::<U>(), Wide::<T, S>::LANES);
    S::vectorize(
        #[inline(always)]
        // SAFETY: every access is to a row and a vector of the block.
        move || unsafe {
            let mut done = 0;
            if down == 1 && across != 1 {
                done = rows - rows % lanes;
                for column in (0..columns).step_by(lanes) {
                    let (from, count) = (
                        from.wrapping_offset(column as isize * across),
                        lanes.min(columns - column),
                    );
                    for row in (0..done).step_by(lanes) {
                        let to = to.add(row * stride + column);
                        if count == lanes {
                            square::<S, T, U>(from.add(row), across, lanes, to, stride);
                        } else {
                            square::<S, T, U>(from.add(row), across, count, to, stride);
                        }
                    }
                }
            }
            let whole = if across == 1 { columns - columns % lanes } else { 0 };
            for row in done..rows {
                let (from, to) = (from.wrapping_offset(row as isize * down), to.add(row * stride));
                for column in (0..whole).step_by(lanes) {
                    U::store::<S>(T::load::<S>(from.add(column)), to.add(column));
                }
                for column in (whole..columns).step_by(lanes) {
                    let (from, count) =
                        (from.offset(column as isize * across), lanes.min(columns - column));
                    U::store::<S>(gather::<S, T>(from, across, count), to.add(column));
                }
            }
        },
    );
}

/// Transposes `count` columns of a vector's length into as many rows as a vector has lanes.
#[inline(always)]
unsafe fn square<S: Simd, T: Lanes, U: Lanes<Real = T::Real>>(
    from: *const T,
    across: isize,
    count: usize,
    to: *mut U,
    stride: usize,
) {
    let mut square = [Wide::<T, S>::zero(); MAX_LANES];
    // SAFETY: `pack` passes `count` columns that each have a vector of adjacent elements, and as many
    // rows of `to`, which has room for whole vectors.
    unsafe {
        for i in 0..Wide::<T, S>::LANES {
            if i < count {
                square[i] = T::load::<S>(from.offset(i as isize * across));
            }
        }
        Vector::transpose(&mut square);
        for i in 0..Wide::<T, S>::LANES {
            U::store::<S>(square[i], to.add(i * stride));
        }
    }
}
