//! Exponentials, logarithms and powers, for either float type.

use std::f64::consts::{LN_2, LOG2_E};

use super::format::Format;
use super::steps::{On, constant, each_lane, series, unless_rare};
use crate::vector::{Simd, Vector};

impl<S: Simd, T: Format, V: Vector<Elem = T>> On<S, V> {
    /// `e^r - 1` for `|r| <= 0.35`.
    #[inline(always)]
    fn small_expm1(r: V) -> V {
        (r * r).mul_add(series(r, T::EXP), r)
    }

    /// `x` as `r + n ln(2)` with a whole `n` and a small `r`. It gives `(r, n)`.
    #[inline(always)]
    fn reduce(x: V) -> (V, V) {
        let (n, [high, low]) = (Self::round_product(x, LOG2_E), Self::minus_ln_2());
        (n.mul_add(low, n.mul_add(high, x)), n)
    }

    #[inline(always)]
    fn minus_ln_2() -> [V; 2] {
        [constant(-T::LN_2[0].into()), constant(-T::LN_2[1].into())]
    }

    #[inline(always)]
    pub(super) fn exp(x: V) -> V {
        // Computing the zeros by underflow would be slow on some processors, and masks make many.
        let least = constant(T::UNDERFLOW);
        let (r, n) = Self::reduce(x.select_lt(least, V::zero(), constant::<V>(T::OVERFLOW).min(x)));
        x.select_lt(least, V::zero(), Self::scale(Self::small_expm1(r) + constant(1.0), n))
    }

    #[inline(always)]
    pub(super) fn exp2_nonpositive(x: V) -> V {
        let clamped = constant::<V>(-T::BIAS).max(x);
        let n = Self::round_product(clamped, 1.0);
        (Self::small_expm1((clamped - n) * constant(LN_2)) + constant(1.0)) * Self::two_to(n)
    }

    #[inline(always)]
    pub(super) fn expm1(x: V) -> V {
        /// Below this, the result rounds to -1.
        const FLAT: f64 = -40.0;
        let (r, n) = Self::reduce(constant::<V>(FLAT).max(constant::<V>(T::OVERFLOW).min(x)));
        // Half of the result is computed, since `2^n` may overflow where the result does not.
        let power = Self::two_to(n - constant(1.0));
        let half = power.mul_add(Self::small_expm1(r), power - constant(0.5));
        Self::abs(x).select_lt(constant(T::EPSILON / 4.0), x, half + half)
    }

    #[inline(always)]
    pub(super) fn tanh(x: V) -> V {
        /// Above this, the result rounds to 1.
        const FLAT: f64 = 20.0;
        let size = constant::<V>(FLAT).min(Self::abs(x));
        let (r, n) = Self::reduce(size + size);
        let power = Self::two_to(n);
        let grown = power.mul_add(Self::small_expm1(r), power - constant(1.0));
        Self::flip(grown / (grown + constant(2.0)), Self::sign(x))
    }

    /// `log(x) + small` for a positive, finite `x`.
    #[inline(always)]
    fn log_plus(x: V, small: V) -> V {
        // With s = f / (2 + f), log(1 + f) is 2 atanh(s), and 2 s is f - s f.
        let (m, n) = Self::split(x);
        let f = m - constant(1.0);
        let s = f / (m + constant(1.0));
        let z = s * s;
        let rest =
            (z + z).mul_add(z.mul_add(series(z, T::ATANH), V::splat(T::THIRD[0])), Self::neg(f));
        let low = s.mul_add(rest, n.mul_add(V::splat(T::LN_2[1]), small));
        n.mul_add(V::splat(T::LN_2[0]), f + low)
    }

    /// `log` where `x` is positive and finite, and elsewhere the logarithm of `x`.
    #[inline(always)]
    fn with_ends_of_log(x: V, log: V) -> V {
        let not_positive = x.select_lt(V::zero(), constant(f64::NAN), constant(f64::NEG_INFINITY));
        x.select_lt(constant(f64::INFINITY), V::zero().select_lt(x, log, not_positive), x)
    }

    #[inline(always)]
    pub(super) fn log(x: V) -> V {
        Self::with_ends_of_log(x, Self::log_plus(x, constant(-0.0)))
    }

    #[inline(always)]
    pub(super) fn log1p(x: V) -> V {
        let sum = x + constant(1.0);
        let lost = x - (sum - constant(1.0));
        let log = Self::with_ends_of_log(sum, Self::log_plus(sum, lost / sum));
        Self::abs(x).select_lt(constant(T::EPSILON / 4.0), x, log)
    }

