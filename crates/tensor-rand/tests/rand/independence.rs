//! Pairs of elements fill a 16 x 16 grid evenly, which they do not once one in 50 is a copy.

use tensor_core::Device;
use tensor_rand::Generator;

use crate::fit::{assert_verdicts, evenness};
use crate::model::Law;
use crate::{drawn, widened};

const N: usize = 1 << 17;

/// Both hold numbers in `[0, 1)`.
#[track_caller]
fn assert_independent(a: &[f64], b: &[f64]) {
    let cell = |x: f64, y: f64| (x * 16.0) as usize * 16 + (y * 16.0) as usize;
    let right = evenness(256, (0..a.len()).map(|i| cell(a[i], b[i])));
    let copied = (0..a.len()).map(|i| cell(a[i], if i % 50 == 0 { a[i] } else { b[i] }));
    assert_verdicts(right, [evenness(256, copied)]);
}

fn units(generator: &mut Generator, len: usize) -> Vec<f64> {
    widened(&drawn::<f32>(generator, Law::Uniform { low: 0.0, high: 1.0 }, len).unwrap())
}

/// Checks pairs that are `lag` apart, with no element in two of them.
#[track_caller]
fn assert_independent_at(lag: usize, elements: &[f64]) {
    let halves = elements.chunks_exact(2 * lag).flat_map(|run| run.iter().zip(&run[lag..]));
    let (a, b): (Vec<f64>, Vec<f64>) = halves.unzip();
    assert_independent(&a, &b);
}

#[test]
fn neighbouring_elements_are_independent() {
    let elements = units(&mut Generator::new(1), 2 * N);
    // Within a block, and one block, vector, chunk or thread's share apart.
    for lag in [1, 2, 3, 4, 8, 16, 192, 384, 12_288] {
        assert_independent_at(lag, &elements);
    }
}

#[test]
fn integers_that_redraw_from_one_block_are_independent() {
    let law = Law::Integers { least: -1, most: i64::MAX };
    let elements = widened(&drawn::<i64>(&mut Generator::new(1), law, 2 * N).unwrap());
    assert_independent_at(1, &elements.iter().map(|x| x / 2f64.powi(63)).collect::<Vec<_>>());
}

#[test]
fn neighbouring_elements_of_fill_with_are_independent() {
    let unit = rand::distr::StandardUniform;
    let tensor = Generator::new(1).tensor_with::<f64>(&Device::cpu(), [2 * N], unit).unwrap();
    assert_independent_at(1, tensor.as_slice().unwrap());
}

#[test]
fn seeds_streams_and_successive_fills_are_independent() {
    let mut generator = Generator::new(0);
    let first = units(&mut generator, N);
    assert_independent(&first, &units(&mut generator, N));
    for (seed, stream) in [(1, 0), (1 << 32, 0), (0, 1), (0, 1 << 32), (0, 1 << 63), (1, 1)] {
        assert_independent(&first, &units(&mut Generator::with_stream(seed, stream), N));
    }
}

#[test]
fn the_first_elements_of_numbered_generators_are_independent() {
    let mut parent = Generator::new(0);
    let kinds: [&mut dyn FnMut(u64) -> Generator; 3] =
        [&mut Generator::new, &mut |i| Generator::with_stream(0, i), &mut |_| parent.split()];
    for numbered in kinds {
        let first = |i| f64::from(rand::Rng::next_u32(&mut numbered(i))) / 2f64.powi(32);
        assert_independent_at(1, &(0..2 * N as u64).map(first).collect::<Vec<_>>());
    }
}

#[test]
fn a_split_is_independent_of_its_parent_sibling_and_child() {
    let mut parent = Generator::new(0);
    let (before, mut child, sibling) = (parent.clone(), parent.split(), parent.split());
    let grandchild = child.clone().split();
    let elements = units(&mut child, N);
    for mut other in [before, parent, sibling, grandchild] {
        assert_independent(&elements, &units(&mut other, N));
    }
}
