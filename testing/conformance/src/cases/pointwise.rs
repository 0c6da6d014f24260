//! The elementwise ops, with tensors and scalars as operands, and in place.

use rand::RngExt;
use tensor_core::op::Shape;
use tensor_core::{
    DType, Device, Element, ErrorKind, Numeric, Result, Tensor, f16, match_dtype, with_element,
    with_float, with_numeric,
};
use tensor_graph::{Function, Value};
use tensor_ops::__private::map::Map;
use tensor_ops::backend::Formula;
use tensor_ops::backend::Pointwise::{self, *};
use tensor_ops::{self as ops, Eval};

use super::functions::{ROUNDED, edge, of_integers, reference, samples, taking};
use crate::Target;
use crate::checker::Checker;
use crate::compare::{FLOATS, NUMBERS, TYPES, assert_same, bits, fails_saying, rounded};
use crate::placed::{Form, Placed, Placer, Rng, any_shape, large, narrowed, pick, run};
use crate::spec::{Entry, Example, Expected, Kernels, Spec};

cases! {
    EachIsa => [
        every_function_is_right_on_edge_values for TYPES,
        functions_of_one_float_are_accurate_at_any_magnitude for FLOATS,
        an_operand_can_be_a_scalar_or_the_destination for TYPES,
        an_expression_gives_what_its_ops_give_one_by_one for NUMBERS,
        a_scalar_divides_integers_as_wide_arithmetic_does for INTEGERS,
        an_integer_divisor_of_zero_is_refused_before_the_destination_is_touched,
        a_scalar_exponent_gives_the_bits_of_a_tensor_of_it for FLOATS,
        shifts_take_any_count for INTEGERS,
        every_pair_of_bytes_divides_as_wide_arithmetic_does for [DType::I8, DType::U8],
        integer_addition_wraps,
        if_else_keeps_a_signalling_nan,
    ];
    Nothing => [many_elements_are_mapped];
}

const BOOL: [DType; 1] = [DType::Bool];
const INTEGERS: [DType; 5] = [DType::I8, DType::I32, DType::I64, DType::U8, DType::U32];
const BITS: [DType; 6] = [DType::I8, DType::I32, DType::I64, DType::U8, DType::U32, DType::Bool];

macro_rules! with_integer {
    ($dtype:expr, $t:ident => $body:expr) => {
        match_dtype!($dtype, $t => $body; I8 i8, I32 i32, I64 i64, U8 u8, U32 u32)
    };
}

macro_rules! with_bitwise {
    ($dtype:expr, $t:ident => $body:expr) => {
        match_dtype!($dtype, $t => $body; I8 i8, I32 i32, I64 i64, U8 u8, U32 u32, Bool bool)
    };
}

macro_rules! with_bool {
    ($dtype:expr, $t:ident => $body:expr) => {
        match_dtype!($dtype, $t => $body; Bool bool)
    };
}

/// An elementwise function, and the way in which it is called.
#[derive(Clone, Copy, Debug)]
struct Elementwise {
    function: Pointwise,
    /// The second operand has no axis, and the eager op gets it as a number.
    scalar: bool,
    /// The first operand is copied to the destination, which the op's `_assign` form then updates.
    in_place: bool,
}