    /// Half the logarithm of a positive, finite `x`, as a sum of two numbers. The sum has about twelve bits
    /// more than one number has, since a power multiplies its error by up to the greatest exponent.
    #[inline(always)]
    fn half_log_in_parts(x: V) -> (V, V) {
        let (one, (m, n)) = (constant::<V>(1.0), Self::split(x));
        // Half of log(m) is s + s^3 / 3 + ..., for s = (m - 1) / (m + 1). Each `_low` is what rounding lost.
        let (f, sum) = (m - one, m + one);
        let (inverse, sum_excess) = (one / sum, (sum - one) - m);
        let s = f * inverse;
        let s_low = s.mul_add(sum_excess, Self::neg(s).mul_add(sum, f)) * inverse;
        let (z, z_low) = Self::exact_product(s, s);
        let (cube, cube_low) = Self::exact_product(z, s);
        let [third, third_low] = [V::splat(T::THIRD[0]), V::splat(T::THIRD[1])];
        let (term, term_low) = Self::exact_product(cube, third);
        let term_low = z_low.mul_add(s, cube_low).mul_add(third, term_low);
        let low = s_low.mul_add(z.mul_add(z, z) + one, term_low);
        let low = n.mul_add(constant(T::LN_2[1].into() / 2.0), low);

        let (near, near_low) = Self::exact_sum(s, term);
        let (high, high_low) = Self::exact_sum(n * constant(T::LN_2[0].into() / 2.0), near);
        (high, cube.mul_add(z.mul_add(series(z, T::ATANH), third_low), low + near_low + high_low))
    }

    /// The rounded product and its error, where multiply-add is fused.
    #[inline(always)]
    fn exact_product(a: V, b: V) -> (V, V) {
        let product = a * b;
        (product, a.mul_add(b, Self::neg(product)))
    }

    /// The rounded sum and its error, where `large` is zero or has no lower exponent than `small`.
    #[inline(always)]
    fn exact_sum(large: V, small: V) -> (V, V) {
        let sum = large + small;
        (sum, (large - sum) + small)
    }

    /// `e^(high + low)`, with one rounding that matters, so that a power which the type holds is exact.
    #[inline(always)]
    fn exp_of_parts(high: V, low: V) -> V {
        let (whole, [ln_2_high, ln_2_low]) = (high + low, Self::minus_ln_2());
        let n = Self::round_product(whole, LOG2_E);
        let (r, r_low) = Self::exact_sum(n.mul_add(ln_2_high, high), n.mul_add(ln_2_low, low));
        let (near, near_low) = Self::exact_sum(constant(1.0), r);
        let fraction = near + (r * r).mul_add(series(r, T::EXP), r_low.mul_add(near, near_low));
        let above_zero = whole.select_lt(
            constant(T::OVERFLOW),
            Self::scale(fraction, n),
            constant(f64::INFINITY),
        );
        whole.select_lt(constant(T::UNDERFLOW), V::zero(), above_zero)
    }

    #[inline(always)]
    pub(super) fn pow(x: V, y: V) -> V {
        if !S::FUSED {
            return each_lane(x, y, T::power);
        }
        let (zero, infinity) = (V::zero(), constant::<V>(f64::INFINITY));
        let (base, size) = (Self::abs(x), Self::abs(y));
        let (log, log_low) = Self::half_log_in_parts(base);
        let (high, low) = Self::exact_product(y + y, log);
        let power = Self::exp_of_parts(high, (y + y).mul_add(log_low, low));
        let power = zero.select_lt(base, power, y.select_lt(zero, infinity, zero));

        // A negative base needs a whole exponent, and an odd one keeps its sign.
        let whole = Self::round_product(size, 1.0);
        let signed = Self::flip(power, Self::sign(x) & Self::sign_if_odd(whole));
        let root = x.select_lt(zero, constant(f64::NAN), power);
        let usual = zero.select_lt(Self::abs(size - whole), root, signed);

        // The exponents that `power` rounds correctly are left to it, so that they give the same bits as
        // scalars and in tensors. So is an `x` that is not finite, for which `0 x` is NaN.
        let listed = size * (size - constant(1.0)) * (y - constant(2.0)) * (y - constant(0.5));
        let size = zero.select_lt(Self::abs(listed), x.mul_add(zero, size), infinity);
        unless_rare(usual, (size, T::WORD_SHIFTER / 4.0), [x, y], T::power)
    }
}
