use rand::RngExt;
use tensor_core::{Element, ErrorKind, View, ViewMut, bf16, f16};
use tensor_ops::{gather, gather_into, scatter_add_assign, scatter_add_into};

use crate::harness::{Placed, Rng, any, assert_equal, seeded, shape};

/// Indices into an axis of `shape`, and the row-major position that each gathered element comes from.
struct Case<I> {
    shape: Vec<usize>,
    axis: usize,
    indices: Placed<I>,
    gathered: Vec<usize>,
    sources: Vec<usize>,
}

fn cases<I: Element>(rng: &mut Rng) -> Vec<Case<I>> {
    let mut cases = crate::harness::large(vec![
        (vec![50, 384], 0, vec![2, 200]),
        (vec![300, 20], 1, vec![500]),
    ]);
    for _ in 0..tensor_testkit::cases(60) {
        let shape = shape(rng, 1);
        let axis = rng.random_range(0..shape.len());
        let mut picks: Vec<_> =
            (0..rng.random_range(0..3)).map(|_| rng.random_range(0..6)).collect();
        picks.extend((shape[axis] == 0).then_some(0));
        cases.push((shape, axis, picks));
    }
    let fill = |(shape, axis, picks): (Vec<usize>, usize, Vec<usize>)| {
        let size = shape[axis] as i64;
        let least = if (-1).cast::<I>() < I::default() { -size } else { 0 };
        let indices = Placed::<I>::from_fn(rng, &picks, |rng| rng.random_range(least..size).cast());
        let (mut sources, inner) = (Vec::new(), shape[axis + 1..].iter().product::<usize>());
        for outer in 0..shape[..axis].iter().product() {
            for index in indices.view().iter().unwrap() {
                let slice = outer * shape[axis] + index.cast::<i64>().rem_euclid(size) as usize;
                sources.extend(slice * inner..(slice + 1) * inner);
            }
        }
        let gathered = [&shape[..axis], &picks, &shape[axis + 1..]].concat();
        Case { shape, axis, indices, gathered, sources }
    };
    cases.into_iter().map(fill).collect()
}

fn check<T: Element, I: Element>() {
    let rng = &mut seeded(4);
    for Case { shape, axis, indices, gathered, sources } in cases::<I>(rng) {
        let x = Placed::from_fn(rng, &shape, any::<T>);
        let values = x.view().to_vec().unwrap();
        let expected: Vec<_> = sources.iter().map(|&at| values[at]).collect();
        assert_equal(rng, ("gather", &gathered), &expected, &|out| {
            gather_into(x.view(), axis, indices.view(), out)
        });
    }
}

/// `W` is the type that sums are kept in.
fn check_scatter<T: Element, I: Element, W: Element>(
    value: fn(&mut Rng) -> T,
    plus: fn(W, W) -> W,
) {
    let rng = &mut seeded(17);
    for Case { shape, axis, indices, gathered, sources } in cases::<I>(rng) {
        let [x, updates] = [&shape, &gathered].map(|shape| Placed::from_fn(rng, shape, value));
        let (x, indices, updates) = (x.view(), indices.view(), updates.view());
        let mut sums = Vec::from_iter(x.iter().unwrap().map(Element::cast::<W>));
        for (at, update) in sources.into_iter().zip(updates.iter().unwrap()) {
            sums[at] = plus(sums[at], update.cast());
        }
        let expected = Vec::from_iter(sums.into_iter().map(Element::cast::<T>));
        assert_equal(rng, ("scatter_add", &shape), &expected, &|out| {
            scatter_add_into(x, axis, indices, updates, out)
        });
        assert_equal(rng, ("scatter_add_assign", &shape), &expected, &|mut out| {
            x.copy_into(&mut out)?;
            scatter_add_assign(out, axis, indices, updates)
        });
    }
}

#[test]
fn scatter_add_adds_repeated_indices_in_order_and_rounds_a_half_once() {
    check_scatter::<f32, u32, f32>(|rng| rng.random_range(-9.0..9.0), |a, b| a + b);
    check_scatter::<f64, i32, f64>(any, |a, b| a + b);
    check_scatter::<bf16, i64, f32>(any, |a, b| a + b);
    check_scatter::<f16, i32, f32>(|rng| rng.random_range(-9.0..9.0f64).cast(), |a, b| a + b);
    check_scatter::<u8, i32, u8>(any, u8::wrapping_add);
    check_scatter::<i64, i64, i64>(any, i64::wrapping_add);
}

#[test]
fn gather_takes_slices_for_every_element_size_and_index_type() {
    check::<f32, u32>();
    check::<f64, i32>();
    check::<bf16, i64>();
    check::<u8, i32>();
    check::<i64, u32>();
    check::<bool, i64>();
}

#[test]
fn a_bad_index_is_named_and_leaves_the_destination_as_it_was() {
    let x = View::from_slice([3, 1], &[1, 2, 3]).unwrap();
    for bad in [3, -4, i64::MAX, i64::MIN] {
        let (mut kept, indices) = ([9, 9], [0, bad]);
        let dest = ViewMut::from_slice([2, 1], &mut kept).unwrap();
        let error = gather_into(x, 0, View::from_slice([2], &indices).unwrap(), dest).unwrap_err();
        assert_eq!(error.to_string(), format!("gather: index {bad} is not in axis 0 of [3, 1]"));
        assert_eq!((error.kind(), kept), (ErrorKind::OutOfBounds, [9, 9]));

        let (dest, picks) = (ViewMut::from_slice([2], &mut kept).unwrap(), [0, 1, bad]);
        let (x, picks) = (x.squeeze(1).unwrap(), View::from_slice([3], &picks).unwrap());
        let error = scatter_add_into(x.slice(0, 1..).unwrap(), 0, picks, x, dest).unwrap_err();
        assert_eq!(error.to_string(), format!("scatter_add: index {bad} is not in axis 0 of [2]"));
        assert_eq!((error.kind(), kept), (ErrorKind::OutOfBounds, [9, 9]));
    }
}

#[test]
fn indices_are_checked_even_if_the_result_is_empty() {
    let x = View::<f32>::from_slice([3, 0], &[]).unwrap();
    let many = |index| View::from_slice([], index).unwrap().broadcast_to([1 << 30]).unwrap();
    assert_eq!(gather(x, 0, many(&[2])).unwrap().shape(), [1 << 30, 0]);
    assert_eq!(gather(x, 0, many(&[u32::MAX])).unwrap_err().kind(), ErrorKind::OutOfBounds);
}