/// Defines the entries and the calls from a line for each function: its variant, its name, its
/// `_into` form, the types that it takes, and the macro that picks one of those.
macro_rules! functions {
    (
        unary { $($U:ident $u:ident $u_into:ident $u_types:ident $u_with:ident;)+ }
        binary { $($B:ident $b:ident $b_into:ident $b_types:ident $b_with:ident;)+ }
    ) => {
        pub const ENTRIES: &[Entry] = &[
            $(functions!(@entry $U $u $u_types),)+
            $(functions!(@entry $B $b $b_types),)+
            functions!(@entry IfElse if_else TYPES),
            Entry { name: "clamp", types: &NUMBERS, least_rank: 0, example: Clamp::example },
        ];

        impl Elementwise {
            fn write(self, x: &[&Placed], to: &mut Placed) -> Result<()> {
                match self.function {
                    $($U => $u_with!(x[0].dtype(), T => ops::$u_into(x[0].view::<T>(), to.view_mut())),)+
                    $($B => $b_with!(x[0].dtype(), T => match self.scalar {
                        false => ops::$b_into(x[0].view::<T>(), x[1].view::<T>(), to.view_mut()),
                        true => ops::$b_into(x[0].view::<T>(), scalar::<T>(x[1]), to.view_mut()),
                    }),)+
                    IfElse => with_element!(to.dtype(), T => {
                        let (flags, b, to) = (x[0].view(), x[2].view::<T>(), to.view_mut::<T>());
                        match self.scalar {
                            false => ops::if_else_into(flags, x[1].view::<T>(), b, to),
                            true => ops::if_else_into(flags, scalar::<T>(x[1]), b, to),
                        }
                    }),
                    // The eager `cast` is a copy, so only a formula reaches this function.
                    cast => run(Map(&Formula::of(cast, &[x[0].dtype()])?), x, &[to]),
                }
            }

            fn node(self, f: &Function<'_>, x: &[Value]) -> Result<Value> {
                match self.function {
                    $($U => f.$u(x[0]),)+
                    $($B => f.$b(x[0], x[1]),)+
                    IfElse => f.if_else(x[0], x[1], x[2]),
                    cast => f.cast(x[0], cast.result(&[f.dtype(x[0])?])?),
                }
            }
        }
    };
    (@entry $function:ident $name:ident $types:ident) => {
        Entry {
            name: stringify!($name),
            types: &$types,
            least_rank: 0,
            example: |placer, shape| Elementwise::of($function).example(placer, shape),
        }
    };
}

functions! {
    unary {
        Neg neg neg_into NUMBERS with_numeric;
        Abs abs abs_into NUMBERS with_numeric;
        Sign sign sign_into NUMBERS with_numeric;
        Relu relu relu_into NUMBERS with_numeric;
        Floor floor floor_into FLOATS with_float;
        Ceil ceil ceil_into FLOATS with_float;
        Round round round_into FLOATS with_float;
        Sqrt sqrt sqrt_into FLOATS with_float;
        Rsqrt rsqrt rsqrt_into FLOATS with_float;
        Exp exp exp_into FLOATS with_float;
        Log log log_into FLOATS with_float;
        Sin sin sin_into FLOATS with_float;
        Cos cos cos_into FLOATS with_float;
        Tanh tanh tanh_into FLOATS with_float;
        Erf erf erf_into FLOATS with_float;
        Sigmoid sigmoid sigmoid_into FLOATS with_float;
        Gelu gelu gelu_into FLOATS with_float;
        GeluTanh gelu_tanh gelu_tanh_into FLOATS with_float;
        Silu silu silu_into FLOATS with_float;
        Not not not_into BOOL with_bool;
        Log1p log1p log1p_into FLOATS with_float;
        Expm1 expm1 expm1_into FLOATS with_float;
        Tan tan tan_into FLOATS with_float;
        Softplus softplus softplus_into FLOATS with_float;
        HardSigmoid hard_sigmoid hard_sigmoid_into FLOATS with_float;
        HardSwish hard_swish hard_swish_into FLOATS with_float;
        IsNan is_nan is_nan_into FLOATS with_float;
        IsInf is_inf is_inf_into FLOATS with_float;
        IsFinite is_finite is_finite_into FLOATS with_float;
        BitwiseNot bitwise_not bitwise_not_into BITS with_bitwise;
    }
    binary {
        Add add add_into NUMBERS with_numeric;
        Sub sub sub_into NUMBERS with_numeric;
        Mul mul mul_into NUMBERS with_numeric;
        Div div div_into NUMBERS with_numeric;
        Pow pow pow_into FLOATS with_float;
        Minimum minimum minimum_into NUMBERS with_numeric;
        Maximum maximum maximum_into NUMBERS with_numeric;
        Eq eq eq_into TYPES with_element;
        Ne ne ne_into TYPES with_element;
        Lt lt lt_into TYPES with_element;
        Le le le_into TYPES with_element;
        Gt gt gt_into TYPES with_element;
        Ge ge ge_into TYPES with_element;
        And and and_into BOOL with_bool;
        Or or or_into BOOL with_bool;
        FloorDiv floor_div floor_div_into NUMBERS with_numeric;
        Remainder remainder remainder_into NUMBERS with_numeric;
        Atan2 atan2 atan2_into FLOATS with_float;
        LeakyRelu leaky_relu leaky_relu_into FLOATS with_float;
        Elu elu elu_into FLOATS with_float;
        BitwiseAnd bitwise_and bitwise_and_into BITS with_bitwise;
        BitwiseOr bitwise_or bitwise_or_into BITS with_bitwise;
        BitwiseXor bitwise_xor bitwise_xor_into BITS with_bitwise;
        ShiftLeft shift_left shift_left_into INTEGERS with_integer;
        ShiftRight shift_right shift_right_into INTEGERS with_integer;
    }
}

