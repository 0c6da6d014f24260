//! Chi-squared tests. Each passes the right parameters and, on the same words, fails wrong ones.

use statrs::distribution::{ChiSquared, ContinuousCDF, Gamma};
use tensor_core::{Device, Element, Float, bf16, f16};
use tensor_rand::{Fan, Generator, Init, Normal, TruncatedNormal, Uniform};

use crate::model::{Law, limits};
use crate::{Drawn, drawn, sample, widened};

const N: usize = 1 << 19;

/// The chance of counts at least this far from the probabilities.
pub fn p_value(counts: &[usize], probabilities: &[f64]) -> f64 {
    let total = counts.iter().sum::<usize>() as f64;
    let terms = counts.iter().zip(probabilities).map(|(&count, probability)| {
        let expected = probability * total;
        assert!(expected >= 5.0, "a bin expects only {expected}");
        (count as f64 - expected).powi(2) / expected
    });
    ChiSquared::new(counts.len() as f64 - 1.0).unwrap().sf(terms.sum())
}

/// The p-value for `bins` that are equally likely.
pub fn evenness(bins: usize, draws: impl IntoIterator<Item = usize>) -> f64 {
    let mut counts = vec![0; bins];
    draws.into_iter().for_each(|bin| counts[bin] += 1);
    p_value(&counts, &vec![1.0 / bins as f64; bins])
}

#[track_caller]
pub fn assert_verdicts(right: f64, wrong: impl IntoIterator<Item = f64>) {
    assert!(right > 1e-4, "the right parameters have p = {right:e}");
    for (i, wrong) in wrong.into_iter().enumerate() {
        assert!(wrong < 1e-9, "wrong parameters {i} have p = {wrong:e}");
    }
}

/// The first sample follows `cdf` in the bins that `edges` part, and no other does.
#[track_caller]
fn assert_fit<const K: usize>(edges: &[f64], cdf: impl Fn(f64) -> f64, samples: [Vec<f64>; K]) {
    let below: Vec<_> =
        [0.0].into_iter().chain(edges.iter().map(|&x| cdf(x))).chain([1.0]).collect();
    let probabilities: Vec<_> = below.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let p = samples.map(|sample| {
        let mut counts = vec![0; probabilities.len()];
        sample.iter().for_each(|x| counts[edges.partition_point(|edge| edge <= x)] += 1);
        p_value(&counts, &probabilities)
    });
    assert_verdicts(p[0], p[1..].iter().copied());
}

/// Edges between 32 bins, each moved to where rounding to `T` changes.
fn edges<T: Element>(from: f64, to: f64) -> Vec<f64> {
    let edge = |i| {
        let x = from + (to - from) * f64::from(i) / 32.0;
        limits::<T>(f64::MIN, x).unwrap()[1]
            .midpoint(limits::<T>(x.next_up(), f64::MAX).unwrap()[0])
    };
    (1..32).map(edge).collect()
}

fn phi(z: f64) -> f64 {
    libm::erfc(-z / 2f64.sqrt()) / 2.0
}

#[test]
fn uniform_floats_fit() {
    fn check<T: Float>() {
        let draw = |(low, high)| sample::<T>(&[N], Uniform::new(low, high).unwrap());
        let samples = [(-1.0, 3.0), (-1.0, 3.02), (-0.98, 3.0)].map(draw);
        assert_fit(&edges::<T>(-1.0, 3.0), |x| (x + 1.0) / 4.0, samples);
    }
    check::<f32>();
    check::<f64>();
    check::<f16>();
    check::<bf16>();
}

#[test]
fn normals_fit() {
    fn check<T: Float>() {
        let draw = |(mean, deviation)| sample::<T>(&[N], Normal::new(mean, deviation).unwrap());
        let samples = [(1.0, 2.0), (1.04, 2.0), (1.0, 2.03)].map(draw);
        assert_fit(&edges::<T>(-6.0, 8.0), |x| phi((x - 1.0) / 2.0), samples);
    }
    check::<f32>();
    check::<f64>();
    check::<f16>();
    check::<bf16>();
}

#[test]
fn both_tails_of_the_normal_have_their_weight() {
    fn check<T: Float>() {
        let draw = |deviation| sample::<T>(&[1 << 22], Normal::new(0.0, deviation).unwrap());
        let clipped = |sample: &[f64]| sample.iter().map(|x| x.clamp(-3.9, 3.9)).collect();
        let right = draw(1.0);
        let (clipped, edges) = (clipped(&right), [-4.5, -4.0, -3.5, -3.0, 3.0, 3.5, 4.0, 4.5]);
        assert_fit(&edges, phi, [right, clipped, draw(1.01)]);
    }
    check::<f32>();
    check::<f64>();
}

/// The normal of mean 1 and deviation 2, cut at `low` and `high`.
fn truncated_cdf(low: f64, high: f64) -> impl Fn(f64) -> f64 {
    // The tail that the interval lies in keeps its digits.
    let tail = move |x: f64| phi((x - 1.0) / if low > 1.0 { -2.0 } else { 2.0 });
    move |x| (tail(x) - tail(low)) / (tail(high) - tail(low))
}

fn truncated<T: Float>((mean, deviation, low, high): (f64, f64, f64, f64)) -> Vec<f64> {
    let sample = sample::<T>(&[N], TruncatedNormal::new(mean, deviation, low, high).unwrap());
    assert!(sample.iter().all(|x| (low..=high).contains(x)));
    sample
}

#[test]
fn truncated_normals_fit() {
    fn check<T: Float>(low: f64, high: f64) {
        let laws = [(1.0, 2.0, low, high), (1.06, 2.0, low, high), (1.0, 2.06, low, high)];
        assert_fit(&edges::<T>(low, high), truncated_cdf(low, high), laws.map(truncated::<T>));
    }
    check::<f32>(-3.0, 5.0);
    check::<f64>(-4.0, 3.0);
    check::<f16>(0.0, 7.0);
    check::<bf16>(-3.0, 5.0);
}

