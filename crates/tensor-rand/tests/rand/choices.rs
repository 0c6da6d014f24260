//! Permutations and draws by weight, against `docs/random.md` and statistics.

use tensor_core::ErrorKind::{InvalidArgument, Shape};
use tensor_core::{Device, Result, View};
use tensor_rand::Generator;

use crate::DEVICES;
use crate::fit::{assert_verdicts, evenness, p_value};
use crate::model::Model;
use crate::refusals::message;

/// A generator inside a block, and its model at the start of the next.
fn pair() -> (Generator, Model) {
    let mut generator = Generator::with_stream(12, 34);
    generator.set_position(5);
    (generator, Model { seed: 12, stream: 34, position: 8 })
}

fn permutation(model: &mut Model, len: u64) -> Vec<i64> {
    let keys = [(); 24].map(|()| model.word());
    let bits = (8..).find(|bits| 1 << bits >= len).unwrap_or(64u32);
    let (lows, highs) = (1u64 << bits.div_ceil(2), 1u64 << (bits / 2));
    let mix = |half: u64, key: u32| {
        let a = (half as u32 ^ key).wrapping_mul(0xd251_1f53);
        let b = (a ^ (a >> 15)).wrapping_mul(0xcd9e_8d57);
        u64::from(b ^ (b >> 16))
    };
    let cipher = |value: &u64| {
        let (mut high, mut low) = (value / lows, value % lows);
        for keys in keys.chunks(2) {
            high = (high + mix(low, keys[0])) % highs;
            low = (low + mix(high, keys[1])) % lows;
        }
        Some(high * lows + low)
    };
    let element = |i| std::iter::successors(Some(i), cipher).skip(1).find(|&value| value < len);
    (0..len).filter_map(element).map(|value| value as i64).collect()
}

#[test]
fn a_permutation_is_the_documented_one() -> Result<()> {
    for len in [1, 2, 3, 256, 257, 1000, 20_001] {
        let (start, mut model) = pair();
        let want = permutation(&mut model, len as u64);
        let mut sorted = want.clone();
        sorted.sort();
        assert!(sorted.into_iter().eq(0..len as i64));
        for device in &*DEVICES {
            let mut generator = start.clone();
            assert!(generator.permutation(device, len)?.as_slice()? == want, "{len} on {device:?}");
            assert_eq!(generator.position(), model.position);
        }
    }
    Ok(())
}

fn orders(len: usize, count: usize) -> Result<Vec<Vec<i64>>> {
    let (mut generator, cpu) = (Generator::new(1), Device::cpu());
    (0..count).map(|_| generator.permutation(&cpu, len)?.to_vec()).collect()
}

#[test]
fn every_order_is_as_likely_as_any_other() -> Result<()> {
    let rank = |order: &Vec<i64>| {
        let later_and_less = |i: usize| order[i..].iter().filter(|&&x| x < order[i]).count();
        (0..5).fold(0, |rank, i| rank * (5 - i) + later_and_less(i))
    };
    let all = orders(5, 6000)?;
    // The usual faulty shuffle swaps each element with any other.
    let faulty = (0..6000).map(|draws: usize| {
        let mut order = Vec::from_iter(0..5);
        (0..5).for_each(|i| order.swap(i, draws / 5usize.pow(i as u32) % 5));
        rank(&order)
    });
    assert_verdicts(evenness(120, all.iter().map(rank)), [evenness(120, faulty)]);
    Ok(())
}

#[test]
fn neighbours_go_to_unrelated_places() -> Result<()> {
    let all = orders(1024, 100)?;
    let pairs = || {
        all.iter()
            .flat_map(|order| order.chunks(2))
            .map(|pair| [pair[0], pair[1]].map(|x| x as usize))
    };
    let wrong = evenness(1023, pairs().map(|[a, b]| a.abs_diff(b) - 1));
    assert_verdicts(evenness(1023, pairs().map(|[a, b]| (a ^ b) - 1)), [wrong]);
    assert_verdicts(evenness(1023, pairs().map(|[a, b]| (1024 + a - b) % 1024 - 1)), [wrong]);
    Ok(())
}

#[test]
fn a_class_is_the_documented_one() -> Result<()> {
    let weights = Vec::from_iter((0..3000).map(|i| f64::from(i * i % 7) * 1e300));
    let (start, mut model) = pair();
    let mut want = Vec::new();
    for row in weights.chunks(5) {
        let top = row.iter().copied().fold(0.0, f64::max);
        let whole = Vec::from_iter(row.iter().map(|weight| (weight / top * 2f64.powi(59)) as u128));
        for _ in 0..33 {
            let target = (u128::from(model.pair()) * whole.iter().sum::<u128>()) >> 64;
            want.extend(
                (0..5).find(|&class| whole[..=class as usize].iter().sum::<u128>() > target),
            );
        }
    }
    for device in &*DEVICES {
        let (mut generator, weights) =
            (start.clone(), View::from_slice([600, 5], &weights)?.to_device(device)?);
        assert!(generator.categorical(weights, 33)?.as_slice()? == want, "{device:?}");
        assert_eq!(generator.position(), model.position.next_multiple_of(4));
    }
    Ok(())
}

#[test]
fn classes_come_in_proportion_to_their_weights() -> Result<()> {
    let weights = View::from_slice([5], &[0.0f32, 2.0, 5.0, 3.0, 0.0])?;
    let mut counts = [0; 5];
    Generator::new(1)
        .categorical(weights, 200_000)?
        .iter()?
        .for_each(|class| counts[class as usize] += 1);
    assert_eq!([counts[0], counts[4]], [0, 0]);
    assert_verdicts(
        p_value(&counts[1..4], &[0.2, 0.5, 0.3]),
        [p_value(&counts[1..4], &[0.2, 0.49, 0.31])],
    );
    Ok(())
}

#[test]
fn bad_weights_are_named_and_leave_the_generator_alone() -> Result<()> {
    let mut generator = Generator::new(1);
    let want = "categorical: row 1 of the weights [2, 2] has one that is negative or not finite, or none above zero";
    for bad in [-1.0, 0.0, f32::NAN, f32::INFINITY] {
        let weights = [-0.0, 1.0, 0.0, bad];
        assert_eq!(
            message(InvalidArgument, generator.categorical(View::from_slice([2, 2], &weights)?, 1)),
            want
        );
    }
    let empty = generator.categorical(View::<f32>::from_slice([2, 0], &[])?, 1);
    assert_eq!(message(Shape, empty), "categorical: the weights [2, 0] have no class to draw");
    assert_eq!(generator.position(), 0);
    Ok(())
}
