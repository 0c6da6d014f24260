//! Bad input is an error with its values, and changes nothing.

use std::fmt::Debug;

use rand::Rng;
use tensor_core::{Cpu, Device, Element, ErrorKind, Result, SharedTensor, Tensor, bf16, f16};
use tensor_rand::{
    Bernoulli, Distribution, Fan, Generator, Init, Normal, TruncatedNormal, Uniform, UniformInt,
};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

#[track_caller]
pub fn message(kind: ErrorKind, result: Result<impl Debug>) -> String {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    error.to_string()
}

#[track_caller]
fn invalid(result: Result<impl Debug>) -> String {
    message(ErrorKind::InvalidArgument, result)
}

/// One that is part of the way through a block, so that rounding up would show.
fn started() -> Generator {
    let mut generator = Generator::new(5);
    generator.next_u32();
    generator
}

/// The error of a fill, which leaves each kind of destination and the generator as they were.
#[track_caller]
fn refusal<T: Element>(shape: &[usize], distribution: impl Distribution<T>) -> Result<()> {
    let (cpu, mut generator) = (Cpu::builder().build().unwrap(), started());
    let before =
        Tensor::from_vec(&cpu, shape, vec![7.cast::<T>(); shape.iter().product()]).unwrap();
    let (mut tensor, mut shared) = (before.clone(), SharedTensor::from(before.clone()));
    let allocations = cpu.stats().allocations;
    let error = generator.fill(&mut tensor, &distribution).unwrap_err();
    let others = [
        generator.fill(shared.write_only(&cpu).unwrap(), &distribution).unwrap_err(),
        generator.tensor(&cpu, shape, &distribution).unwrap_err(),
    ];
    assert_eq!(others.map(|other| other.to_string()), [error.to_string(), error.to_string()]);
    assert_eq!(cpu.stats().allocations, allocations);
    assert_eq!(tensor, before);
    assert_eq!(shared.read(&cpu).unwrap(), before);
    assert_eq!(generator, started());
    Err(error)
}

#[test]
fn a_negative_or_unbounded_deviation_or_mean_is_an_error() {
    for (mean, deviation) in [(0.5, -1.0), (0.5, NAN), (0.5, INF), (NAN, 1.0), (-INF, 1.0)] {
        let want = format!(
            "normal: the mean {mean:?} and the deviation {deviation:?} must be finite, and the \
             deviation not negative"
        );
        assert_eq!(invalid(Normal::new(mean, deviation)), want);
        let truncated = TruncatedNormal::new(mean, deviation, 0.0, 1.0);
        assert_eq!(invalid(truncated), format!("truncated {want}"));
    }
}

#[test]
fn empty_or_infinite_bounds_are_an_error() {
    let bounds =
        [(1.0, 1.0), (2.0, 1.0), (-0.0, 0.0), (0.0, INF), (-INF, 0.0), (NAN, 1.0), (0.0, NAN)];
    for (low, high) in bounds {
        let want =
            format!("the bounds {low:?} and {high:?} must be finite, and the first the lower");
        assert_eq!(invalid(Uniform::new(low, high)), format!("uniform: {want}"));
        let truncated = TruncatedNormal::new(0.0, 1.0, low, high);
        assert_eq!(invalid(truncated), format!("truncated normal: {want}"));
    }
    assert_eq!(invalid(UniformInt::new(3, 3)), "uniform: 3..3 is empty");
    assert_eq!(invalid(UniformInt::new(0, i64::MIN)), "uniform: 0..-9223372036854775808 is empty");
    assert_eq!(invalid(UniformInt::inclusive(3, 2)), "uniform: 3..=2 is empty");
}

#[test]
fn a_probability_outside_zero_to_one_is_an_error() {
    for probability in [-1e-300, 1f64.next_up(), NAN, INF] {
        let want = format!("bernoulli: the probability {probability:?} is not in [0, 1]");
        assert_eq!(invalid(Bernoulli::new(probability)), want);
    }
}

#[test]
fn a_truncation_that_f64_cannot_resolve_is_an_error() {
    for (deviation, low, high) in [
        (1.0, 36.1, 50.0),
        (1.0, -1e9, -36.1),
        (1.0, 0.0, 1e-10),
        (0.0, 1.0, 2.0),
        (5e-324, 1.0, 2.0),
    ] {
        let want = format!(
            "truncated normal: too little of the normal with mean 0.0 and deviation {deviation:?} \
             lies in [{low:?}, {high:?}]"
        );
        assert_eq!(invalid(TruncatedNormal::new(0.0, deviation, low, high)), want);
    }
    assert_eq!(
        invalid(TruncatedNormal::new(1e308, 1e308, -1e308, 1e308)),
        "truncated normal: the distance from the mean 1e308 to -1e308 is past the range of f64"
    );
}