fn scalar<T: Element>(x: &Placed) -> T {
    x.values[0].cast()
}

impl Elementwise {
    fn of(function: Pointwise) -> Elementwise {
        Elementwise { function, scalar: false, in_place: false }
    }

    /// Edge values for the operand with this index. An integer divisor is never zero.
    fn operand(self, placer: &mut Placer, index: usize, shape: &[usize]) -> Result<Placed> {
        let dtype = if self.function == IfElse && index == 0 { DType::Bool } else { placer.dtype };
        let divides = self.function.divides() && index == 1 && !dtype.is_float();
        let form = Form::any(&mut placer.rng);
        placer.operand(dtype, shape, form, &|rng: &mut Rng, _| match edge(dtype, rng) {
            x if divides && rounded(dtype, x) == 0.0 => 3.0,
            x => x,
        })
    }

    fn example(self, placer: &mut Placer, shape: &[usize]) -> Result<Example> {
        let shapes = shapes(placer, shape, self.function.arity(), self.scalar.then_some(1));
        let operands = shapes.iter().enumerate().map(|(i, shape)| self.operand(placer, i, shape));
        Ok(Example::new(self, operands.collect::<Result<Vec<_>>>()?))
    }

    fn update(self, x: &[&Placed], to: &mut Placed) -> Result<()> {
        macro_rules! assign {
            ($op:ident) => {
                with_numeric!(to.dtype(), T => {
                    x[0].view::<T>().copy_into(to.view_mut())?;
                    match self.scalar {
                        false => ops::$op(to.view_mut::<T>(), x[1].view::<T>()),
                        true => ops::$op(to.view_mut::<T>(), scalar::<T>(x[1])),
                    }
                })
            };
        }
        match self.function {
            Add => assign!(add_assign),
            Sub => assign!(sub_assign),
            Mul => assign!(mul_assign),
            _ => assign!(div_assign),
        }
    }
}

/// Shapes that broadcast together to `shape`. The operand with the index `scalar` has no axis.
fn shapes(
    placer: &mut Placer,
    shape: &[usize],
    count: usize,
    scalar: Option<usize>,
) -> Vec<Vec<usize>> {
    let tensors = Vec::from_iter((0..count).filter(|&index| Some(index) != scalar));
    let whole = pick(&mut placer.rng, &tensors);
    let one = |index| match index {
        _ if index == whole => shape.into(),
        _ if Some(index) == scalar => vec![],
        _ => narrowed(&mut placer.rng, shape),
    };
    (0..count).map(one).collect()
}

/// The shape that `x` broadcast to, and the operands of each of its elements, padded with zeros.
fn broadcast(x: &[&Placed]) -> Result<(Vec<usize>, Vec<[f64; 3]>)> {
    let shape = x.iter().try_fold(vec![], |all, x| {
        Shape::<usize>::broadcast(&all, &x.shape).map(|shape| shape.to_vec())
    })?;
    let mut elements = vec![[0.0; 3]; shape.iter().product()];
    for (index, x) in x.iter().enumerate() {
        elements.iter_mut().zip(x.spread(&shape)?).for_each(|(all, value)| all[index] = value);
    }
    Ok((shape, elements))
}

impl Spec for Elementwise {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        if self.in_place { self.update(x, &mut to[0]) } else { self.write(x, &mut to[0]) }
    }

    fn reference(&self, x: &[&Placed], kernels: Kernels) -> Result<Vec<Expected>> {
        let (dtype, (shape, elements)) = (x[x.len() - 1].dtype(), broadcast(x)?);
        let result = match self.function {
            Eq | Ne | Lt | Le | Gt | Ge | IsNan | IsInf | IsFinite => DType::Bool,
            Cast(to) => to,
            _ => dtype,
        };
        let elements = elements.into_iter().map(|x| reference(self.function, dtype, x, kernels));
        Ok(vec![Expected::new(result, &shape, elements)])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        Ok(vec![self.node(f, x)?])
    }

    /// This also pins the sign of each zero.
    fn has_the_cpus_bits(&self) -> bool {
        !ROUNDED.contains(&self.function)
    }
}

