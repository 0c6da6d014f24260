//! Random chains of view methods, against `ndarray`.
//!
//! Each element holds its own position in the buffer, so values stand for addresses.

use ndarray::{ArrayD, ArrayViewD, Axis, Dimension, Slice};
use rand::RngExt;
use rand::seq::SliceRandom;
use tensor_core::{ErrorKind, MAX_RANK, Result, Tensor, View, ViewMut};

use crate::{Rng, cpu, seeded};

type Model = ArrayD<i32>;

#[derive(Clone, Debug)]
enum Step {
    Slice { axis: usize, start: usize, end: usize },
    Strided { axis: usize, start: usize, end: usize, step: isize },
    Flip { axis: usize },
    Select { axis: usize, index: usize },
    Permute(Vec<usize>),
    Transpose,
    Broadcast(Vec<usize>),
    Reshape(Vec<usize>),
    Squeeze { axis: usize },
    Unsqueeze { axis: usize },
    Split { axis: usize, index: usize, back: bool },
    Chunk { axis: usize, size: usize, nth: usize },
}

fn random_shape(rng: &mut Rng) -> Vec<usize> {
    let size = |rng: &mut Rng| if rng.random_ratio(1, 40) { 0 } else { rng.random_range(1..=6) };
    (0..rng.random_range(0..=4)).map(|_| size(rng)).collect()
}

/// Another shape with as many elements, made by merging and splitting axes.
fn regrouped(rng: &mut Rng, shape: &[usize]) -> Vec<usize> {
    let mut shape = shape.to_vec();
    for _ in 0..rng.random_range(1..=3) {
        let axis = rng.random_range(0..=shape.len());
        if axis + 1 < shape.len() && rng.random() {
            let next = shape.remove(axis + 1);
            shape[axis] *= next;
        } else if axis < shape.len() && shape.len() < MAX_RANK {
            let most = rng.random_range(1..=6);
            let factor = (1..=most).rfind(|&factor| shape[axis].is_multiple_of(factor)).unwrap();
            shape[axis] /= factor;
            shape.insert(axis + rng.random_range(0..2), factor);
        } else if shape.len() < MAX_RANK {
            shape.push(1);
        }
    }
    shape
}

/// A step with valid arguments, or `None` if the kind that was drawn does not suit the shape.
fn random_step(rng: &mut Rng, shape: &[usize]) -> Option<Step> {
    let rank = shape.len();
    let axis = rng.random_range(0..rank.max(1));
    let size = shape.get(axis).copied();
    let filled = size.filter(|&size| size > 0);
    let start = rng.random_range(0..=size.unwrap_or(0) / 3);
    let end = size.map(|size| size - rng.random_range(0..=size / 3));
    Some(match rng.random_range(0..14) {
        0 => Step::Slice { axis, start, end: end? },
        1 => {
            let step = [-7, -3, -2, -1, 2, 3, 7][rng.random_range(0..7)];
            Step::Strided { axis, start, end: end?, step }
        }
        2 => size.map(|_| Step::Flip { axis })?,
        3 => Step::Select { axis, index: rng.random_range(0..filled?) },
        4 => {
            let mut axes = Vec::from_iter(0..rank);
            axes.shuffle(rng);
            Step::Permute(axes)
        }
        5 => Step::Transpose,
        6 if shape.iter().product::<usize>() < 100 => {
            let added = std::iter::repeat_n(&1, rng.random_range(0..2).min(MAX_RANK - rank));
            let widen = |&size| if size == 1 { rng.random_range(1..=3) } else { size };
            Step::Broadcast(added.chain(shape).map(widen).collect())
        }
        7 => Step::Squeeze { axis: shape.iter().rposition(|&size| size == 1)? },
        8 if rank < MAX_RANK => Step::Unsqueeze { axis: rng.random_range(0..=rank) },
        9 => Step::Split { axis, index: rng.random_range(0..=size?), back: rng.random() },
        10 => {
            let size = rng.random_range(1..=filled? + 1);
            Step::Chunk { axis, size, nth: rng.random_range(0..filled?.div_ceil(size)) }
        }
        _ => Step::Reshape(regrouped(rng, shape)),
    })
}

/// Whether one stride for each axis reaches these addresses.
fn has_strides(addresses: &Model) -> bool {
    addresses.axes().all(|axis| {
        let lanes = addresses.lanes(axis.axis).into_iter().map(|lane| lane.to_vec());
        let gaps: Vec<_> =
            lanes.flat_map(|lane| (1..lane.len()).map(move |i| lane[i] - lane[i - 1])).collect();
        gaps.iter().all(|&gap| gap == gaps[0])
    })
}

fn elements(model: &Model) -> Vec<i32> {
    model.iter().copied().collect()
}

