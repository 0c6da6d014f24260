//! The loop of each [`Pointwise`] function.
//!
//! f32 and f64 have a loop for each instruction set. Halves mostly widen to f32, and integers mostly stop at AVX2,
//! which keeps builds quick.

use tensor_core::__private::Conversion;
use tensor_core::{DType, Isa, bf16, f16, match_dtype};
use tensor_simd::{Lanes, Math, Portable, Scalars, Simd, Vector, dispatch};

use super::division::division;
use super::line::{STAGED, Stage};
use super::loops::{GROUP, Io, Loop, by_group, by_one_vector, by_vector};
use super::vectors::splat;
use crate::backend::Pointwise::{self, *};

/// The [`Loop`] that calls `$driver` with a closure.
macro_rules! looped {
    ($driver:expr, $function:expr) => {{
        // SAFETY: the driver reads and writes the types of the function, which are those that this `Loop`
        // is chosen for.
        let run: Loop = |io: &Io| unsafe { $driver(io, $function) };
        run
    }};
}

macro_rules! scalars {
    ($simd:ty, $t:ty, |$a:ident| $body:expr) => {
        looped!(
            by_group::<$simd, $t, (), (), _>,
            #[inline(always)]
            |$a, (), ()| $body
        )
    };
    ($simd:ty, $t:ty, |$a:ident, $b:ident| $body:expr) => {
        looped!(
            by_group::<$simd, $t, $t, (), _>,
            #[inline(always)]
            |$a, $b, ()| $body
        )
    };
}

macro_rules! vectors {
    ($simd:ty, $t:ty, |$a:ident| $body:expr) => {
        looped!(
            by_vector::<$simd, $t, 1>,
            #[inline(always)]
            |$a, _| $body
        )
    };
    ($simd:ty, $t:ty, |$a:ident, $b:ident| $body:expr) => {
        looped!(
            by_vector::<$simd, $t, 2>,
            #[inline(always)]
            |$a, $b| $body
        )
    };
}

/// The [`Loop`] of the function of [`Math`] with this name and these operands, in the least code.
macro_rules! compact {
    ($simd:ty, $t:ty, $name:ident(a)) => {
        looped!(
            by_one_vector::<$simd, $t, 1>,
            #[inline(always)]
            |a, _| <$t as Math>::$name::<$simd>(a)
        )
    };
    ($simd:ty, $t:ty, $name:ident(a, b)) => {
        looped!(
            by_one_vector::<$simd, $t, 2>,
            #[inline(always)]
            |a, b| <$t as Math>::$name::<$simd>(a, b)
        )
    };
}

/// As [`compact`], with several vectors in each turn of the loop.
macro_rules! unrolled {
    ($simd:ty, $t:ty, $name:ident(a)) => {
        vectors!($simd, $t, |a| <$t as Math>::$name::<$simd>(a))
    };
}

