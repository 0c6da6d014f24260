//! Every reduction over any set of axes, and running totals.

use rand::RngExt;
use rand::seq::SliceRandom;
use tensor_core::{DType, Element, Result, View, match_dtype, with_element, with_float};
use tensor_graph::{Function, Value};
use tensor_ops::backend::Reduction::{self, *};
use tensor_ops::{self as ops, Eval};

use super::functions::edge;
use crate::Target;
use crate::checker::Checker;
use crate::compare::{FLOATS, TYPES, assert_same, bits, doubles, total, working_epsilon};
use crate::placed::{Form, Placed, Placer, Rng, Values, any_shape, large, narrowed, pick};
use crate::spec::{Entry, Example, Expected, Kernels, Spec, Want};

cases! {
    EachIsa => [
        over_few_long_rows for TYPES,
        the_ends_of_a_byte_are_summed_and_found for [DType::I8, DType::U8],
        a_million_equal_terms_stay_accurate_in_any_layout,
        sums_keep_infinities_and_nan_to_their_own_rows,
        an_expression_gives_the_bits_of_its_result for [DType::F32, DType::Bf16, DType::I8, DType::I32],
    ];
    Nothing => [choosing_from_nothing_is_an_error, long_running_totals for TYPES, running_totals_come_back_from_overflow];
}

pub const ENTRIES: &[Entry] = &[
    Entry { name: "cumsum", types: &TYPES, least_rank: 1, example: Cumsum::example },
    Entry { name: "cumprod", types: &TYPES, least_rank: 1, example: Cumprod::example },
    Entry { name: "sum", types: &TYPES, least_rank: 0, example: |p, shape| any(Sum, p, shape) },
    Entry {
        name: "product",
        types: &TYPES,
        least_rank: 0,
        example: |p, shape| any(Product, p, shape),
    },
    Entry { name: "mean", types: &FLOATS, least_rank: 0, example: |p, shape| any(Mean, p, shape) },
    Entry { name: "max", types: &TYPES, least_rank: 0, example: |p, shape| any(Max, p, shape) },
    Entry { name: "min", types: &TYPES, least_rank: 0, example: |p, shape| any(Min, p, shape) },
    Entry {
        name: "argmax",
        types: &TYPES,
        least_rank: 0,
        example: |p, shape| any(Argmax, p, shape),
    },
    Entry {
        name: "argmin",
        types: &TYPES,
        least_rank: 0,
        example: |p, shape| any(Argmin, p, shape),
    },
];

#[derive(Debug)]
pub struct Reduce {
    pub reduction: Reduction,
    pub axes: Vec<usize>,
}

/// A reduction over some axes in any order. One that chooses an element reduces no empty axis.
fn any(reduction: Reduction, placer: &mut Placer, shape: &[usize]) -> Result<Example> {
    let may_reduce = |&axis: &usize| shape[axis] > 0 || matches!(reduction, Sum | Product | Mean);
    let mut axes = Vec::from_iter((0..shape.len()).filter(may_reduce));
    axes.retain(|_| placer.rng.random_bool(0.6));
    axes.shuffle(&mut placer.rng);
    let (op, form) = (Reduce { reduction, axes }, Form::any(&mut placer.rng));
    let x = op.operand(placer, shape, form)?;
    Ok(Example::new(op, [x]))
}

impl Reduce {
    /// Values whose products neither vanish nor overflow, and whose extremes tie and may be anywhere.
    pub fn operand(&self, placer: &mut Placer, shape: &[usize], form: Form) -> Result<Placed> {
        let (dtype, len) = (placer.dtype, self.axes.iter().map(|&i| shape[i]).product::<usize>());
        let value = |rng: &mut Rng, _| {
            let rare = rng.random_range(0..len + 2) < 2;
            match self.reduction {
                Product if dtype.is_float() => {
                    let size = (rng.random_range(-1.0..1.0) / (len as f64).sqrt()).exp2();
                    size * pick(rng, &[1.0, -1.0])
                }
                Product => {
                    let odd = rng.random::<i64>() >> rng.random_range(11..60) | 1;
                    with_element!(dtype, T => odd.cast::<T>().cast())
                }
                Sum | Mean if dtype.is_float() => rng.random_range(-0.5..1.0),
                Sum => edge(dtype, rng),
                _ if rare && dtype.is_float() && rng.random_ratio(1, 4) => f64::NAN,
                _ if rare => edge(dtype, rng),
                _ if dtype == DType::Bool => f64::from(matches!(self.reduction, Min | Argmin)),
                _ => rng.random_range(-3.0..3.0f64).round(),
            }
        };
        placer.operand(dtype, shape, form, &value)
    }