#[derive(Debug)]
struct Clamp {
    /// The index of the bound that the eager op gets as a number.
    scalar: Option<usize>,
}

impl Clamp {
    fn example(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
        Clamp { scalar: None }.with_operands(placer, shape)
    }

    fn with_operands(self, placer: &mut Placer, shape: &[usize]) -> Result<Example> {
        let shapes = shapes(placer, shape, 3, self.scalar);
        let operands =
            shapes.iter().map(|shape| Elementwise::of(Maximum).operand(placer, 0, shape));
        Ok(Example::new(self, operands.collect::<Result<Vec<_>>>()?))
    }
}

impl Spec for Clamp {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        with_numeric!(x[0].dtype(), T => {
            let ([all, low, high], to) = ([0, 1, 2].map(|i| x[i].view::<T>()), to[0].view_mut::<T>());
            match self.scalar {
                None => ops::clamp_into(all, low, high, to),
                Some(1) => ops::clamp_into(all, scalar::<T>(x[1]), high, to),
                Some(_) => ops::clamp_into(all, low, scalar::<T>(x[2]), to),
            }
        })
    }

    fn reference(&self, x: &[&Placed], kernels: Kernels) -> Result<Vec<Expected>> {
        let (dtype, (shape, elements)) = (x[0].dtype(), broadcast(x)?);
        let clamped = |[x, low, high]: [f64; 3]| {
            let raised = reference(Maximum, dtype, [x, low, 0.0], kernels).value();
            reference(Minimum, dtype, [raised, high, 0.0], kernels)
        };
        Ok(vec![Expected::new(dtype, &shape, elements.into_iter().map(clamped))])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        Ok(vec![f.clamp(x[0], x[1], x[2])?])
    }

    fn has_the_cpus_bits(&self) -> bool {
        true
    }
}

/// No operand is broadcast, so many pairs of values meet. The rows end part way through a vector.
fn every_function_is_right_on_edge_values(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    for (function, types) in taking(dtype) {
        let (op, rows) = (Elementwise::of(function), if function == Pow { 13 } else { 3 });
        let operands = (0..types.len()).map(|index| op.operand(&mut checker, index, &[rows, 403]));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        checker.check(&op, &Vec::from_iter(&operands))?;
    }
    Ok(())
}

fn functions_of_one_float_are_accurate_at_any_magnitude(
    target: Target,
    dtype: DType,
) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    let values = samples(&mut checker.rng);
    let x = checker.operand(dtype, &[values.len()], Form::Rows, &|_, i| values[i])?;
    let mut unary = taking(dtype).filter(|(function, _)| function.arity() == 1);
    unary.try_for_each(|(function, _)| checker.check(&Elementwise::of(function), &[&x]))
}

fn an_operand_can_be_a_scalar_or_the_destination(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    for _ in 0..tensor_testkit::cases(12) {
        let shape = any_shape(&mut checker.rng);
        for (function, _) in taking(dtype).filter(|(function, _)| function.arity() > 1) {
            let assigns = matches!(function, Add | Sub | Mul | Div);
            let ways = [(true, false), (false, true), (true, true)];
            for (scalar, in_place) in ways.into_iter().filter(|&(_, in_place)| assigns || !in_place)
            {
                let op = Elementwise { function, scalar, in_place };
                let example = op.example(&mut checker, &shape)?;
                checker.check_example(example)?;
            }
        }
        for bound in [1, 2].into_iter().filter(|_| dtype != DType::Bool) {
            let example = Clamp { scalar: Some(bound) }.with_operands(&mut checker, &shape)?;
            checker.check_example(example)?;
        }
    }
    Ok(())
}

/// There are enough elements for several passes of a grid, and for several threads.
fn many_elements_are_mapped(target: Target) -> Result<()> {
    let (mut checker, add) = (Checker::new(target, DType::F32)?, Elementwise::of(Add));
    for op in [add, Elementwise { in_place: true, ..add }, Elementwise::of(Gelu)] {
        let example = op.example(&mut checker, &[target.many_elements()])?;
        checker.check_example(example)?;
    }
    Ok(())
}

