//! Dividing integers: towards zero, downwards, and the remainder of the latter.
//!
//! Dividing many elements by one divisor becomes a multiplication by its reciprocal, in fixed point with one
//! bit more than the type has, which makes every quotient exact.

use tensor_core::{DType, Isa};
use tensor_simd::{Portable, Simd, dispatch};

use super::loops::{GROUP, Io, Loop, by_group};
use crate::backend::Pointwise;

/// Which result a division gives.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Truncated,
    Floored,
    Remainder,
}

/// An integer type that can be divided. The least signed integer over -1 wraps.
trait Dividend: Copy + Default {
    fn divide(self, divisor: Self, wanted: Wanted) -> Self;

    /// The same as [`Dividend::divide`], in steps that the compiler can turn into vectors. `REMAINDER` says whether that
    /// is wanted.
    fn divider<const REMAINDER: bool>(
        divisor: Self,
        wanted: Wanted,
    ) -> impl Fn(Self, (), ()) -> Self;

    /// The same again, for up to 32 bits, by a division of floats. A quotient that is not whole is further from any
    /// whole number than rounding can move it.
    fn divide_as_floats(self, divisor: Self, wanted: Wanted) -> Self;
}

macro_rules! dividend {
    ($($t:ty: $unsigned:ty, $double:ty, $float:ty;)+) => {$(
        impl Dividend for $t {
            #[inline(always)]
            fn divide(self, divisor: $t, wanted: Wanted) -> $t {
                const ZERO: $t = 0;
                let (whole, rest) = (self.wrapping_div(divisor), self.wrapping_rem(divisor));
                let wraps = <$t>::from((rest != 0) & ((rest ^ divisor) < ZERO));
                match wanted {
                    Wanted::Truncated => whole,
                    Wanted::Floored => whole - wraps,
                    Wanted::Remainder => rest + wraps * divisor,
                }
            }

            #[inline(always)]
            fn divide_as_floats(self, divisor: $t, wanted: Wanted) -> $t {
                /// Added to a whole number, this leaves it in the low bits.
                const SHIFT: $float = (3u64 << (<$float>::MANTISSA_DIGITS - 2)) as $float;
                let quotient = self as $float / divisor as $float;
                let whole = if wanted == Wanted::Truncated { quotient.trunc() } else { quotient.floor() };
                let whole = (whole + SHIFT).to_bits() as $t;
                if wanted == Wanted::Remainder { self.wrapping_sub(whole.wrapping_mul(divisor)) } else { whole }
            }

            #[inline(always)]
            fn divider<const REMAINDER: bool>(divisor: $t, wanted: Wanted) -> impl Fn($t, (), ()) -> $t {
                const BITS: u32 = <$t>::BITS;
                let size = divisor.abs_diff(0);
                // The reciprocal of `size` is `(2^BITS + multiplier) / 2^(BITS + log)`, rounded up.
                let log = BITS - (size - 1).leading_zeros();
                let excess = ((1 as $double) << log) - <$double>::from(size);
                let multiplier = ((excess << BITS) / <$double>::from(size) + 1) as $unsigned;
                let (first_shift, last_shift) = (log.min(1), log.saturating_sub(1));
                // Rounding a negative quotient down is rounding its size up.
                let rounding = if wanted == Wanted::Truncated { 0 } else { size - 1 };
                #[inline(always)]
                move |x, (), ()| {
                    // All bits are set for a negative quotient, and none for any other.
                    let sign = if <$t>::MIN == 0 { 0 } else { (x ^ divisor) >> (BITS - 1) };
                    let n = x.abs_diff(0).wrapping_add(rounding & sign as $unsigned);
                    let high = (<$double>::from(n).wrapping_mul(multiplier.into()) >> BITS) as $unsigned;
                    let whole = high.wrapping_add(n.wrapping_sub(high) >> first_shift) >> last_shift;
                    let whole = (whole as $t ^ sign).wrapping_sub(sign);
                    if REMAINDER { x.wrapping_sub(whole.wrapping_mul(divisor)) } else { whole }
                }
            }
        }
    )+};
}

dividend! {
    i8: u8, u16, f32;
    u8: u8, u16, f32;
    i32: u32, u64, f64;
    u32: u32, u64, f64;
    i64: u64, u128, f64;
}

/// The loop of a `function` that divides integers of `dtype`.
pub(super) fn division(isa: Isa, function: Pointwise, dtype: DType) -> Loop {
    match dtype {
        DType::I8 => dispatch!(isa, S => of_type::<S, i8>(function)),
        DType::U8 => dispatch!(isa, S => of_type::<S, u8>(function)),
        DType::I32 => dispatch!(isa, S => of_type::<S, i32>(function)),
        DType::U32 => dispatch!(isa, S => of_type::<S, u32>(function)),
        // No vector instruction gives the high half of a product of 64-bit numbers.
        _ => of_type::<Portable, i64>(function),
    }
}

fn of_type<S: Simd, T: Dividend>(function: Pointwise) -> Loop {
    // SAFETY: `division` chose `T` as the type of the operands and of the result.
    unsafe {
        match function {
            Pointwise::Div => |io| divide::<S, T>(io, Wanted::Truncated),
            Pointwise::FloorDiv => |io| divide::<S, T>(io, Wanted::Floored),
            _ => |io| divide::<S, T>(io, Wanted::Remainder),
        }
    }
}

/// # Safety
/// `io` is as a [`Loop`] requires, for elements of `T`.
#[inline(never)]
unsafe fn divide<S: Simd, T: Dividend>(io: &Io, wanted: Wanted) {
    // SAFETY: both operands and the result are `T`s, and a divisor that repeats is there to be read.
    unsafe {
        // Finding the multiplier takes a division itself.
        if io.repeats[1] && io.len >= GROUP {
            let divisor = io.from[1].cast::<T>().read();
            match wanted {
                Wanted::Remainder => {
                    by_group::<S, T, (), (), T>(io, T::divider::<true>(divisor, wanted))
                }
                _ => by_group::<S, T, (), (), T>(io, T::divider::<false>(divisor, wanted)),
            }
        } else if size_of::<T>() <= 4 && S::FUSED {
            // The instruction sets with a fused multiply-add also round in vectors.
            by_group::<S, T, T, (), T>(
                io,
                #[inline(always)]
                move |x, divisor, ()| x.divide_as_floats(divisor, wanted),
            )
        } else {
            divide_each::<T>(io, wanted)
        }
    }
}

/// # Safety
/// `io` is as a [`Loop`] requires, for elements of `T`.
#[inline(never)]
unsafe fn divide_each<T: Dividend>(io: &Io, wanted: Wanted) {
    // SAFETY: both operands and the result are `T`s.
    unsafe {
        by_group::<Portable, T, T, (), T>(
            io,
            #[inline(always)]
            move |x, divisor, ()| x.divide(divisor, wanted),
        )
    }
}
