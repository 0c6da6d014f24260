use rand::RngExt;
use tensor_core::{Element, ErrorKind, View, ViewMut, bf16};
use tensor_ops::{gather, gather_into};

use crate::harness::{Placed, results, seeded, shape};

fn check<T: Element, I: Element>() {
    let rng = &mut seeded(4);
    let mut cases = vec![(vec![50, 384], 0, vec![2, 200]), (vec![300, 20], 1, vec![500])];
    for _ in 0..60 {
        let shape = shape(rng, 1);
        let axis = rng.random_range(0..shape.len());
        let mut picks: Vec<_> =
            (0..rng.random_range(0..3)).map(|_| rng.random_range(0..6)).collect();
        picks.extend((shape[axis] == 0).then_some(0));
        cases.push((shape, axis, picks));
    }
    for (shape, axis, picks) in cases {
        let x = Placed::<T>::from_fn(rng, &shape, |rng| rng.random_range(-2..200).max(0).cast());
        let size = shape[axis] as i64;
        let least = if (-1).cast::<I>() < I::default() { -size } else { 0 };
        let indices = Placed::<I>::from_fn(rng, &picks, |rng| rng.random_range(least..size).cast());

        let (values, inner) = (x.view().to_vec().unwrap(), shape[axis + 1..].iter().product());
        let mut expected = Vec::new();
        for outer in 0..shape[..axis].iter().product() {
            for index in indices.view().iter().unwrap() {
                let slice = outer * shape[axis] + index.cast::<i64>().rem_euclid(size) as usize;
                expected.extend_from_slice(&values[slice * inner..][..inner]);
            }
        }
        let result = [&shape[..axis], &picks, &shape[axis + 1..]].concat();
        let op = |out: ViewMut<'_, T>| gather_into(x.view(), axis, indices.view(), out);
        for (isa, got) in results(rng, &result, &op) {
            assert!(got == expected, "{isa}, {}: {picks:?} in axis {axis} of {shape:?}", T::DTYPE);
        }
    }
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
    }
}

#[test]
fn indices_are_checked_even_if_the_result_is_empty() {
    let x = View::<f32>::from_slice([3, 0], &[]).unwrap();
    let many = |index| View::from_slice([], index).unwrap().broadcast_to([1 << 30]).unwrap();
    assert_eq!(gather(x, 0, many(&[2])).unwrap().shape(), [1 << 30, 0]);
    assert_eq!(gather(x, 0, many(&[u32::MAX])).unwrap_err().kind(), ErrorKind::OutOfBounds);
}