    fn of_row(&self, dtype: DType, row: &[f64], kernels: Kernels) -> Want {
        let (epsilon, len) = (working_epsilon(dtype), row.len() as f64);
        let integers = row.iter().map(|&x| x as i64);
        let first_extreme = || {
            let most = if matches!(self.reduction, Max | Argmax) { f64::max } else { f64::min };
            let extreme = row.iter().copied().fold(f64::NAN, most);
            let nan = row.iter().position(|x| x.is_nan());
            nan.or(row.iter().position(|&x| x == extreme)).expect("the row is not empty")
        };
        match self.reduction {
            Sum if !dtype.is_float() => Want::Integer(integers.fold(0, i64::wrapping_add)),
            Product if !dtype.is_float() => Want::Integer(integers.fold(1, i64::wrapping_mul)),
            Sum | Mean => {
                let divisor = if self.reduction == Mean { len } else { 1.0 };
                let magnitude = total(row.iter().map(|x| x.abs())) / divisor;
                let slack = kernels.allow(4.0, 3.0) * epsilon * magnitude;
                Want::near(total(row.iter().copied()) / divisor, slack)
            }
            Product => {
                let value: f64 = row.iter().product();
                Want::near(value, len * epsilon * value.abs())
            }
            Max | Min => Want::near(row[first_extreme()], 0.0),
            _ => Want::Integer(first_extreme() as i64),
        }
    }
}

impl Spec for Reduce {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        let (x, axes, to) = (x[0], &self.axes, &mut to[0]);
        macro_rules! call {
            ($with:ident, $op:ident) => {
                $with!(x.dtype(), T => ops::$op(x.view::<T>(), axes, to.view_mut()))
            };
        }
        match self.reduction {
            Sum => call!(with_element, sum_into),
            Product => call!(with_element, product_into),
            Mean => call!(with_float, mean_into),
            Max => call!(with_element, max_into),
            Min => call!(with_element, min_into),
            Argmax => call!(with_element, argmax_into),
            _ => call!(with_element, argmin_into),
        }
    }

    fn reference(&self, x: &[&Placed], kernels: Kernels) -> Result<Vec<Expected>> {
        let (x, dtype) = (x[0], x[0].dtype());
        let result = match self.reduction {
            Sum | Product if !dtype.is_float() => DType::I64,
            Argmax | Argmin => DType::I64,
            _ => dtype,
        };
        Ok(vec![Expected::over(x, &self.axes, result, &|row| self.of_row(dtype, row, kernels))?])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        let (x, axes) = (x[0], &self.axes);
        Ok(vec![match self.reduction {
            Sum => f.sum(x, axes)?,
            Product => f.product(x, axes)?,
            Mean => f.mean(x, axes)?,
            Max => f.max(x, axes)?,
            Min => f.min(x, axes)?,
            Argmax => f.argmax(x, axes)?,
            _ => f.argmin(x, axes)?,
        }])
    }

    fn has_the_cpus_bits(&self) -> bool {
        matches!(self.reduction, Max | Min)
    }
}

/// The ends fill the narrow sums that bytes are first added in, and equal what a search starts from.
fn the_ends_of_a_byte_are_summed_and_found(target: Target, dtype: DType) -> Result<()> {
    let (device, shape) = (target.open()?, [601, 70]);
    for end in if dtype == DType::I8 { [-128i64, 127] } else { [0, 255] } {
        match_dtype!(dtype, T => {
            let x = tensor_fill::full(&device, shape, end as T)?;
            for axis in 0..2 {
                let (sum, count) = (end * shape[axis] as i64, shape[1 - axis]);
                assert_eq!(ops::sum(&x, axis)?.to_vec()?, vec![sum; count]);
                for extreme in [ops::min(&x, axis)?, ops::max(&x, axis)?] {
                    assert_eq!(extreme.to_vec()?, vec![end as T; count]);
                }
                for place in [ops::argmin(&x, axis)?, ops::argmax(&x, axis)?] {
                    assert_eq!(place.to_vec()?, vec![0; count]);
                }
            }
        }; I8 i8, U8 u8);
    }
    Ok(())
}