#[test]
fn truncated_normals_fit_far_in_either_tail() {
    // At 6, 20 and 35.5 deviations, with bins over the first six mean excesses.
    for (low, high, from, to) in
        [(13.0, f64::MAX, 13.0, 15.0), (-50.0, -39.0, -39.6, -39.0), (72.0, 99.0, 72.0, 72.35)]
    {
        let samples = [(1.0, 2.0, low, high), (1.0, 2.03, low, high)].map(truncated::<f64>);
        assert_fit(&edges::<f64>(from, to), truncated_cdf(low, high), samples);
    }
}

#[test]
fn very_narrow_truncated_normals_are_flat() {
    for (low, width) in [(1.0, 4e-9), (1.0 - 2e-9, 4e-9), (-3.0, 4e-9), (61.0, 1e-8)] {
        let (high, short) = (low + width, low + 0.995 * width);
        let samples = [(1.0, 2.0, low, high), (1.0, 2.0, low, short)].map(truncated::<f64>);
        assert_fit(&edges::<f64>(low, high), |x| (x - low) / (high - low), samples);
    }
}

#[test]
fn initialisers_fit_the_formulas_of_pytorch() {
    // A convolution with 64 inputs, 96 outputs and a 9 x 9 field.
    let (shape, fan_in, fan_out) = ([96, 64, 9, 9], 5184f64, 7776f64);
    let draw =
        |init: Init, gain: f64| [init, init.gain(1.02 * gain)].map(|i| sample::<f32>(&shape, i));
    let relu = 2f64.sqrt();
    for (init, gain, bound) in [
        (Init::xavier_uniform(), 1.0, (6.0 / (fan_in + fan_out)).sqrt()),
        (Init::kaiming_uniform(), relu, (6.0 / fan_in).sqrt()),
        (Init::lecun_uniform(), 1.0, (3.0 / fan_in).sqrt()),
        (Init::kaiming_uniform().leaky_relu(5f64.sqrt()), 3f64.sqrt().recip(), 1.0 / fan_in.sqrt()),
    ] {
        assert_fit(&edges::<f32>(-bound, bound), |x| (x / bound + 1.0) / 2.0, draw(init, gain));
    }
    for (init, gain, deviation) in [
        (Init::xavier_normal(), 1.0, (2.0 / (fan_in + fan_out)).sqrt()),
        (Init::kaiming_normal(), relu, (2.0 / fan_in).sqrt()),
        (Init::kaiming_normal().fan(Fan::Out), relu, (2.0 / fan_out).sqrt()),
        (Init::lecun_normal(), 1.0, (1.0 / fan_in).sqrt()),
    ] {
        let edges = edges::<f32>(-3.5 * deviation, 3.5 * deviation);
        assert_fit(&edges, |x| phi(x / deviation), draw(init, gain));
    }
}

#[test]
fn a_distribution_of_rand_distr_fits() {
    let draw = |(shape, scale)| {
        let gamma = rand_distr::Gamma::<f32>::new(shape, scale).unwrap();
        let tensor = Generator::new(1).tensor_with(&Device::cpu(), [N], gamma).unwrap();
        widened::<f32>(tensor.as_slice().unwrap())
    };
    let (gamma, samples) = (Gamma::new(2.0, 0.5).unwrap(), [(2.0, 2.0), (2.04, 2.0), (2.0, 2.04)]);
    assert_fit(&edges::<f32>(0.0, 20.0), |x| gamma.cdf(x), samples.map(draw));
}

fn from_seed_one<T: Drawn>(law: Law) -> Vec<T> {
    drawn(&mut Generator::new(1), law, N).unwrap()
}

#[test]
fn bernoulli_fits() {
    for (right, wrong) in [(0.3, 0.306), (0.001, 0.0014), (0.999, 0.9986)] {
        let samples = [right, wrong].map(|p| widened(&from_seed_one::<bool>(Law::Bernoulli(p))));
        assert_fit(&[0.5], |_| 1.0 - right, samples);
    }
}

#[test]
fn integers_fit() {
    fn check<T: Drawn>(least: i64) {
        let draw = |most| widened(&from_seed_one::<T>(Law::Integers { least, most }));
        let edges: Vec<_> = (1..200).map(|i| (least + i) as f64).collect();
        let samples = [199, 198, 200].map(|span| draw(least + span));
        assert_fit(&edges, |x| (x - least as f64) / 200.0, samples);
    }
    check::<i8>(-128);
    check::<u8>(55);
    check::<i32>(-100);
    check::<u32>(4_000_000_000);
    check::<i64>(-1 << 40);
}

#[test]
fn integers_have_no_bias_where_a_third_of_the_words_are_spare() {
    // Without redrawing, every second value would have two words and the others one.
    let count = (1u128 << 65) / 3;
    let offsets = |most: i64| {
        let elements = from_seed_one::<i64>(Law::Integers { least: i64::MIN, most });
        elements.into_iter().map(|x| u128::from(x.abs_diff(i64::MIN)))
    };
    let bin = |offset: u128| (offset * 8 / count * 4 + offset % 4) as usize;
    let right = evenness(32, offsets((i128::from(i64::MIN) + count as i128 - 1) as i64).map(bin));
    let multiplied = evenness(32, offsets(i64::MAX).map(|word| bin((word * count) >> 64)));
    let remainders = evenness(32, offsets(i64::MAX).map(|word| bin(word % count)));
    assert_verdicts(right, [multiplied, remainders]);
}
