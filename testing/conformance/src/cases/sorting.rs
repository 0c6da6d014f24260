//! Sorting, top-k, and selecting by a mask.

use std::cmp::Ordering;

use rand::RngExt;
use tensor_core::{DType, Result, with_element};
use tensor_graph::{Function, Value};
use tensor_ops as ops;

use super::indexing::edges;
use crate::Target;
use crate::checker::Checker;
use crate::compare::{TYPES, assert_same, bits, doubles};
use crate::placed::{Form, Placed, Placer, any_shape, indices_of, large, narrowed, pick};
use crate::spec::{Entry, Example, Expected, Kernels, Spec, Want};

cases! {
    Nothing => [
        long_rows_are_sorted for TYPES,
        the_greatest_of_long_rows_are_found for TYPES,
        a_mask_selects_in_row_major_order for TYPES,
    ];
}

pub const ENTRIES: &[Entry] = &[
    Entry {
        name: "sort",
        types: &TYPES,
        least_rank: 1,
        example: |p, shape| Sort::example(false, p, shape),
    },
    Entry {
        name: "argsort",
        types: &TYPES,
        least_rank: 1,
        example: |p, shape| Sort::example(true, p, shape),
    },
    Entry { name: "top_k", types: &TYPES, least_rank: 1, example: TopK::example },
];

fn with_nan_last(a: &f64, b: &f64) -> Ordering {
    a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
}

#[derive(Debug)]
struct Sort {
    axis: usize,
    gives_indices: bool,
}

impl Sort {
    fn example(gives_indices: bool, placer: &mut Placer, shape: &[usize]) -> Result<Example> {
        let axis = placer.rng.random_range(0..shape.len());
        Ok(Example::new(Sort { axis, gives_indices }, [edges(placer, shape)?]))
    }
}

impl Spec for Sort {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        with_element!(x[0].dtype(), T => match self.gives_indices {
            true => ops::argsort_into(x[0].view::<T>(), self.axis, to[0].view_mut()),
            false => ops::sort_into(x[0].view::<T>(), self.axis, to[0].view_mut()),
        })
    }

    fn reference(&self, x: &[&Placed], _: Kernels) -> Result<Vec<Expected>> {
        let (x, dtype) = (x[0], if self.gives_indices { DType::I64 } else { x[0].dtype() });
        Ok(vec![Expected::along(x, self.axis, (dtype, x.shape[self.axis]), &|row| {
            let mut order = Vec::from_iter(0..row.len());
            order.sort_by(|&a, &b| with_nan_last(&row[a], &row[b]));
            order
                .iter()
                .map(|&i| Want::Exact(if self.gives_indices { i as f64 } else { row[i] }))
                .collect()
        })])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        Ok(vec![if self.gives_indices {
            f.argsort(x[0], self.axis)
        } else {
            f.sort(x[0], self.axis)
        }?])
    }
}

fn long_rows_are_sorted(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    let for_threads = large([([1, 140_000], 1)]).filter(|_| target.tries_threads(dtype));
    for (shape, axis) in [([2, 5000], 1), ([300, 9], 0)].into_iter().chain(for_threads) {
        let spread = checker.any(&shape, |rng, _| rng.random_range(-100.0..200.0))?;
        let falling = checker.any(&shape, |_, index| 250.0 - index as f64 / 40.0)?;
        for x in [spread, falling, edges(&mut checker, &shape)?] {
            for gives_indices in [false, true] {
                checker.check(&Sort { axis, gives_indices }, &[&x])?;
            }
        }
    }
    Ok(())
}

fn a_mask_selects_in_row_major_order(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let mut shapes = vec![vec![], vec![3, 2000]];
    shapes.extend((0..tensor_testkit::cases(12)).map(|_| any_shape(&mut placer.rng)));
    for shape in shapes {
        let rng = &mut placer.rng;
        let (of_mask, form, share) =
            (narrowed(rng, &shape), Form::any(rng), pick(rng, &[0.0, 0.02, 0.5, 1.0]));
        let mask =
            placer.operand(DType::Bool, &of_mask, form, &|rng, _| rng.random_bool(share).into())?;
        let x = edges(&mut placer, &shape)?;
        let case = &format!("{x:?} and {mask:?}");
        let (selected, places) = with_element!(dtype, T => {
            (bits(ops::masked_select(x.view::<T>(), mask.view::<bool>())?)?, ops::nonzero(x.view::<T>())?)
        });
        let all =
            with_element!(dtype, T => bits(x.view::<T>()))?.into_iter().zip(mask.spread(&shape)?);
        assert_same(
            &selected,
            &Vec::from_iter(all.filter(|&(_, kept)| kept == 1.0).map(|(x, _)| x)),
            case,
        );
        let want = Vec::from_iter(indices_of(&shape).filter(|index| x.at(index) != 0.0));
        assert_eq!(places.shape(), [want.len(), shape.len()], "{case}");
        assert_same(
            &doubles(places)?,
            &Vec::from_iter(want.concat().iter().map(|&i| i as f64)),
            case,
        );
    }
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
                all.sort_by(|(_, a), (_, b)| with_nan_last(b, a));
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