/// `$common` is [`unrolled`] or [`compact`], for the long functions that models use most.
macro_rules! floats {
    ($function:expr, $simd:ty, $t:ty, $common:ident) => {
        match $function {
            Neg => scalars!($simd, $t, |a| -a),
            Abs => scalars!($simd, $t, |a| a.abs()),
            // Adding zero keeps NaN, and clears the sign of a zero. One test of `|a| > 0` would become
            // an instruction that valgrind gets wrong for NaN.
            Sign => scalars!($simd, $t, |a| {
                let unless_negative = if a > 0.0 { 1.0 } else { a + 0.0 };
                if a < 0.0 { -1.0 } else { unless_negative }
            }),
            Floor => scalars!($simd, $t, |a| a.floor()),
            Ceil => scalars!($simd, $t, |a| a.ceil()),
            Round => scalars!($simd, $t, |a| a.round_ties_even()),
            Minimum => scalars!($simd, $t, |a, b| if (a < b) | a.is_nan() { a } else { b }),
            Maximum => scalars!($simd, $t, |a, b| if (a > b) | a.is_nan() { a } else { b }),
            IsNan => scalars!($simd, $t, |a| a.is_nan()),
            IsInf => scalars!($simd, $t, |a| a.is_infinite()),
            IsFinite => scalars!($simd, $t, |a| a.is_finite()),
            Div => vectors!($simd, $t, |a, b| a / b),
            Sqrt => vectors!($simd, $t, |a| a.sqrt()),
            Rsqrt => vectors!($simd, $t, |a| reciprocal(a.sqrt())),
            Relu => unrolled!($simd, $t, relu(a)),
            HardSigmoid => unrolled!($simd, $t, hard_sigmoid(a)),
            HardSwish => unrolled!($simd, $t, hard_swish(a)),
            LeakyRelu => vectors!($simd, $t, |a, b| <$t as Math>::leaky_relu::<$simd>(a, b)),
            Exp => $common!($simd, $t, exp(a)),
            Log => $common!($simd, $t, log(a)),
            Tanh => $common!($simd, $t, tanh(a)),
            Erf => $common!($simd, $t, erf(a)),
            Sigmoid => $common!($simd, $t, sigmoid(a)),
            Gelu => $common!($simd, $t, gelu(a)),
            GeluTanh => $common!($simd, $t, gelu_tanh(a)),
            Silu => $common!($simd, $t, silu(a)),
            Sin => compact!($simd, $t, sin(a)),
            Cos => compact!($simd, $t, cos(a)),
            Tan => compact!($simd, $t, tan(a)),
            Log1p => compact!($simd, $t, log1p(a)),
            Expm1 => compact!($simd, $t, expm1(a)),
            Softplus => compact!($simd, $t, softplus(a)),
            Atan2 => compact!($simd, $t, atan2(a, b)),
            Elu => compact!($simd, $t, elu(a, b)),
            FloorDiv => compact!($simd, $t, floor_div(a, b)),
            Remainder => compact!($simd, $t, remainder(a, b)),
            Pow => |io: &Io| {
                // SAFETY: an operand that repeats has a group of its elements to read.
                let exponent = io.repeats[1].then(|| unsafe { io.from[1].cast::<$t>().read() });
                let run: Loop = match exponent {
                    Some(-1.0) => scalars!($simd, $t, |a| a.power(-1.0)),
                    Some(0.0) => scalars!(Portable, $t, |a| a.power(0.0)),
                    Some(0.5) => scalars!($simd, $t, |a| a.power(0.5)),
                    Some(1.0) => copy::<{ size_of::<$t>() }>,
                    Some(2.0) => scalars!($simd, $t, |a| a.power(2.0)),
                    _ => compact!($simd, $t, pow(a, b)),
                };
                // SAFETY: each of these loops takes and gives the type of this one.
                unsafe { run(io) }
            },
            other => comparison::<$simd, $t>(other),
        }
    };
}

/// The functions for which a sign matters.
macro_rules! ordered {
    ($function:expr, $simd:ty, $t:ty) => {{
        const ZERO: $t = 0;
        match $function {
            Abs => scalars!($simd, $t, |a| a.abs_diff(0) as $t),
            Sign => scalars!($simd, $t, |a| <$t>::from(a > ZERO) - <$t>::from(a < ZERO)),
            Relu => scalars!($simd, $t, |a| Ord::max(a, ZERO)),
            Minimum => scalars!($simd, $t, |a, b| a.min(b)),
            Maximum => scalars!($simd, $t, |a, b| a.max(b)),
            // A negative count is past the width too, as a u64.
            ShiftRight => scalars!($simd, $t, |a, b| {
                let sign = a >> (<$t>::BITS - 1) >> 1;
                if (b as u64) < <$t>::BITS.into() { a.wrapping_shr(b as u32) } else { sign }
            }),
            other => comparison::<$simd, $t>(other),
        }
    }};
}

/// The functions that give the same bits for signed and unsigned integers.
macro_rules! signless {
    ($function:expr, $simd:ty, $t:ty) => {
        match $function {
            Neg => scalars!($simd, $t, |a| a.wrapping_neg()),
            Add => scalars!($simd, $t, |a, b| a.wrapping_add(b)),
            Sub => scalars!($simd, $t, |a, b| a.wrapping_sub(b)),
            Mul => scalars!($simd, $t, |a, b| a.wrapping_mul(b)),
            BitwiseNot => scalars!($simd, $t, |a| !a),
            BitwiseAnd | And => scalars!($simd, $t, |a, b| a & b),
            BitwiseOr | Or => scalars!($simd, $t, |a, b| a | b),
            BitwiseXor => scalars!($simd, $t, |a, b| a ^ b),
            _ => scalars!($simd, $t, |a, b| if b < <$t>::BITS as $t {
                a.wrapping_shl(b as u32)
            } else {
                0
            }),
        }
    };
}

/// A function for operands of one type.
#[derive(Clone, Copy)]
pub(super) enum Function {
    Plain(Loop),
    Cast(Conversion),
    /// A loop for f32 that is given halves.
    Widened {
        run: Loop,
        isa: Isa,
        half: DType,
        arity: u8,
        gives_halves: bool,
    },
}

