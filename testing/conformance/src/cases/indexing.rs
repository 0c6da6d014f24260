//! Gathers, scatters and `one_hot`, and the checks of indices and divisors.

use rand::RngExt;
use tensor_core::{DType, Result, match_dtype, with_element, with_numeric};
use tensor_graph::{Function, Value};
use tensor_ops::{self as ops, Combine};

use super::functions::edge;
use crate::Target;
use crate::checker::Checker;
use crate::compare::{NUMBERS, TYPES, assert_same, rounded, total, working_epsilon};
use crate::placed::{
    Form, Placed, Placer, Rng, Values, any_shape, any_size, indices_of, large, pick,
};
use crate::spec::{Entry, Example, Expected, Kernels, Spec, Want};

cases! {
    EachIsa => [repeats_add_in_order_and_round_once for NUMBERS, many_slices_are_gathered for TYPES];
    Nothing => [
        many_elements_are_scattered_in_order for [DType::F32, DType::F16, DType::I64],
        a_bad_index_is_named_and_nothing_is_written,
        a_zero_divisor_is_found_and_nothing_is_written for [DType::I8, DType::I32, DType::I64, DType::U8, DType::U32],
    ];
}

pub const ENTRIES: &[Entry] = &[
    Entry { name: "gather", types: &TYPES, least_rank: 1, example: Gather::example },
    Entry { name: "scatter_add", types: &NUMBERS, least_rank: 1, example: ScatterAdd::example },
    Entry {
        name: "gather_elements",
        types: &TYPES,
        least_rank: 1,
        example: GatherElements::example,
    },
    Entry { name: "scatter", types: &TYPES, least_rank: 1, example: Scatter::example },
    Entry { name: "one_hot", types: &TYPES, least_rank: 0, example: OneHot::example },
];

/// Of such different sizes that another order gives other bits.
const UNEVEN: Values = |rng, _| rng.random_range(-1.0..1.0) * rng.random_range(-3.0..4.0f64).exp();

macro_rules! with_index {
    ($dtype:expr, $t:ident => $body:expr) => {
        match_dtype!($dtype, $t => $body; U32 u32, I32 i32, I64 i64)
    };
}

pub fn edges(placer: &mut Placer, shape: &[usize]) -> Result<Placed> {
    let (dtype, form) = (placer.dtype, Form::any(&mut placer.rng));
    placer.operand(dtype, shape, form, &|rng, _| edge(dtype, rng))
}

/// Any axis of `shape`, and a shape for indices into it.
fn any_axis(rng: &mut Rng, shape: &[usize]) -> (usize, Vec<usize>) {
    let axis = rng.random_range(0..shape.len());
    let rank = rng.random_range(0..=2.min(9 - shape.len()));
    let of_indices = (0..rank).map(|_| rng.random_range(0..6)).collect();
    (axis, if shape[axis] == 0 { vec![0] } else { of_indices })
}

/// Indices of any type into an axis of `size`. Half of them crowd its start, so that they repeat.
fn indices(placer: &mut Placer, shape: &[usize], size: usize) -> Result<Placed> {
    let dtype = pick(&mut placer.rng, &[DType::U32, DType::I32, DType::I64]);
    let form = Form::any(&mut placer.rng);
    placer.operand(dtype, shape, form, &|rng, _| {
        let from_end = dtype != DType::U32 && rng.random();
        let end = if rng.random() { size } else { size.div_ceil(20) };
        rng.random_range(0..end) as f64 - if from_end { size as f64 } else { 0.0 }
    })
}

/// The shape of what the indices gather from an axis of `shape`, and the row-major position that
/// each of those elements comes from.
fn sources(shape: &[usize], axis: usize, indices: &Placed) -> (Vec<usize>, Vec<usize>) {
    let (size, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    let mut sources = Vec::new();
    for outer in 0..shape[..axis].iter().product() {
        for index in &indices.values {
            let slice = outer * size + index.rem_euclid(size as f64) as usize;
            sources.extend(slice * inner..(slice + 1) * inner);
        }
    }
    ([&shape[..axis], &indices.shape, &shape[axis + 1..]].concat(), sources)
}

#[derive(Debug)]
struct Gather {
    axis: usize,
}

impl Gather {
    fn example(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
        let (axis, of_indices) = any_axis(&mut placer.rng, shape);
        let operands = [edges(placer, shape)?, indices(placer, &of_indices, shape[axis])?];
        Ok(Example::new(Gather { axis }, operands))
    }
}

impl Spec for Gather {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        with_element!(x[0].dtype(), T => with_index!(x[1].dtype(), I => {
            ops::gather_into(x[0].view::<T>(), self.axis, x[1].view::<I>(), to[0].view_mut())
        }))
    }

    fn reference(&self, x: &[&Placed], _: Kernels) -> Result<Vec<Expected>> {
        let (shape, sources) = sources(&x[0].shape, self.axis, x[1]);
        let elements = sources.into_iter().map(|at| Want::Exact(x[0].values[at]));
        Ok(vec![Expected::new(x[0].dtype(), &shape, elements)])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        Ok(vec![f.gather(x[0], self.axis, x[1])?])
    }
}