fn an_expression_gives_what_its_ops_give_one_by_one(target: Target, dtype: DType) -> Result<()> {
    let placer = &mut Placer::new(target.open()?, dtype);
    let small = Vec::from_iter((0..tensor_testkit::cases(15)).map(|_| any_shape(&mut placer.rng)));
    for shape in small.into_iter().chain(large([vec![101, 1031]])) {
        let operands = Elementwise::of(Add).example(placer, &shape)?.operands;
        let [mut fused, mut stepwise] =
            [placer.any_destination(&shape)?, placer.any_destination(&shape)?];
        with_numeric!(dtype, T => {
            let (a, b, three) = (operands[0].view::<T>(), operands[1].view::<T>(), 3.cast::<T>());
            (-(a + b * three) * a - b / three).eval_into(fused.view_mut::<T>())?;
            let left = ops::mul(ops::neg(ops::add(a, ops::mul(b, three)?)?)?, a)?;
            ops::sub_into(left, ops::div(b, three)?, stepwise.view_mut::<T>())?;
        });
        let case = &format!("{operands:?} to {fused:?}");
        assert_same(&fused.result_bits(case)?, &stepwise.result_bits(case)?, case);
    }
    Ok(())
}

/// The powers of two in an integer type, their neighbours and their negatives, which include its ends.
fn near_powers_of_two<T: Element>() -> Vec<T> {
    let powers = (0..8 * size_of::<T>()).map(|bit| 1i64 << bit);
    let near = powers.flat_map(|x| [x.wrapping_sub(1), x, x.wrapping_add(1)]);
    near.flat_map(|x| [x.cast(), x.wrapping_neg().cast()]).collect()
}

/// An eager op of a tensor and a scalar.
type WithScalar<T> = fn(&Tensor<T>, T) -> Result<Tensor<T>>;

/// Checks each op on `x` and each of `scalars`, whose digits a [`Placed`] of i64 would not keep.
fn check_integers<T: Element>(
    target: Target,
    ops: &[(Pointwise, WithScalar<T>)],
    x: &[T],
    scalars: &[T],
) -> Result<()> {
    let tensor = Tensor::from_slice(&target.open()?, [x.len()], x)?;
    let wide = |x: T| i128::from(x.cast::<i64>());
    for &(function, op) in ops {
        for &scalar in scalars {
            let exact = |&x| (of_integers(function, [wide(x), wide(scalar), 0]) as i64).cast();
            let want: Vec<T> = x.iter().map(exact).collect();
            assert_same(
                &op(&tensor, scalar)?.to_vec()?,
                &want,
                &format!("{function:?} by {scalar}"),
            );
        }
    }
    Ok(())
}

fn a_scalar_divides_integers_as_wide_arithmetic_does(target: Target, dtype: DType) -> Result<()> {
    let rng = &mut Placer::new(target.open()?, dtype).rng;
    with_integer!(dtype, T => {
        let mut x = near_powers_of_two::<T>();
        x.extend((0..101).map(|i| (rng.random::<i64>() >> (i % 60)).cast::<T>()));
        let divisors = Vec::from_iter(x.iter().copied().filter(|&x| x != T::default()));
        let ops: [(_, WithScalar<T>); _] = [
            (Div, |x, by| ops::div(x, by)),
            (FloorDiv, |x, by| ops::floor_div(x, by)),
            (Remainder, |x, by| ops::remainder(x, by)),
        ];
        check_integers(target, &ops, &x, &divisors)
    })
}

fn shifts_take_any_count(target: Target, dtype: DType) -> Result<()> {
    with_integer!(dtype, T => {
        let counts = (-2..67).chain([255, 256, 1 << 31, 1 << 32, i64::MIN]).map(Element::cast::<T>);
        let ops: [(_, WithScalar<T>); _] = [
            (ShiftLeft, |x, by| ops::shift_left(x, by)),
            (ShiftRight, |x, by| ops::shift_right(x, by)),
        ];
        check_integers(target, &ops, &near_powers_of_two(), &Vec::from_iter(counts))
    })
}