impl Function {
    /// `from` is the type of the last operand, and `to` the result's.
    pub(super) fn new(isa: Isa, function: Pointwise, from: DType, to: DType) -> Function {
        use DType::*;
        let of_f32 = || dispatch!(isa, S => floats!(function, S, f32, unrolled));
        Function::Plain(match (function, from) {
            (Cast(_), _) => return Function::Cast(Conversion::new(isa, from, to)),
            (IfElse, _) => dispatch!(up to Avx2: isa, S => match from.size() {
                1 => if_else::<S, u8>,
                2 => if_else::<S, u16>,
                4 => if_else::<S, u32>,
                _ => if_else::<S, u64>,
            }),
            (Add | Sub | Mul, F32 | F64 | F16 | Bf16) => dispatch!(isa, S =>
                tensor_core::with_float!(from, T => arithmetic::<S, T>(function))),
            (Neg, F16 | Bf16) => dispatch!(up to Avx2: isa, S => scalars!(S, u16, |a| a ^ 0x8000)),
            (Abs, F16 | Bf16) => dispatch!(up to Avx2: isa, S => scalars!(S, u16, |a| a & 0x7fff)),
            (_, F16 | Bf16) => {
                let (arity, gives_halves) = (function.arity() as u8, to == from);
                return Function::Widened { run: of_f32(), isa, half: from, arity, gives_halves };
            }
            (_, F32) => of_f32(),
            (_, F64) => dispatch!(isa, S => floats!(function, S, f64, compact)),
            (Div | FloorDiv | Remainder, _) => division(isa, function, from),
            (Not | BitwiseNot, Bool) => dispatch!(up to Avx2: isa, S => scalars!(S, u8, |a| a ^ 1)),
            (
                Neg | Add | Sub | Mul | ShiftLeft | And | Or | BitwiseNot | BitwiseAnd | BitwiseOr
                | BitwiseXor,
                _,
            ) => {
                dispatch!(up to Avx2: isa, S => signless::<S>(function, from))
            }
            // Only AVX-512 has the least and the greatest of 64-bit integers.
            (_, I64) => dispatch!(isa, S => ordered!(function, S, i64)),
            _ => dispatch!(up to Avx2: isa, S => ordered::<S>(function, from)),
        })
    }

    /// An addition, subtraction or multiplication of halves and one f32, which is the first operand if
    /// `scalar_first`, and otherwise the second.
    pub(super) fn with_scalar(
        isa: Isa,
        function: Pointwise,
        half: DType,
        scalar_first: bool,
    ) -> Function {
        Function::Plain(dispatch!(isa, S => match_dtype!(half, T =>
            scalar_arithmetic::<S, T>(function, scalar_first); F16 f16, Bf16 bf16)))
    }

    /// # Safety
    /// As for [`Loop`].
    #[inline(always)]
    pub(super) unsafe fn call(&self, io: &Io) {
        // SAFETY: `io` has the types that the function was chosen for. The one operand of a cast never repeats.
        unsafe {
            match *self {
                Function::Plain(run) => run(io),
                Function::Cast(ref conversion) => conversion.run(io.from[0], io.to, io.len),
                Function::Widened { run, isa, half, arity, gives_halves } => {
                    let narrow = gives_halves.then(|| Conversion::new(isa, DType::F32, half));
                    through_f32(
                        io,
                        Conversion::new(isa, half, DType::F32),
                        (run, arity.into()),
                        narrow,
                    )
                }
            }
        }
    }
}

/// # Safety
/// `io` is as a [`Loop`] requires, for `arity` operands that `widen` takes. `run` takes f32s, and gives those that
/// `narrow` takes, or else bools.
#[inline(never)]
unsafe fn through_f32(
    io: &Io,
    widen: Conversion,
    (run, arity): (Loop, usize),
    narrow: Option<Conversion>,
) {
    let mut stages = [Stage::new(), Stage::new(), Stage::new()];
    let [wide @ .., result] = stages.each_mut().map(Stage::ptr);
    for start in (0..io.len).step_by(STAGED) {
        // SAFETY: a piece lies within `len`, and it fits a stage, as does a group. Each loop gets the
        // types that it was chosen for: f32 in a stage, and the function's own in `io`.
        unsafe {
            let len = STAGED.min(io.len - start);
            let mut piece =
                Io { to: if narrow.is_some() { result } else { io.to.add(start) }, len, ..*io };
            for (i, &wide) in wide[..arity].iter().enumerate() {
                let (start, len) = if io.repeats[i] { (0, GROUP) } else { (start, len) };
                widen.run(io.from[i].add(2 * start), wide, len);
                piece.from[i] = wide;
            }
            run(&piece);
            if let Some(narrow) = narrow {
                narrow.run(result, io.to.add(2 * start), len);
            }
        }
    }
}

