//! Converting floats to integers in a way that the compiler turns into vectors, which it does not for `as`.

/// A float type that converts to the integer type `I`.
pub trait Saturate<I> {
    /// The same as `self as I`: towards zero, saturating, and 0 for NaN.
    fn saturate(self) -> I;
}

macro_rules! conversions {
    ($float:ty => $($integer:ty, through $wide:ty;)+) => {$(
        impl Saturate<$integer> for $float {
            #[inline(always)]
            fn saturate(self) -> $integer {
                const LEAST: $float = <$integer>::MIN as $float;
                const MOST: $float = ((<$integer>::MAX as u64 + 1) as $float).next_down();
                let inside = if self > LEAST { self } else { LEAST };
                let inside = if inside < MOST { inside } else { MOST };
                // The first comparison has not dealt with every NaN: Arm's maximum passes on a signalling one.
                let inside = if self.is_nan() { 0.0 } else { inside };
                // SAFETY: `inside` is a number from `LEAST` to `MOST`, whose whole part both types hold.
                let whole = unsafe { inside.to_int_unchecked::<$wide>() } as $integer;
                if MOST as $integer < <$integer>::MAX && self > MOST { <$integer>::MAX } else { whole }
            }
        }
    )+};
    ($($float:ty)+) => {
        $(conversions!($float =>
            i8, through i32; u8, through i32; i32, through i32; u32, through u32; i64, through i64;);)+
    };
}

conversions!(f32 f64);