fn every_pair_of_bytes_divides_as_wide_arithmetic_does(target: Target, dtype: DType) -> Result<()> {
    // A tensor of divisors takes another loop than a scalar does.
    fn spread<T: Element>(x: &Tensor<T>, by: T) -> Result<Tensor<T>> {
        Tensor::from_iter(x.device(), x.shape(), std::iter::repeat_n(by, x.len()))
    }
    with_integer!(dtype, T => {
        let all = Vec::from_iter((0..256).map(Element::cast::<T>));
        let ops: [(_, WithScalar<T>); _] = [
            (Div, |x, by| ops::div(x, by)),
            (Div, |x, by| ops::div(x, spread(x, by)?)),
            (FloorDiv, |x, by| ops::floor_div(x, by)),
            (FloorDiv, |x, by| ops::floor_div(x, spread(x, by)?)),
            (Remainder, |x, by| ops::remainder(x, by)),
            (Remainder, |x, by| ops::remainder(x, spread(x, by)?)),
        ];
        check_integers(target, &ops, &all, &all[1..])
    })
}

fn an_integer_divisor_of_zero_is_refused_before_the_destination_is_touched(
    target: Target,
) -> Result<()> {
    let device = target.open()?;
    let x = Tensor::from_slice(&device, [3], &[5, 0, 7])?;
    let mut to = Tensor::from_slice(&device, [3], &[9; 3])?;
    for (name, result) in [
        ("floor_div: ", ops::floor_div_into(&x, &x, &mut to)),
        ("floor_div: ", ops::floor_div_into(&x, 0, &mut to)),
        ("remainder: ", ops::remainder_into(&x, &x, &mut to)),
        ("remainder: ", ops::remainder_into(&x, &x * 2, &mut to)),
        ("remainder: ", ops::remainder_into(&x, 0, &mut to)),
    ] {
        fails_saying(result, ErrorKind::InvalidArgument, &[name, "integer division by zero"]);
    }
    assert_eq!(to.to_vec()?, [9; 3]);
    Ok(())
}

/// The CPU has loops of their own for some scalar exponents.
fn a_scalar_exponent_gives_the_bits_of_a_tensor_of_it(target: Target, dtype: DType) -> Result<()> {
    let (mut checker, pow) = (Checker::new(target, dtype)?, Elementwise::of(Pow));
    let x = pow.operand(&mut checker, 0, &[803])?;
    for exponent in [-1.0, -0.5, -0.0, 0.0, 0.5, 1.0, 2.0, 3.0] {
        let one = checker.operand(dtype, &[], Form::Rows, &|_, _| exponent)?;
        let each = checker.operand(dtype, &x.shape, Form::Rows, &|_, _| exponent)?;
        checker.check(&Elementwise { scalar: true, ..pow }, &[&x, &one])?;
        with_float!(dtype, T => {
            let with_scalar = bits(ops::pow(x.view::<T>(), scalar::<T>(&one))?)?;
            let with_tensor = bits(ops::pow(x.view::<T>(), each.view::<T>())?)?;
            assert_same(&with_scalar, &with_tensor, &format!("the power {exponent}"));
        });
    }
    Ok(())
}

fn integer_addition_wraps(target: Target) -> Result<()> {
    fn sum<T: Numeric>(device: &Device, a: [T; 2], b: T) -> Result<Vec<T>> {
        ops::add(Tensor::from_slice(device, [2], &a)?, Tensor::from_slice(device, [], &[b])?)?
            .to_vec()
    }
    let device = &target.open()?;
    assert_eq!(sum(device, [100i8, -128], 100)?, [-56, -28]);
    assert_eq!(sum(device, [200u8, 1], 100)?, [44, 101]);
    assert_eq!(sum(device, [u32::MAX, 1 << 31], 3)?, [2, (1 << 31) + 3]);
    assert_eq!(sum(device, [i32::MIN, i32::MAX], -1)?, [i32::MAX, i32::MAX - 1]);
    assert_eq!(sum(device, [i64::MAX, (1 << 60) + 1], 2)?, [i64::MIN + 1, (1 << 60) + 3]);
    Ok(())
}

fn if_else_keeps_a_signalling_nan(target: Target) -> Result<()> {
    let device = target.open()?;
    let yes = Tensor::from_slice(&device, [], &[true])?;
    let x = Tensor::from_slice(&device, [1], &[f16::from_bits(0x7c01)])?;
    assert_eq!(ops::if_else(yes, &x, 0.0)?.to_vec()?[0].to_bits(), 0x7c01);
    Ok(())
}