#[derive(Debug)]
pub struct ScatterAdd {
    pub axis: usize,
    /// `x` is copied to the destination, which `scatter_add_assign` then updates.
    pub in_place: bool,
}

impl ScatterAdd {
    fn example(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
        let (axis, of_indices) = any_axis(&mut placer.rng, shape);
        let operands = scatter_operands(placer, shape, axis, &of_indices, edges)?;
        Ok(Example::new(ScatterAdd { axis, in_place: false }, operands))
    }
}

fn scatter_operands(
    placer: &mut Placer,
    shape: &[usize],
    axis: usize,
    of_indices: &[usize],
    numbers: fn(&mut Placer, &[usize]) -> Result<Placed>,
) -> Result<[Placed; 3]> {
    let updates = numbers(placer, &[&shape[..axis], of_indices, &shape[axis + 1..]].concat())?;
    Ok([numbers(placer, shape)?, indices(placer, of_indices, shape[axis])?, updates])
}

/// An element and then its updates, one addition at a time. A half type's sums are kept in f32. Past
/// `IN_ORDER` updates the sum is compensated, so only the errors of those first additions may remain.
fn sum_of_repeats(dtype: DType, terms: &[f64]) -> Want {
    const IN_ORDER: usize = 4096;
    if !dtype.is_float() {
        return Want::Integer(terms.iter().fold(0, |sum, &x| i64::wrapping_add(sum, x as i64)));
    }
    let of_sums = if dtype.size() == 2 { DType::F32 } else { dtype };
    let (mut sum, mut partial_sums) = (terms[0], 0.0);
    for update in terms[1..].iter().take(IN_ORDER) {
        sum = rounded(of_sums, sum + update);
        partial_sums += sum.abs();
    }
    if terms.len() <= 1 + IN_ORDER {
        return Want::near(sum, 0.0);
    }
    let magnitude = total(terms.iter().map(|x| x.abs()));
    let slack = working_epsilon(dtype) * (partial_sums / 2.0 + 4.0 * magnitude);
    Want::near(total(terms.iter().copied()), slack)
}

impl Spec for ScatterAdd {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        with_numeric!(x[0].dtype(), T => with_index!(x[1].dtype(), I => {
            let (start, indices, updates) = (x[0].view::<T>(), x[1].view::<I>(), x[2].view::<T>());
            if self.in_place {
                start.copy_into(to[0].view_mut())?;
                ops::scatter_add_assign(to[0].view_mut::<T>(), self.axis, indices, updates)
            } else {
                ops::scatter_add_into(start, self.axis, indices, updates, to[0].view_mut())
            }
        }))
    }

    fn reference(&self, x: &[&Placed], _: Kernels) -> Result<Vec<Expected>> {
        let dtype = x[0].dtype();
        let mut terms = Vec::from_iter(x[0].values.iter().map(|&start| vec![start]));
        let (_, sources) = sources(&x[0].shape, self.axis, x[1]);
        sources.into_iter().zip(&x[2].values).for_each(|(at, &update)| terms[at].push(update));
        let want = terms.iter().map(|terms| sum_of_repeats(dtype, terms));
        Ok(vec![Expected::new(dtype, &x[0].shape, want)])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        Ok(vec![f.scatter_add(x[0], self.axis, x[1], x[2])?])
    }

    fn has_the_cpus_bits(&self) -> bool {
        true
    }
}

/// Any axis of `shape`, and an index for each element along it. Some other axes of the indices broadcast.
fn element_indices(placer: &mut Placer, shape: &[usize]) -> Result<(usize, Placed)> {
    let rng = &mut placer.rng;
    let axis = rng.random_range(0..shape.len());
    let mut of_indices =
        Vec::from_iter(shape.iter().map(|&size| pick(rng, &[size, size, size, 1])));
    of_indices[axis] = if shape[axis] == 0 { 0 } else { any_size(rng) % 10 };
    Ok((axis, indices(placer, &of_indices, shape[axis])?))
}

/// As [`sources`], with an index for each element.
fn element_sources(x: &Placed, axis: usize, indices: &Placed) -> (Vec<usize>, Vec<usize>) {
    let mut shape = x.shape.clone();
    shape[axis] = indices.shape[axis];
    let source = |mut index: Vec<usize>| {
        index[axis] = indices.at(&index).rem_euclid(x.shape[axis] as f64) as usize;
        x.position(&index)
    };
    let sources = indices_of(&shape).map(source).collect();
    (shape, sources)
}