fn over_few_long_rows(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    let for_any_device: [(&[usize], _, &[usize]); _] = [
        (&[2, 17_001], Form::Rows, &[1]),
        (&[4500, 3], Form::Rows, &[0]),
        (&[130, 2, 131], Form::Shuffled, &[0, 2]),
    ];
    let for_threads: [(&[usize], _, &[usize]); _] = [
        (&[200_003], Form::Rows, &[0]),
        (&[50_001, 3], Form::Rows, &[0]),
        (&[2, 70_001], Form::Stepped, &[1]),
        (&[300, 384], Form::Rows, &[1]),
        (&[40, 30, 130], Form::Rows, &[1]),
        (&[70, 5, 301], Form::Shuffled, &[0, 2]),
    ];
    let for_threads = large(for_threads).filter(|_| target.tries_threads(dtype));
    for (shape, form, axes) in for_any_device.into_iter().chain(for_threads) {
        let mean = dtype.is_float().then_some(Mean);
        let sums = Vec::from_iter(mean.into_iter().chain([Sum]));
        // The reductions of each group take the same kind of values.
        for group in [&sums[..], &[Product], &[Max, Argmax], &[Min, Argmin]] {
            let reduce = |reduction| Reduce { reduction, axes: axes.into() };
            let x = reduce(group[0]).operand(&mut checker, shape, form)?;
            for op in group.iter().copied().map(reduce) {
                checker.check(&op, &[&x])?;
                if !target.is_cpu() {
                    checker.check_in_graph(&op, &[&x], shape[0])?;
                }
            }
        }
    }
    Ok(())
}

fn check_sums(checker: &mut Checker, x: &Placed, axes: &[usize]) -> Result<()> {
    let reduce = |reduction| Reduce { reduction, axes: axes.into() };
    [Sum, Mean].into_iter().try_for_each(|reduction| checker.check(&reduce(reduction), &[x]))
}

fn a_million_equal_terms_stay_accurate_in_any_layout(target: Target) -> Result<()> {
    let mut checker = Checker::new(target, DType::F32)?;
    let problems: [(&[usize], &[isize], &[usize]); _] = [
        (&[2, 1_000_000], &[1_000_000, 1], &[1]),
        (&[2, 1_000_000], &[1, 2], &[1]),
        (&[500_000, 2, 2], &[4, 2, 1], &[0, 2]),
        (&[1_000_000], &[0], &[0]),
    ];
    for (shape, strides, axes) in problems {
        let x = checker.strided(shape, strides, |_, _| 0.1)?;
        check_sums(&mut checker, &x, axes)?;
    }
    Ok(())
}

fn sums_keep_infinities_and_nan_to_their_own_rows(target: Target) -> Result<()> {
    let mut checker = Checker::new(target, DType::F32)?;
    for form in [Form::Rows, Form::Columns] {
        let x = checker.operand(DType::F32, &[4, 3000], form, &|_, i| match i {
            5 | 6005 => f64::INFINITY,
            3005 => f64::NAN,
            8000 => f64::NEG_INFINITY,
            _ => 1.0,
        })?;
        check_sums(&mut checker, &x, &[1])?;
    }
    Ok(())
}

/// The terms are small whole numbers, so every order of summation is exact.
fn an_expression_gives_the_bits_of_its_result(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let mut shapes = vec![vec![2, 9001], vec![4500, 3], vec![70, 2, 131]];
    shapes.extend((0..tensor_testkit::cases(24)).map(|_| any_shape(&mut placer.rng)));
    for shape in shapes {
        let small: Values = |rng, _| rng.random_range(-3.0..3.0f64).round();
        let narrow = narrowed(&mut placer.rng, &shape);
        let (x, y) = (placer.any(&shape, small)?, placer.any(&narrow, small)?);
        let axes = Vec::from_iter((0..shape.len()).filter(|_| placer.rng.random_bool(0.6)));
        let case = &format!("{x:?} and {y:?} over {axes:?}");
        match_dtype!(dtype, T => {
            let terms = || x.view::<T>() * y.view::<T>() - y.view::<T>();
            let whole = terms().eval()?;
            assert_same(&doubles(ops::sum(terms(), &axes)?)?, &doubles(ops::sum(&whole, &axes)?)?, case);
            if !whole.is_empty() {
                assert_same(&doubles(ops::min(terms(), &axes)?)?, &doubles(ops::min(&whole, &axes)?)?, case);
                assert_same(&bits(ops::argmax(terms(), &axes)?)?, &bits(ops::argmax(&whole, &axes)?)?, case);
            }
        }; F32 f32, Bf16 tensor_core::bf16, I8 i8, I32 i32);
    }
    Ok(())
}

fn choosing_from_nothing_is_an_error(target: Target) -> Result<()> {
    let x = tensor_fill::zeros::<f32>(&target.open()?, [2, 0])?;
    assert!(ops::max(&x, 1).is_err() && ops::min(&x, 1).is_err());
    assert!(ops::argmax(&x, 1).is_err() && ops::argmin(&x, ..).is_err());
    Ok(())
}

#[derive(Debug)]
pub struct Cumsum {
    pub axis: usize,
}

