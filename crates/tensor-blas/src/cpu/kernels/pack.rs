//! Copying a strided block into rows of whole vectors.

use tensor_simd::{Lanes, MAX_LANES, Simd, Vector};

use super::Wide;
use crate::cpu::product::Matrix;

/// Loads `count` elements that are `stride` apart, and zeroes the other lanes.
///
/// # Safety
/// They are readable, and no more than a vector's lanes.
#[inline(always)]
pub unsafe fn gather<S: Simd, T: Lanes>(from: *const T, stride: isize, count: usize) -> Wide<T, S> {
    #[inline(never)]
    unsafe fn one_by_one<T: Lanes>(from: *const T, stride: isize, count: usize) -> [T; MAX_LANES] {
        let mut lanes = [T::default(); MAX_LANES];
        for (i, lane) in lanes[..count].iter_mut().enumerate() {
            // SAFETY: the contract of `gather`.
            *lane = unsafe { from.offset(i as isize * stride).read() };
        }
        lanes
    }
    // SAFETY: the caller's promise; the array covers a vector.
    unsafe {
        match stride {
            1 if count == Wide::<T, S>::LANES => T::load::<S>(from),
            1 if size_of::<T>() > 2 => T::load_n::<S>(from, count),
            _ => T::load::<S>(one_by_one(from, stride, count).as_ptr()),
        }
    }
}

/// Stores the first `count` lanes, `stride` apart.
///
/// # Safety
/// They are writable, and no more than a vector's lanes.
#[inline(always)]
pub unsafe fn scatter<S: Simd, T: Lanes>(x: Wide<T, S>, to: *mut T, stride: isize, count: usize) {
    let mut lanes = [T::default(); MAX_LANES];
    // SAFETY: the caller's promise; the array covers a vector.
    unsafe {
        T::store::<S>(x, lanes.as_mut_ptr());
        for (i, &lane) in lanes[..count].iter().enumerate() {
            to.offset(i as isize * stride).write(lane);
        }
    }
}

/// # Safety
/// The contract of [`Pack`](super::Pack), from `T` to `U`.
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
    // SAFETY: the caller passes a square of the block.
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
