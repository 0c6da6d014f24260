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
            if down == 1 && across != 1 {
                let whole = rows - rows % lanes;
                for column in (0..columns).step_by(lanes) {
                    let (from, count) = (
                        from.wrapping_offset(column as isize * across),
                        lanes.min(columns - column),
                    );
                    let to = |row: usize| to.add(row * stride + column);
                    for row in (0..whole).step_by(lanes) {
                        if count == lanes {
                            square::<S, T, U>(from.add(row), across, [lanes; 2], to(row), stride);
                        } else {
                            square::<S, T, U>(
                                from.add(row),
                                across,
                                [lanes, count],
                                to(row),
                                stride,
                            );
                        }
                    }
                    if whole < rows {
                        square::<S, T, U>(
                            from.add(whole),
                            across,
                            [rows - whole, count],
                            to(whole),
                            stride,
                        );
                    }
                }
                return;
            }
            let whole = if across == 1 { columns - columns % lanes } else { 0 };
            for row in 0..rows {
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

/// Transposes a block whose sides are no longer than a vector.
#[inline(always)]
unsafe fn square<S: Simd, T: Lanes, U: Lanes<Real = T::Real>>(
    from: *const T,
    across: isize,
    [rows, columns]: [usize; 2],
    to: *mut U,
    stride: usize,
) {
    let mut square = [Wide::<T, S>::zero(); MAX_LANES];
    // SAFETY: `pack` passes `columns` columns that each have `rows` adjacent elements, and as many
    // rows of `to`, which has room for whole vectors.
    unsafe {
        for i in 0..Wide::<T, S>::LANES {
            if i < columns {
                square[i] = gather::<S, T>(from.offset(i as isize * across), 1, rows);
            }
        }
        Vector::transpose(&mut square);
        for i in 0..Wide::<T, S>::LANES {
            if i < rows {
                U::store::<S>(square[i], to.add(i * stride));
            }
        }
    }
}
