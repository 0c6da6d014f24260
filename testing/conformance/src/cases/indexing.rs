//! Gather, scatter-add, top-k and concat, and the checks of indices and divisors.

use rand::RngExt;
use tensor_core::{DType, Result, match_dtype, with_element, with_numeric};
use tensor_graph::{Function, Value};
use tensor_ops as ops;

use super::functions::edge;
use crate::Target;
use crate::checker::Checker;
use crate::compare::{NUMBERS, TYPES, assert_same, rounded, total, working_epsilon};
use crate::placed::{Form, Placed, Placer, Rng, Values, any_shape, any_size, large, pick};
use crate::spec::{Entry, Example, Expected, Kernels, Spec, Want};

cases! {
    EachIsa => [repeats_add_in_order_and_round_once for NUMBERS, many_slices_are_gathered for TYPES];
    Nothing => [
        the_greatest_of_long_rows_are_found for TYPES,
        a_bad_index_is_named_and_nothing_is_written,
        a_zero_divisor_is_found_and_nothing_is_written for [DType::I32, DType::I64, DType::U8, DType::U32],
    ];
}

pub const ENTRIES: &[Entry] = &[
    Entry { name: "gather", types: &TYPES, least_rank: 1, example: Gather::example },
    Entry { name: "scatter_add", types: &NUMBERS, least_rank: 1, example: ScatterAdd::example },
    Entry { name: "top_k", types: &TYPES, least_rank: 1, example: TopK::example },
    Entry { name: "concat", types: &TYPES, least_rank: 1, example: Concat::example },
];

/// Of such different sizes that another order gives other bits.
const UNEVEN: Values = |rng, _| rng.random_range(-1.0..1.0) * rng.random_range(-3.0..4.0f64).exp();

macro_rules! with_index {
    ($dtype:expr, $t:ident => $body:expr) => {
        match_dtype!($dtype, $t => $body; U32 u32, I32 i32, I64 i64)
    };
}

fn edges(placer: &mut Placer, shape: &[usize]) -> Result<Placed> {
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

#[derive(Debug)]
struct Concat {
    axis: usize,
}

impl Concat {
    fn example(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
        let (axis, mut parts) =
            (placer.rng.random_range(0..shape.len()), vec![edges(placer, shape)?]);
        let mut shape = shape.to_vec();
        for _ in 0..pick(&mut placer.rng, &[0, 1, 1, 2, 3, 7, 8, 16, 22]) {
            shape[axis] = any_size(&mut placer.rng) % 8;
            parts.push(edges(placer, &shape)?);
        }
        Ok(Example::new(Concat { axis }, parts))
    }
}

impl Spec for Concat {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        with_element!(x[0].dtype(), T => {
            let parts = Vec::from_iter(x.iter().map(|x| x.view::<T>()));
            ops::concat_into(&parts, self.axis, to[0].view_mut())
        })
    }

    fn reference(&self, x: &[&Placed], _: Kernels) -> Result<Vec<Expected>> {
        let mut shape = x[0].shape.clone();
        shape[self.axis] = x.iter().map(|x| x.shape[self.axis]).sum();
        let outer: usize = shape[..self.axis].iter().product();
        let runs = (0..outer).flat_map(|i| {
            x.iter().flat_map(move |x| {
                &x.values[i * (x.values.len() / outer)..][..x.values.len() / outer]
            })
        });
        Ok(vec![Expected::new(x[0].dtype(), &shape, runs.copied().map(Want::Exact))])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        Ok(vec![f.concat(x, self.axis)?])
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
        let outcome = with_index!(dtype, I => {
            ops::scatter_add_assign(x.view_mut::<f32>(), 0, indices.view::<I>(), updates.view::<f32>())
        });
        let message = outcome.expect_err("an index is out of bounds").to_string();
        assert!(message.contains(&bad.to_string()), "{message}");
        assert_same(&x.result(&message)?, &x.values, &message);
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

#[derive(Debug)]
pub struct TopK {
    pub axis: usize,
    pub k: usize,
}

impl TopK {
    fn example(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
        let axis = placer.rng.random_range(0..shape.len());
        let any = placer.rng.random_range(0..shape[axis] + 2);
        let k = pick(&mut placer.rng, &[any, any, any, 1, usize::MAX]);
        Ok(Example::new(TopK { axis, k }, [edges(placer, shape)?]))
    }
}

impl Spec for TopK {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        let [values, indices] = to else { panic!("top_k has two results") };
        with_element!(x[0].dtype(), T => {
            ops::top_k_into(x[0].view::<T>(), self.axis, self.k, values.view_mut(), indices.view_mut()).map(drop)
        })
    }

    /// A stable sort of the whole row.
    fn reference(&self, x: &[&Placed], _: Kernels) -> Result<Vec<Expected>> {
        let (x, len) = (x[0], self.k.min(x[0].shape[self.axis]));
        let result = |dtype, want: fn(usize, f64) -> Want| {
            Expected::along(x, self.axis, (dtype, len), &|row| {
                let mut all = Vec::from_iter(row.iter().copied().enumerate());
                all.sort_by(|(_, a), (_, b)| {
                    b.partial_cmp(a).unwrap_or(b.is_nan().cmp(&a.is_nan()))
                });
                all[..len].iter().map(|&(index, value)| want(index, value)).collect()
            })
        };
        let values = result(x.dtype(), |_, value| Want::Exact(value));
        Ok(vec![values, result(DType::I64, |index, _| Want::Integer(index as i64))])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        Ok(<[_; 2]>::from(f.top_k(x[0], self.axis, self.k)?).into())
    }
}

/// Rows that rise replace their candidates most often.
fn the_greatest_of_long_rows_are_found(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    for (shape, axis, k) in [([3, 12_000], 1, 50), ([1100, 3], 0, 700)] {
        let rising =
            checker.any(&shape, |rng, index| index as f64 / 200.0 + rng.random_range(0.0..2.0))?;
        for x in [rising, edges(&mut checker, &shape)?] {
            checker.check(&TopK { axis, k }, &[&x])?;
        }
    }
    Ok(())
}