#[test]
fn parameters_that_the_type_cannot_hold_are_refused() {
    let uniform = |low, high| Uniform::new(low, high).unwrap();
    let truncated = |mean, low, high| TruncatedNormal::new(mean, 1.0, low, high).unwrap();
    let integers = |low, high| UniformInt::new(low, high).unwrap();
    for (result, want) in [
        (refusal::<f16>(&[3], uniform(0.0, 7e4)), "uniform: 70000.0 is past the range of f16"),
        (refusal::<f32>(&[3], uniform(-1e39, 0.0)), "uniform: -1e39 is past the range of f32"),
        (
            refusal::<bf16>(&[3], uniform(257.0, 258.0)),
            "uniform: bf16 has no value in [257.0, 258.0)",
        ),
        (refusal::<f32>(&[3], uniform(-1e-60, 0.0)), "uniform: f32 has no value in [-1e-60, 0.0)"),
        (
            refusal::<f16>(&[3], Normal::new(0.0, 1e5).unwrap()),
            "normal: 100000.0 is past the range of f16",
        ),
        (
            refusal::<f16>(&[3], truncated(1e5, 0.0, 1e6)),
            "truncated normal: 100000.0 is past the range of f16",
        ),
        (
            refusal::<bf16>(&[3], truncated(257.0, 256.5, 257.5)),
            "truncated normal: bf16 has no value in [256.5, 257.5]",
        ),
        (refusal::<i8>(&[3], integers(0, 129)), "uniform: 0..=128 is past the range of i8"),
        (refusal::<u8>(&[3], integers(0, 257)), "uniform: 0..=256 is past the range of u8"),
        (refusal::<u32>(&[3], integers(-1, 5)), "uniform: -1..=4 is past the range of u32"),
        (
            refusal::<i32>(&[3], integers(0, 1 << 32)),
            "uniform: 0..=4294967295 is past the range of i32",
        ),
    ] {
        assert_eq!(invalid(result), want);
    }
}

#[test]
fn an_initialiser_needs_a_fan_and_a_gain() {
    for shape in [&[][..], &[5], &[0]] {
        assert_eq!(
            message(ErrorKind::Shape, refusal::<f32>(shape, Init::xavier_uniform())),
            format!("init: shape {shape:?} has no fan: weights have two axes or more")
        );
    }
    for gain in [-1.0, NAN, INF] {
        assert_eq!(
            invalid(refusal::<f32>(&[2, 3], Init::kaiming_normal().gain(gain))),
            format!("init: the gain {gain:?} must be finite and not negative")
        );
    }
}

#[test]
fn a_tensor_that_cannot_be_allocated_leaves_the_generator() {
    let (cpu, mut generator) = (Cpu::builder().memory_limit(1000).build().unwrap(), started());
    let (init, unit) = (Init::lecun_normal(), rand::distr::StandardUniform);
    for (shape, kind) in
        [([9, 9, 9], ErrorKind::OutOfMemory), ([usize::MAX; 3], ErrorKind::Overflow)]
    {
        message(kind, generator.tensor::<f32>(&cpu, shape, init));
        message(kind, generator.tensor_with::<f32>(&cpu, shape, unit));
    }
    assert_eq!(generator, started());
}

#[test]
fn empty_tensors_are_ordinary_and_take_no_words() {
    let (cpu, mut generator) = (Device::cpu(), started());
    for shape in [&[0, 0][..], &[0, 3], &[3, 0], &[2, 3, 0], &[0, 1, 1 << 15, 1 << 15]] {
        let mut x: Tensor<f32> = generator.tensor(&cpu, shape, Init::kaiming_uniform()).unwrap();
        assert_eq!(x.shape(), shape);
        generator.fill(x.view_mut().t(), Init::xavier_normal().fan(Fan::Out)).unwrap();
        generator.fill(&mut x, Uniform::new(0.0, 1.0).unwrap()).unwrap();
        generator.fill(&mut x, Normal::new(0.0, 1.0).unwrap()).unwrap();
        generator.fill(&mut x, TruncatedNormal::new(0.0, 1.0, -2.0, 2.0).unwrap()).unwrap();
        generator.fill(&mut x, Bernoulli::new(0.5).unwrap()).unwrap();
        generator.fill_with(&mut x, rand_distr::StandardNormal).unwrap();
        generator.tensor::<i64>(&cpu, shape, UniformInt::new(0, 9).unwrap()).unwrap();
    }
    assert_eq!(generator, started());
}

#[test]
fn a_damaged_state_is_an_error() {
    let saved = started().to_bytes();
    let damaged = |bytes: &[u8]| message(ErrorKind::Format, Generator::from_bytes(bytes));
    let not_a_state = |len| {
        format!("generator: these {len} bytes are not a state, which is 32 that start with PHILOX")
    };
    for len in (0..=64).filter(|&len| len != 32) {
        assert_eq!(damaged(&saved.repeat(2)[..len]), not_a_state(len));
    }
    for place in 0..8 {
        let mut bytes = saved.clone();
        bytes[place] ^= 3;
        let newer = "generator: the state has format 2, and this library reads 1";
        assert_eq!(damaged(&bytes), if place == 7 { newer.to_owned() } else { not_a_state(32) });
    }
}