/// What `ndarray` makes of the step, or `None` for a reshape that no strides can express.
fn expected(model: &Model, step: &Step) -> Option<Model> {
    let (view, rank) = (model.view(), model.ndim());
    let sliced = |axis, slice| model.slice_axis(Axis(axis), slice);
    let result: ArrayViewD<'_, i32> = match *step {
        Step::Slice { axis, start, end } => sliced(axis, Slice::from(start..end)),
        Step::Strided { axis, start, end, step } => {
            sliced(axis, Slice::from(start..end).step_by(step))
        }
        Step::Flip { axis } => sliced(axis, Slice::from(..).step_by(-1)),
        Step::Select { axis, index } => view.index_axis_move(Axis(axis), index),
        Step::Permute(ref axes) => view.permuted_axes(&axes[..]),
        Step::Transpose => {
            let mut view = view;
            if rank >= 2 {
                view.swap_axes(rank - 2, rank - 1);
            }
            view
        }
        Step::Broadcast(ref shape) => model.broadcast(&shape[..]).unwrap(),
        Step::Reshape(ref shape) => {
            let reshaped = Model::from_shape_vec(&shape[..], elements(model)).unwrap();
            return Some(reshaped).filter(|new| new.is_empty() || has_strides(new));
        }
        Step::Squeeze { axis } => view.remove_axis(Axis(axis)),
        Step::Unsqueeze { axis } => view.insert_axis(Axis(axis)),
        Step::Split { axis, index, back: false } => view.split_at(Axis(axis), index).0,
        Step::Split { axis, index, back: true } => view.split_at(Axis(axis), index).1,
        Step::Chunk { axis, size, nth } => {
            model.axis_chunks_iter(Axis(axis), size).nth(nth).unwrap()
        }
    };
    Some(Model::from_shape_vec(result.shape(), result.iter().copied().collect()).unwrap())
}

/// The types have the same methods, but no trait in common.
macro_rules! apply {
    ($view:expr, $step:expr, |$shape:ident| $broadcast:expr) => {
        match *$step {
            Step::Slice { axis, start, end } => $view.slice(axis, start..end),
            Step::Strided { axis, start, end, step } => $view.slice_step(axis, start..end, step),
            Step::Flip { axis } => $view.flip(axis),
            Step::Select { axis, index } => $view.select(axis, index),
            Step::Permute(ref axes) => $view.permute(axes),
            Step::Transpose => Ok($view.t()),
            Step::Broadcast(ref $shape) => $broadcast,
            Step::Reshape(ref shape) => $view.reshape(shape),
            Step::Squeeze { axis } => $view.squeeze(axis),
            Step::Unsqueeze { axis } => $view.unsqueeze(axis),
            Step::Split { axis, index, back } => {
                $view.split_at(axis, index).map(|parts| if back { parts.1 } else { parts.0 })
            }
            Step::Chunk { axis, size, nth } => {
                $view.chunks(axis, size).map(|mut chunks| chunks.nth(nth).unwrap())
            }
        }
    };
}

fn apply_mut<'a>(view: ViewMut<'a, i32>, step: &Step) -> Result<ViewMut<'a, i32>> {
    apply!(view, step, |shape| panic!("an exclusive view cannot be broadcast to {shape:?}"))
}

fn numbered(shape: &[usize]) -> (Vec<i32>, Model) {
    let data = Vec::from_iter(0..shape.iter().product::<usize>() as i32);
    (data.clone(), Model::from_shape_vec(shape, data).unwrap())
}

/// Checks every way of reading `view`.
fn assert_reads_as(view: View<'_, i32>, model: &Model, case: &str) {
    let want = elements(model);
    assert_eq!(view.shape(), model.shape(), "{case}");
    let sizes = (model.ndim(), model.len(), model.is_empty());
    assert_eq!((view.rank(), view.len(), view.is_empty()), sizes, "{case}");
    assert_eq!(view.to_vec().unwrap(), want, "{case}");
    assert_eq!(Vec::from_iter(view.iter().unwrap()), want, "{case}");
    let tensor = view.to_tensor().unwrap();
    assert_eq!((tensor.shape(), tensor.as_slice().unwrap()), (model.shape(), &want[..]), "{case}");
    assert_eq!(view, tensor, "{case}");
    for (index, &value) in model.indexed_iter() {
        assert_eq!(view.get(index.slice()).unwrap(), value, "{case}");
        let offset: isize =
            index.slice().iter().zip(view.strides()).map(|(&i, s)| i as isize * s).sum();
        assert_eq!(offset, (value - want[0]) as isize, "{case}");
    }
    let packed = want.windows(2).all(|pair| pair[1] == pair[0] + 1);
    assert_eq!(view.is_contiguous(), packed, "{case}");
    assert_eq!(view.as_slice().ok(), packed.then_some(&want[..]), "{case}");
}

