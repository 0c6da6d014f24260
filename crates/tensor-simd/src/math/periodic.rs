//! Trigonometric functions and remainders, for either float type.

use std::f64::consts::{FRAC_1_PI, FRAC_2_PI, FRAC_PI_2};

use super::format::Format;
use super::steps::{On, constant, each_lane, series, unless_rare};
use crate::vector::{Simd, Vector};

impl<S: Simd, T: Format, V: Vector<Elem = T>> On<S, V> {
    /// `x - n pi unit`, where `unit` is a power of two and multiply-add is fused.
    #[inline(always)]
    fn less_turns(x: V, n: V, unit: f64) -> V {
        let x = n.mul_add(constant(T::PI[0].into() * -unit), x);
        let x = n.mul_add(constant(T::PI[1].into() * -unit), x);
        n.mul_add(constant(T::PI[2].into() * -unit), x)
    }

    /// `r + r^3 terms(r^2)`.
    #[inline(always)]
    fn odd_series(r: V, terms: &[T]) -> V {
        let z = r * r;
        (r * z).mul_add(series(z, terms), r)
    }

    #[inline(always)]
    pub(super) fn sin(x: V) -> V {
        let scalar = |x: T, _| x.sine();
        if !S::FUSED {
            return each_lane(x, x, scalar);
        }
        let size = Self::abs(x);
        let n = Self::round_product(size, FRAC_1_PI);
        let sine = Self::small_sin(Self::less_turns(size, n, 1.0));
        let usual = Self::flip(sine, Self::sign(x) ^ Self::sign_if_odd(n));
        unless_rare(usual, (size, T::LARGE_ANGLE), [x, x], scalar)
    }

    #[inline(always)]
    pub(super) fn cos(x: V) -> V {
        let scalar = |x: T, _| x.cosine();
        if !S::FUSED {
            return each_lane(x, x, scalar);
        }
        // cos(x) is the sine of x - (n - 1/2) pi, negated for an odd n.
        let (size, half) = (Self::abs(x), constant::<V>(0.5));
        let n = Self::round_product(size.mul_add(constant(FRAC_1_PI), half), 1.0);
        let sine = Self::small_sin(Self::less_turns(size, n - half, 1.0));
        let usual = Self::flip(sine, Self::sign_if_odd(n));
        unless_rare(usual, (size, T::LARGE_ANGLE), [x, x], scalar)
    }

    /// The sine of up to about a right angle. Near its crest it is a parabola, so that it reaches 1 exactly
    /// and never passes it.
    #[inline(always)]
    fn small_sin(r: V) -> V {
        let gap = Self::abs(r) - constant(FRAC_PI_2);
        let crest = Self::flip((gap * gap).mul_add(constant(-0.5), constant(1.0)), Self::sign(r));
        (gap * gap).select_lt(constant(T::EPSILON.sqrt()), crest, Self::odd_series(r, T::SIN))
    }

    #[inline(always)]
    pub(super) fn tan(x: V) -> V {
        let scalar = |x: T, _| x.tangent();
        if !S::FUSED {
            return each_lane(x, x, scalar);
        }
        let size = Self::abs(x);
        let n = Self::round_product(size, FRAC_2_PI);
        let r = Self::less_turns(size, n, 0.5);
        let sine = Self::odd_series(r, T::SIN);
        let cosine = (r * r).mul_add(series(r * r, T::COS), constant(1.0));
        // An odd number of right angles turns the tangent into -cos / sin.
        let (odd, zero) = (Self::flip(constant(1.0), Self::sign_if_odd(n)), V::zero());
        let tangent =
            odd.select_lt(zero, cosine, sine) / odd.select_lt(zero, Self::neg(sine), cosine);
        unless_rare(Self::flip(tangent, Self::sign(x)), (size, T::LARGE_ANGLE), [x, x], scalar)
    }

    #[inline(always)]
    pub(super) fn atan2(y: V, x: V) -> V {
        let (run, rise) = (Self::abs(x), Self::abs(y));
        // The slope is at most 1, but NaN for two zeros, for two infinities and for NaN.
        let slope = run.select_lt(rise, run, rise) / run.select_lt(rise, rise, run);
        let angle = Self::odd_series(slope, T::ATAN);
        let (pi, pi_low, half) = (V::splat(T::PI[0]), V::splat(T::PI[1]), constant::<V>(0.5));
        let angle = run.select_lt(rise, pi * half + (pi_low * half - angle), angle);
        let angle = x.select_lt(V::zero(), pi + (pi_low - angle), angle);
        unless_rare(Self::flip(angle, Self::sign(y)), (slope, 2.0), [y, x], T::angle)
    }

    /// The remainder of a division that rounds down if `REMAINDER`, and otherwise its quotient.
    #[inline(always)]
    pub(super) fn floored<const REMAINDER: bool>(x: V, y: V) -> V {
        let scalar = if REMAINDER { T::floored_remainder } else { T::floored_quotient };
        if !S::FUSED {
            return each_lane(x, y, scalar);
        }
        let (zero, one, dividend, divisor) =
            (V::zero(), constant::<V>(1.0), Self::abs(x), Self::abs(y));
        // The nearest whole quotient leaves an exact rest, whose sign says whether it was rounded up.
        let near = Self::round_product(dividend / divisor, 1.0);
        let rest = Self::neg(near).mul_add(divisor, dividend);
        let whole = rest.select_lt(zero, near - one, near);
        let rest = rest.select_lt(zero, rest + divisor, rest);
        // A negative quotient that is not whole goes one step further from zero.
        let sign = Self::sign(x) ^ Self::sign(y);
        let signed_rest = Self::flip(rest, sign);
        let usual = match REMAINDER {
            true => Self::flip(signed_rest.select_lt(zero, divisor - rest, rest), Self::sign(y)),
            false => Self::flip(signed_rest.select_lt(zero, whole + one, whole), sign),
        };
        // An infinite divisor makes the size NaN.
        unless_rare(usual, (divisor.mul_add(zero, near), 0.25 / T::EPSILON), [x, y], scalar)
    }
}
