//! Moving strided elements into and out of a vector.

use tensor_simd::{Lanes, MAX_LANES, Real, Simd, Vector};

/// The vector that computes on stored elements `T`.
pub type Wide<T, S> = <<T as Lanes>::Real as Real>::Vector<S>;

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
            // SAFETY: `i` is below `count`, and `gather` is given that many readable elements.
            *lane = unsafe { from.offset(i as isize * stride).read() };
        }
        lanes
    }
    // SAFETY: each arm reads just the `count` readable elements, or an array that covers a vector.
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
    // SAFETY: the array covers a vector, and the loop writes just the `count` writable elements.
    unsafe {
        T::store::<S>(x, lanes.as_mut_ptr());
        for (i, &lane) in lanes[..count].iter().enumerate() {
            to.offset(i as isize * stride).write(lane);
        }
    }
}