impl Cumsum {
    fn example(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
        let axis = placer.rng.random_range(0..shape.len());
        Ok(Example::new(Cumsum { axis }, [Cumsum::terms(placer, shape)?]))
    }

    fn terms(placer: &mut Placer, shape: &[usize]) -> Result<Placed> {
        let form = Form::any(&mut placer.rng);
        Reduce { reduction: Sum, axes: Vec::new() }.operand(placer, shape, form)
    }
}

impl Spec for Cumsum {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        with_element!(x[0].dtype(), T => ops::cumsum_into(x[0].view::<T>(), self.axis, to[0].view_mut()))
    }

    /// Floats are added exactly, as whole multiples of 2^-80.
    fn reference(&self, x: &[&Placed], _: Kernels) -> Result<Vec<Expected>> {
        let (dtype, unit) = (x[0].dtype(), 2f64.powi(-80));
        let of_row = |row: &[f64]| {
            let (mut whole, mut units, mut magnitude) = (0i64, 0i128, 0.0);
            let running = |&term: &f64| {
                if !dtype.is_float() {
                    whole = whole.wrapping_add(term as i64);
                    return Want::Integer(whole);
                }
                (units, magnitude) = (units + (term / unit) as i128, magnitude + term.abs());
                Want::near(units as f64 * unit, 8.0 * f64::EPSILON * magnitude)
            };
            row.iter().map(running).collect()
        };
        let result = if dtype.is_float() { dtype } else { DType::I64 };
        Ok(vec![Expected::along(x[0], self.axis, (result, x[0].shape[self.axis]), &of_row)])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        Ok(vec![f.cumsum(x[0], self.axis)?])
    }
}

#[derive(Debug)]
struct Cumprod {
    axis: usize,
}

impl Cumprod {
    fn example(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
        let (axis, form) = (placer.rng.random_range(0..shape.len()), Form::any(&mut placer.rng));
        let factors =
            Reduce { reduction: Product, axes: vec![axis] }.operand(placer, shape, form)?;
        Ok(Example::new(Cumprod { axis }, [factors]))
    }
}

impl Spec for Cumprod {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        with_element!(x[0].dtype(), T => ops::cumprod_into(x[0].view::<T>(), self.axis, to[0].view_mut()))
    }

    fn reference(&self, x: &[&Placed], _: Kernels) -> Result<Vec<Expected>> {
        let dtype = x[0].dtype();
        let of_row = |row: &[f64]| {
            let (mut whole, mut real) = (1i64, 1.0);
            let running = |&factor: &f64| {
                (whole, real) = (whole.wrapping_mul(factor as i64), real * factor);
                let slack = row.len() as f64 * f64::EPSILON * real.abs();
                if dtype.is_float() { Want::near(real, slack) } else { Want::Integer(whole) }
            };
            row.iter().map(running).collect()
        };
        let result = if dtype.is_float() { dtype } else { DType::I64 };
        Ok(vec![Expected::along(x[0], self.axis, (result, x[0].shape[self.axis]), &of_row)])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        Ok(vec![f.cumprod(x[0], self.axis)?])
    }
}

fn long_running_totals(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    for (shape, axis) in [([2, 20_000], 1), ([300, 150], 0)] {
        let x = Cumsum::terms(&mut checker, &shape)?;
        checker.check(&Cumsum { axis }, &[&x])?;
        let x = Reduce { reduction: Product, axes: vec![axis] }.operand(
            &mut checker,
            &shape,
            Form::Rows,
        )?;
        checker.check(&Cumprod { axis }, &[&x])?;
    }
    Ok(())
}

fn running_totals_come_back_from_overflow(target: Target) -> Result<()> {
    fn check<T: Element<Total = T>>(
        device: &tensor_core::Device,
        big: f64,
        small: f64,
    ) -> Result<()> {
        let (inf, nan) = (f64::INFINITY, f64::NAN);
        let terms = [small, big, big, -big, -big, inf, 1.0, -inf].map(|x| x.cast::<T>());
        let x = View::from_slice([terms.len()], &terms)?.to_device(device)?;
        let mut got = crate::compare::doubles(ops::cumsum(x, 0)?)?;
        // A total that cancels is only as good as the size of its terms allows.
        assert!(got.remove(4).abs() <= small);
        let want = [small, big, inf, big, inf, inf, nan];
        assert_eq!(format!("{got:?}"), format!("{want:?}"), "{}", T::DTYPE);
        Ok(())
    }
    let device = &target.open()?;
    check::<f64>(device, f64::MAX, 1e-300)?;
    check::<f32>(device, f32::MAX.into(), f32::MIN_POSITIVE.into())?;
    check::<tensor_core::f16>(device, 65504.0, 0.5)
}