#[derive(Debug)]
struct GatherElements {
    axis: usize,
}

impl GatherElements {
    fn example(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
        let (axis, indices) = element_indices(placer, shape)?;
        Ok(Example::new(GatherElements { axis }, [edges(placer, shape)?, indices]))
    }
}

impl Spec for GatherElements {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        with_element!(x[0].dtype(), T => with_index!(x[1].dtype(), I => {
            ops::gather_elements_into(x[0].view::<T>(), self.axis, x[1].view::<I>(), to[0].view_mut())
        }))
    }

    fn reference(&self, x: &[&Placed], _: Kernels) -> Result<Vec<Expected>> {
        let (shape, sources) = element_sources(x[0], self.axis, x[1]);
        let elements = sources.into_iter().map(|at| Want::Exact(x[0].values[at]));
        Ok(vec![Expected::new(x[0].dtype(), &shape, elements)])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        Ok(vec![f.gather_elements(x[0], self.axis, x[1])?])
    }
}

const COMBINES: [Combine; 4] = [Combine::Add, Combine::Replace, Combine::Min, Combine::Max];

#[derive(Debug)]
struct Scatter {
    axis: usize,
    combine: Combine,
}

impl Scatter {
    fn example(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
        let combine = pick(&mut placer.rng, &COMBINES[usize::from(placer.dtype == DType::Bool)..]);
        let (x, (axis, indices)) = (edges(placer, shape)?, element_indices(placer, shape)?);
        let (whole, _) = element_sources(&x, axis, &indices);
        let of_updates = crate::placed::narrowed(&mut placer.rng, &whole);
        Ok(Example::new(Scatter { axis, combine }, [x, indices, edges(placer, &of_updates)?]))
    }
}

impl Spec for Scatter {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        with_element!(x[0].dtype(), T => with_index!(x[1].dtype(), I => {
            let (start, indices, updates) = (x[0].view::<T>(), x[1].view::<I>(), x[2].view::<T>());
            ops::scatter_into(start, self.axis, indices, updates, self.combine, to[0].view_mut())
        }))
    }

    fn reference(&self, x: &[&Placed], _: Kernels) -> Result<Vec<Expected>> {
        let (dtype, (shape, sources)) = (x[0].dtype(), element_sources(x[0], self.axis, x[1]));
        let mut terms = Vec::from_iter(x[0].values.iter().map(|&start| vec![start]));
        sources
            .into_iter()
            .zip(x[2].spread(&shape)?)
            .for_each(|(at, update)| terms[at].push(update));
        let extreme = |terms: &[f64], of_two: fn(f64, f64) -> f64| {
            let nan = terms.iter().copied().find(|x| x.is_nan());
            Want::near(nan.unwrap_or(terms.iter().copied().fold(f64::NAN, of_two)), 0.0)
        };
        let want = terms.iter().map(|terms| match self.combine {
            Combine::Add => sum_of_repeats(dtype, terms),
            Combine::Min => extreme(terms, f64::min),
            Combine::Max => extreme(terms, f64::max),
            _ => Want::Exact(terms[terms.len() - 1]),
        });
        Ok(vec![Expected::new(dtype, &x[0].shape, want)])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        Ok(vec![f.scatter(x[0], self.axis, x[1], x[2], self.combine)?])
    }

    fn has_the_cpus_bits(&self) -> bool {
        true
    }
}

fn many_elements_are_scattered_in_order(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    for (shape, axis, count) in [([2, 40], 1, 2600), ([1, 2], 1, 9000), ([30, 300], 0, 120)] {
        let mut whole = shape;
        whole[axis] = count;
        let (x, updates) = (checker.any(&shape, UNEVEN)?, checker.any(&whole, UNEVEN)?);
        let at = indices(&mut checker, &whole, shape[axis])?;
        checker.check(&GatherElements { axis }, &[&x, &at])?;
        for combine in COMBINES {
            checker.check(&Scatter { axis, combine }, &[&x, &at, &updates])?;
        }
    }
    Ok(())
}

#[derive(Debug)]
struct OneHot {
    classes: usize,
    dtype: DType,
}

impl OneHot {
    fn example(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
        let (classes, form) = (any_size(&mut placer.rng) % 20 + 1, Form::any(&mut placer.rng));
        let of_labels = pick(&mut placer.rng, &[DType::U32, DType::I32, DType::I64]);
        let label = |rng: &mut Rng, _| rng.random_range(0..classes) as f64;
        let labels = placer.operand(of_labels, &shape[..shape.len().min(7)], form, &label)?;
        Ok(Example::new(OneHot { classes, dtype: placer.dtype }, [labels]))
    }
}

