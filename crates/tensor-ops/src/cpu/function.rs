//! The loop of each [`Pointwise`] function.
//!
//! f32 and f64 have a loop for each instruction set. Halves mostly widen to f32, and integers mostly
//! have one loop for all processors, which keeps builds quick.

use tensor_core::{DType, Element, Isa, bf16, f16, match_dtype};
use tensor_simd::{Lanes, Math, Portable, Saturate, Scalars, Simd, Vector, dispatch, saturate};

use super::division::division;
use super::line::{STAGED, Stage};
use super::loops::{GROUP, Io, Loop, by_element, by_group, by_one_vector, by_vector};
use super::vectors::splat;
use crate::backend::Pointwise::{self, *};

/// The [`Loop`] that calls `$driver` with a closure.
macro_rules! looped {
    ($driver:expr, $function:expr) => {
        // SAFETY: the driver reads and writes the types of the function, which are those that this `Loop`
        // is chosen for.
        |io: &Io| unsafe { $driver(io, $function) }
    };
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
    ($simd:ty, $from:ty => $to:ty, |$a:ident| $body:expr) => {
        looped!(by_vector::<$simd, $from, $to, 1>, #[inline(always)] |$a, _| $body)
    };
    ($simd:ty, $t:ty, |$a:ident| $body:expr) => {
        vectors!($simd, $t => $t, |$a| $body)
    };
    ($simd:ty, $t:ty, |$a:ident, $b:ident| $body:expr) => {
        looped!(by_vector::<$simd, $t, $t, 2>, #[inline(always)] |$a, $b| $body)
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

macro_rules! integers {
    ($function:expr, $isa:expr, $t:ty) => {{
        const ZERO: $t = 0;
        match $function {
            Neg => scalars!(Portable, $t, |a| a.wrapping_neg()),
            Abs => scalars!(Portable, $t, |a| a.abs_diff(0) as $t),
            Sign => scalars!(Portable, $t, |a| a.cmp(&ZERO) as $t),
            Relu => scalars!(Portable, $t, |a| Ord::max(a, ZERO)),
            Not => scalars!(Portable, $t, |a| a ^ 1),
            Add => scalars!(Portable, $t, |a, b| a.wrapping_add(b)),
            Sub => scalars!(Portable, $t, |a, b| a.wrapping_sub(b)),
            Mul => scalars!(Portable, $t, |a, b| a.wrapping_mul(b)),
            Minimum => scalars!(Portable, $t, |a, b| a.min(b)),
            Maximum => scalars!(Portable, $t, |a, b| a.max(b)),
            BitwiseNot => scalars!(Portable, $t, |a| !a),
            BitwiseAnd | And => scalars!(Portable, $t, |a, b| a & b),
            BitwiseOr | Or => scalars!(Portable, $t, |a, b| a | b),
            BitwiseXor => scalars!(Portable, $t, |a, b| a ^ b),
            // A negative count is past the width too, as a u64. The oldest x86-64 vectors cannot shift each
            // lane by a count of its own.
            ShiftLeft => dispatch!($isa, S => scalars!(S, $t, |a, b| {
                if (b as u64) < <$t>::BITS.into() { a.wrapping_shl(b as u32) } else { 0 }
            })),
            ShiftRight => dispatch!($isa, S => scalars!(S, $t, |a, b| {
                let sign = a >> (<$t>::BITS - 1) >> 1;
                if (b as u64) < <$t>::BITS.into() { a.wrapping_shr(b as u32) } else { sign }
            })),
            other => comparison::<Portable, $t>(other),
        }
    }};
}

/// A function for operands of one type.
#[derive(Clone, Copy)]
pub(super) struct Function {
    run: Loop,
    /// From the operands' half type to the f32 that `run` takes.
    widen: Option<Loop>,
    /// From the f32 that `run` gives to the result's half type.
    narrow: Option<Loop>,
    arity: u8,
    /// The bytes in an operand's element and in the result's.
    sizes: [u8; 2],
}

impl Function {
    /// `from` is the type of the last operand, and `to` the result's.
    pub(super) fn new(isa: Isa, function: Pointwise, from: DType, to: DType) -> Function {
        use DType::*;
        let (mut widen, mut narrow) = (None, None);
        let run: Loop = match (function, from) {
            (IfElse, _) => match from.size() {
                1 => if_else::<Portable, u8>,
                2 => if_else::<Portable, u16>,
                4 => dispatch!(isa, S => if_else::<S, u32>),
                _ => if_else::<Portable, u64>,
            },
            (Cast(_), _) if from == to => match from.size() {
                1 => copy::<1>,
                2 => copy::<2>,
                4 => copy::<4>,
                _ => copy::<8>,
            },
            (Cast(F32), F16 | Bf16) => widening(isa, from),
            (Cast(F16 | Bf16), F32) => narrowing(isa, to),
            // f32 holds these exactly, so they are still rounded once.
            (Cast(F16 | Bf16), U8 | Bool) => {
                narrow = Some(narrowing(isa, to));
                cast(isa, from, F32)
            }
            (Cast(_), F16 | Bf16) => {
                widen = Some(widening(isa, from));
                Function::new(isa, function, F32, to).run
            }
            (Cast(_), _) => cast(isa, from, to),
            (Add | Sub | Mul, F32 | F64 | F16 | Bf16) => dispatch!(isa, S =>
                tensor_core::with_float!(from, T => arithmetic::<S, T>(function))),
            (_, F32) => dispatch!(isa, S => floats!(function, S, f32, unrolled)),
            (_, F16 | Bf16) => {
                widen = Some(widening(isa, from));
                narrow = (to == from).then(|| narrowing(isa, to));
                Function::new(isa, function, F32, if to == from { F32 } else { to }).run
            }
            (_, F64) => dispatch!(isa, S => floats!(function, S, f64, compact)),
            (Div | FloorDiv | Remainder, _) => division(isa, function, from),
            (BitwiseNot, Bool) => Function::new(isa, Not, from, to).run,
            (_, I32) => integers!(function, isa, i32),
            (_, I64) => integers!(function, isa, i64),
            (_, U32) => integers!(function, isa, u32),
            _ => integers!(function, isa, u8),
        };
        let sizes = [from.size() as u8, to.size() as u8];
        Function { run, widen, narrow, arity: function.arity() as u8, sizes }
    }

    /// An addition, subtraction or multiplication of halves and one f32, which is the first operand if
    /// `scalar_first`, and otherwise the second.
    pub(super) fn with_scalar(
        isa: Isa,
        function: Pointwise,
        half: DType,
        scalar_first: bool,
    ) -> Function {
        let run = dispatch!(isa, S => match_dtype!(half, T =>
            scalar_arithmetic::<S, T>(function, scalar_first); F16 f16, Bf16 bf16));
        Function { run, widen: None, narrow: None, arity: 2, sizes: [half.size() as u8; 2] }
    }

    pub(super) fn cast(isa: Isa, from: DType, to: DType) -> Function {
        Function::new(isa, Cast(to), from, to)
    }

    /// # Safety
    /// As for [`Loop`].
    #[inline(always)]
    pub(super) unsafe fn call(&self, io: &Io) {
        // SAFETY: `io` has the function's own types, which `run` takes unless there is a conversion to
        // make.
        unsafe {
            match (self.widen, self.narrow) {
                (None, None) => (self.run)(io),
                _ => self.through_f32(io),
            }
        }
    }

    #[inline(never)]
    unsafe fn through_f32(&self, io: &Io) {
        let mut stages = [Stage::new(), Stage::new(), Stage::new()];
        let [wide @ .., result] = stages.each_mut().map(Stage::ptr);
        let [from_size, to_size] = self.sizes.map(usize::from);
        for start in (0..io.len).step_by(STAGED) {
            // SAFETY: a piece lies within `len`, and it fits a stage, as does a group. Each loop gets the
            // types that it was chosen for: f32 in a stage, and the function's own in `io`.
            unsafe {
                let (to, len) = (io.to.add(start * to_size), STAGED.min(io.len - start));
                let mut piece =
                    Io { to: if self.narrow.is_some() { result } else { to }, len, ..*io };
                for (i, &wide) in wide[..self.arity.into()].iter().enumerate() {
                    let (start, len) = if io.repeats[i] { (0, GROUP) } else { (start, len) };
                    piece.from[i] = io.from[i].add(start * from_size);
                    if let Some(widen) = self.widen {
                        widen(&Io::new(wide, [piece.from[i]; 3], len));
                        piece.from[i] = wide;
                    }
                }
                (self.run)(&piece);
                if let Some(narrow) = self.narrow {
                    narrow(&Io::new(to, [result; 3], len));
                }
            }
        }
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
                by_vector::<S, T, T, 1>(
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

fn widening(isa: Isa, from: DType) -> Loop {
    dispatch!(isa, S => match_dtype!(from, T => vectors!(S, T => f32, |a| a); F16 f16, Bf16 bf16))
}

fn narrowing(isa: Isa, to: DType) -> Loop {
    dispatch!(isa, S => match_dtype!(to, T => vectors!(S, f32 => T, |a| a); F16 f16, Bf16 bf16))
}

/// From any type but a half.
fn cast(isa: Isa, from: DType, to: DType) -> Loop {
    use DType::*;
    match (from, to) {
        (F32 | F64, I32 | I64 | U8 | U32) => dispatch!(isa, S => match_dtype!(from, A =>
            match_dtype!(to, B => saturating::<S, A, B>; I32 i32, I64 i64, U8 u8, U32 u32); F32 f32, F64 f64)),
        (F32, Bool) => scalars!(Portable, f32, |a| a != 0.0),
        _ => match_dtype!(from, A => tensor_core::with_element!(to, B =>
            looped!(by_element, A::cast::<B>)); F32 f32, F64 f64, I32 i32, I64 i64, U8 u8, U32 u32, Bool bool),
    }
}

unsafe fn saturating<S: Simd, A: Saturate<B>, B>(io: &Io) {
    // SAFETY: `cast` chose `A` and `B` as the types of the operand and of the result.
    unsafe { saturate::<S, A, B>(io.from[0].cast(), io.to.cast(), io.len) }
}