#[test]
fn chains_of_views_read_what_ndarray_reads() {
    let (mut strided_reshapes, mut refused_reshapes) = (0, 0);
    for seed in 0..4000 {
        let rng = &mut seeded(seed);
        let shape = random_shape(rng);
        let (data, mut model) = numbered(&shape);
        let mut view = View::from_slice(&shape, &data).unwrap();
        for _ in 0..10 {
            let Some(step) = random_step(rng, model.shape()) else { continue };
            let case = format!("seed {seed}: {step:?} of {:?} {:?}", view.shape(), view.strides());
            match (apply!(view, &step, |shape| view.broadcast_to(shape)), expected(&model, &step)) {
                (Ok(next), Some(want)) => {
                    assert_reads_as(next, &want, &case);
                    let reshape = matches!(step, Step::Reshape(_));
                    strided_reshapes += usize::from(reshape && !view.is_contiguous());
                    (view, model) = (next, want);
                }
                (Err(error), None) => {
                    assert_eq!(error.kind(), ErrorKind::Shape, "{case}");
                    refused_reshapes += 1;
                }
                (got, want) => panic!("{case}: got {got:?} instead of {want:?}"),
            }
        }
    }
    assert!(strided_reshapes > 300 && refused_reshapes > 300, "the cases miss a side of reshape");
}

#[test]
fn chains_of_exclusive_views_write_their_own_elements_and_no_others() {
    for seed in 0..3000 {
        let rng = &mut seeded(seed);
        let shape = random_shape(rng);
        let (mut data, mut model) = numbered(&shape);
        let mut want = data.clone();
        let mut view = ViewMut::from_slice(&shape, &mut data).unwrap();
        for _ in 0..6 {
            let step = random_step(rng, model.shape());
            let Some(step) = step.filter(|step| !matches!(step, Step::Broadcast(_))) else {
                continue;
            };
            match expected(&model, &step) {
                Some(next) => (view, model) = (apply_mut(view, &step).unwrap(), next),
                None => assert!(apply_mut(view.view_mut(), &step).is_err(), "seed {seed}"),
            }
        }
        assert_reads_as(view.view(), &model, &format!("seed {seed}"));

        let marks = Vec::from_iter((1..=model.len() as i32).map(|i| -i));
        model.iter().zip(&marks).for_each(|(&at, &mark)| want[at as usize] = mark);
        match seed % 3 {
            0 => view.iter_mut().unwrap().zip(&marks).for_each(|(x, &mark)| *x = mark),
            1 => View::from_slice(model.shape(), &marks).unwrap().copy_into(view).unwrap(),
            _ => (model.indexed_iter().zip(&marks))
                .for_each(|((index, _), &mark)| view.set(index.slice(), mark).unwrap()),
        }
        assert_eq!(data, want, "seed {seed}");
    }
}

#[test]
fn a_tensor_has_the_methods_of_a_view_and_they_allocate_nothing() {
    let device = cpu(1);
    for seed in 0..500 {
        let rng = &mut seeded(seed);
        let shape = random_shape(rng);
        let (data, model) = numbered(&shape);
        let tensor = Tensor::from_slice(&device, &shape, &data).unwrap();
        let Some(step) = random_step(rng, &shape) else { continue };
        let before = device.stats();
        let view = apply!(tensor, &step, |shape| tensor.broadcast_to(shape)).unwrap();
        assert_eq!(device.stats(), before);
        assert_reads_as(view, &expected(&model, &step).unwrap(), &format!("seed {seed}"));
    }
}

#[test]
fn chunks_cover_the_axis_and_know_their_number() {
    for (len, size) in [(0, 3), (1, 1), (6, 3), (7, 3), (2, 5), (4, usize::MAX)] {
        let data = Vec::from_iter(0..len);
        let chunks = View::from_slice([data.len()], &data).unwrap().chunks(0, size).unwrap();
        assert_eq!(chunks.len(), data.chunks(size).len());
        let got = Vec::from_iter(chunks.map(|chunk| chunk.to_vec().unwrap()));
        assert_eq!(got, Vec::from_iter(data.chunks(size)));
    }
}

#[test]
fn every_form_of_range_and_the_largest_steps_work() -> Result<()> {
    use std::ops::Bound::{Excluded, Included};
    let view = View::from_slice([2, 3], &[0, 1, 2, 3, 4, 5])?.t();
    assert_eq!(view.slice(0, ..)?.to_vec()?, [0, 3, 1, 4, 2, 5]);
    assert_eq!(view.slice(0, ..=1)?.to_vec()?, [0, 3, 1, 4]);
    assert_eq!(view.slice(0, (Excluded(0), Included(1)))?.to_vec()?, [1, 4]);
    assert_eq!(view.slice(0, 3..)?.shape(), [0, 2]);
    assert_eq!(view.slice_step(1, .., isize::MAX)?.to_vec()?, [0, 1, 2]);
    assert_eq!(view.slice_step(1, .., isize::MIN)?.to_vec()?, [3, 4, 5]);
    Ok(())
}

#[cfg(target_pointer_width = "64")]
#[test]
fn views_reach_past_four_billion_elements() -> Result<()> {
    let wide = View::from_slice([3], &[7u8, 8, 9])?.broadcast_to([1 << 40, 3])?;
    assert_eq!((wide.len(), wide.iter()?.len()), (3 << 40, 3 << 40));
    assert_eq!(wide.reshape([1 << 5, 1usize << 35, 3])?.get([31, 1 << 34, 2])?, 9);
    assert_eq!(wide.slice_step(0, 1.., -(1 << 39))?.to_vec()?, [7, 8, 9, 7, 8, 9]);
    Ok(())
}