impl Spec for OneHot {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        with_element!(self.dtype, T => with_index!(x[0].dtype(), I => {
            ops::one_hot_into(x[0].view::<I>(), self.classes, to[0].view_mut::<T>())
        }))
    }

    fn reference(&self, x: &[&Placed], _: Kernels) -> Result<Vec<Expected>> {
        let shape = [&x[0].shape[..], &[self.classes]].concat();
        let is_hot = |index: &[usize]| f64::from(x[0].at(index) == index[shape.len() - 1] as f64);
        Ok(vec![Expected::from_fn(self.dtype, &shape, is_hot)])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        Ok(vec![f.one_hot(x[0], self.classes, self.dtype)?])
    }
}

/// Shapes that are large enough for threads, each with an axis and the shape of the indices.
fn for_threads() -> impl Iterator<Item = (Vec<usize>, usize, Vec<usize>)> {
    large([(vec![50, 384], 0, vec![2, 200]), (vec![300, 20], 1, vec![500])])
}

fn many_slices_are_gathered(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    for (shape, axis, of_indices) in for_threads() {
        let (x, at) =
            (edges(&mut checker, &shape)?, indices(&mut checker, &of_indices, shape[axis])?);
        checker.check(&Gather { axis }, &[&x, &at])?;
    }
    Ok(())
}

fn repeats_add_in_order_and_round_once(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    // Like the gradients of an embedding and of a cross-entropy, then runs of about 32 repeats.
    let mut problems = vec![
        (vec![50, 70], 0, vec![4, 130]),
        (vec![90_000], 0, vec![2100]),
        (vec![2, 40], 1, vec![2600]),
        (vec![1, 3], 0, vec![32]),
        (vec![1, 3], 0, vec![31]),
        (vec![3], 0, vec![]),
    ];
    problems.extend((dtype == DType::F32).then(|| (vec![900], 0, vec![17_000])));
    problems.extend(for_threads().filter(|_| target.is_cpu()));
    for _ in 0..tensor_testkit::cases(16) {
        let shape = any_shape(&mut checker.rng);
        let (axis, of_indices) = any_axis(&mut checker.rng, &shape);
        problems.push((shape, axis, of_indices));
    }
    for (shape, axis, of_indices) in problems {
        let uneven = |placer: &mut Placer, shape: &[usize]| placer.any(shape, UNEVEN);
        let operands = scatter_operands(&mut checker, &shape, axis, &of_indices, uneven)?;
        for in_place in [false, true] {
            checker.check(&ScatterAdd { axis, in_place }, &operands.each_ref())?;
        }
        if !target.is_cpu() {
            let op = ScatterAdd { axis, in_place: false };
            checker.check_in_graph(&op, &operands.each_ref(), shape[axis])?;
        }
    }
    Ok(())
}

fn a_bad_index_is_named_and_nothing_is_written(target: Target) -> Result<()> {
    let mut placer = Placer::new(target.open()?, DType::F32);
    let (mut x, updates) =
        (placer.destination(&[7], Form::Rows, UNEVEN)?, placer.any(&[40, 30], UNEVEN)?);
    for (dtype, bad) in [(DType::I32, -8.0), (DType::U32, 4e9), (DType::I64, -1e15)] {
        let index = |_: &mut Rng, i: usize| {
            if i == 700 {
                bad
            } else if i > 700 {
                7.0
            } else {
                6.0
            }
        };
        let indices = placer.operand(dtype, &[40, 30], Form::Columns, &index)?;
        let outcomes = with_index!(dtype, I => {
            let (indices, updates) = (indices.view::<I>(), updates.view::<f32>());
            let (column, values) = (indices.select(1, 10)?.slice(0, 17..24)?, updates.select(0, 0)?.slice(0, ..7)?);
            [
                ops::scatter_add_assign(x.view_mut::<f32>(), 0, indices, updates),
                ops::scatter_assign(x.view_mut::<f32>(), 0, column, values, Combine::Max),
                ops::gather_elements_into(values, 0, column, x.view_mut()),
                ops::one_hot_into(column.select(0, 6)?, 7, x.view_mut::<f32>()),
            ]
        });
        for outcome in outcomes {
            let message = outcome.expect_err("an index is out of bounds").to_string();
            assert!(message.contains(&bad.to_string()), "{message}");
            assert_same(&x.result(&message)?, &x.values, &message);
        }
    }
    Ok(())
}

fn a_zero_divisor_is_found_and_nothing_is_written(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let mut x = placer.destination(&[40, 30], Form::Rows, UNEVEN)?;
    let by = placer
        .operand(dtype, &x.shape, Form::Flipped, &|_, i| if i == 1199 { 0.0 } else { 2.0 })?;
    let outcome = with_numeric!(dtype, T => ops::div_assign(x.view_mut::<T>(), by.view::<T>()));
    let message = outcome.expect_err("a divisor is zero").to_string();
    assert!(message.contains("by zero"), "{message}");
    assert_same(&x.result(&message)?, &x.values, &message);
    Ok(())
}