fn signless<S: Simd>(function: Pointwise, dtype: DType) -> Loop {
    match dtype.size() {
        1 => signless!(function, S, u8),
        4 => signless!(function, S, u32),
        _ => signless!(function, S, u64),
    }
}

fn ordered<S: Simd>(function: Pointwise, dtype: DType) -> Loop {
    match dtype {
        DType::I8 => ordered!(function, S, i8),
        DType::I32 => ordered!(function, S, i32),
        DType::U32 => ordered!(function, S, u32),
        _ => ordered!(function, S, u8),
    }
}

#[inline(always)]
fn reciprocal<V: Vector>(x: V) -> V {
    splat::<V>(1.0) / x
}

fn arithmetic<S: Simd, T: Lanes>(function: Pointwise) -> Loop {
    match function {
        Add => vectors!(S, T, |a, b| a + b),
        Sub => vectors!(S, T, |a, b| a - b),
        _ => vectors!(S, T, |a, b| a * b),
    }
}

fn scalar_arithmetic<S: Simd, T: Lanes<Real = f32>>(
    function: Pointwise,
    scalar_first: bool,
) -> Loop {
    macro_rules! operand {
        ($place:literal is |$scalar:ident, $x:ident| $body:expr) => {
            // SAFETY: `with_scalar` chose this loop for an f32 in this place, and `len` halves in the
            // other operand and in the result.
            |io: &Io| unsafe {
                let scalar = io.from[$place].cast::<f32>().read();
                by_vector::<S, T, 1>(
                    &Io::new(io.to, [io.from[1 - $place]; 3], io.len),
                    #[inline(always)]
                    move |$x, _| {
                        let $scalar = S::F32::splat(scalar);
                        $body
                    },
                )
            }
        };
    }
    match (function, scalar_first) {
        (Add, true) => operand!(0 is |scalar, x| scalar + x),
        (Add, false) => operand!(1 is |scalar, x| x + scalar),
        (Sub, true) => operand!(0 is |scalar, x| scalar - x),
        (Sub, false) => operand!(1 is |scalar, x| x - scalar),
        (_, true) => operand!(0 is |scalar, x| scalar * x),
        (_, false) => operand!(1 is |scalar, x| x * scalar),
    }
}

fn comparison<S: Simd, T: Copy + PartialOrd>(function: Pointwise) -> Loop {
    unsafe fn swapped<S: Simd, T: Copy + PartialOrd>(function: Pointwise, io: &Io) {
        let mut io = *io;
        io.from.swap(0, 1);
        io.repeats.swap(0, 1);
        // SAFETY: both operands have one type, so `io` with the two swapped is still valid for a
        // comparison.
        unsafe { comparison::<S, T>(function)(&io) }
    }
    match function {
        Eq => scalars!(S, T, |a, b| a == b),
        Ne => scalars!(S, T, |a, b| a != b),
        Lt => scalars!(S, T, |a, b| a < b),
        Le => scalars!(S, T, |a, b| a <= b),
        // SAFETY: `>` takes and gives the types that `<` does.
        Gt => |io| unsafe { swapped::<S, T>(Lt, io) },
        // SAFETY: `>=` takes and gives the types that `<=` does.
        Ge => |io| unsafe { swapped::<S, T>(Le, io) },
        _ => unreachable!("a formula is well typed"),
    }
}

unsafe fn if_else<S: Simd, T: Copy + Default>(io: &Io) {
    // SAFETY: a bool is one byte, and `Function::new` chose a `T` with the size of the other elements.
    unsafe {
        by_group::<S, u8, T, T, T>(
            io,
            #[inline(always)]
            |flag, a, b| std::hint::select_unpredictable(flag != 0, a, b),
        )
    }
}

unsafe fn copy<const SIZE: usize>(io: &Io) {
    // SAFETY: both pointers have `len` elements of `SIZE` bytes, and `copy_from` allows them to be the
    // same.
    unsafe { io.to.copy_from(io.from[0], io.len * SIZE) }
}
