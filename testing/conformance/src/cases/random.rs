//! A seed gives the CPU's bits.

use rand::RngExt;
use tensor_core::ErrorKind::InvalidArgument;
use tensor_core::{DType, Device, Element, Float, Result, with_element, with_float};
use tensor_rand::{
    Bernoulli, Distribution, Generator, Init, Normal, TruncatedNormal, Uniform, UniformInt,
};

use crate::compare::{FLOATS, TYPES, assert_same, bits, fails_saying, traffic};
use crate::placed::{Placed, Placer};
use crate::target::{Target, host};

cases! {
    Nothing => [
        floats_have_the_cpus_bits for FLOATS,
        integers_have_the_cpus_bits,
        coin_flips_have_the_cpus_bits for TYPES,
        many_elements_have_the_cpus_bits,
        permutations_have_the_cpus_bits,
        classes_have_the_cpus_bits for FLOATS,
    ];
}

/// The position of the generator, and the shape to draw.
type Draw = (u64, [usize; 2]);

/// From the start and from inside a block, then across the ends of the counter's low word and of
/// the stream.
const DRAWS: [Draw; 6] = [
    (0, [61, 67]),
    (6, [1, 1]),
    (8, [0, 3]),
    ((4 << 32) - 41, [7, 9]),
    (u64::MAX - 41, [7, 9]),
    (u64::MAX, [1, 3]),
];

/// Draws a tensor, then goes on into its transpose.
fn agree<T: Element>(
    device: &Device,
    draws: &[Draw],
    distribution: impl Distribution<T> + std::fmt::Debug,
) -> Result<()> {
    for &(position, shape) in draws {
        let draw = |device: &Device| {
            let mut generator =
                Generator::with_stream(0xfedc_ba98_7654_3210, 0x8000_0001_0000_0003);
            generator.set_position(position);
            let before = traffic(device);
            let packed = generator.tensor(device, shape, &distribution)?;
            let mut turned = packed.try_clone()?;
            generator.fill(turned.view_mut().t(), &distribution)?;
            assert_eq!(traffic(device), before);
            Result::<_>::Ok([bits(packed)?, bits(turned)?, vec![generator.position()]].concat())
        };
        let case = format!("{distribution:?} of {} {shape:?} at {position}", T::DTYPE);
        assert_same(&draw(device)?, &draw(&host())?, &case);
    }
    Ok(())
}

fn floats_have_the_cpus_bits(target: Target, dtype: DType) -> Result<()> {
    with_float!(dtype, T => floats::<T>(&target.open()?))
}

fn floats<T: Float>(device: &Device) -> Result<()> {
    for [low, high] in [[0.0, 1.0], [-6e4, 6e4], [1.0, 1.02], [-1e-6, 0.0], [0.0, 1e-39]] {
        agree::<T>(device, &DRAWS, Uniform::new(low, high)?)?;
    }
    for [mean, deviation] in [[0.0, 1.0], [-3.0, 0.02], [2.5, 0.0], [0.0, 4e4], [0.0, 1e-39]] {
        agree::<T>(device, &DRAWS, Normal::new(mean, deviation)?)?;
    }
    for [low, high] in [[-2.0, 2.0], [0.0, f64::MAX], [5.0, 6.0], [-31.0, -30.0], [0.1, 0.11]] {
        agree::<T>(device, &DRAWS, TruncatedNormal::new(0.0, 1.0, low, high)?)?;
    }
    agree::<T>(device, &DRAWS[..1], TruncatedNormal::new(1.0, 0.0, 0.0, 2.0)?)?;
    agree::<T>(device, &DRAWS[..1], Init::xavier_uniform())?;
    agree::<T>(device, &DRAWS[..1], Init::kaiming_normal())
}

fn integers_have_the_cpus_bits(target: Target) -> Result<()> {
    let device = &target.open()?;
    integers::<i8>(device, -128, 127)?;
    integers::<u8>(device, 0, 255)?;
    integers::<u32>(device, 0, u32::MAX.into())?;
    integers::<i32>(device, i32::MIN.into(), i32::MAX.into())?;
    integers::<i64>(device, i64::MIN, i64::MAX)
}

/// A range of just over half the type's is the one whose draws are most often rejected.
fn integers<T: Element>(device: &Device, least: i64, most: i64) -> Result<()>
where
    UniformInt: Distribution<T>,
{
    for [low, high] in [[least, most], [least, least.midpoint(most) + 2], [3, 9], [most, most]] {
        agree::<T>(device, &DRAWS, UniformInt::inclusive(low, high)?)?;
    }
    Ok(())
}

fn coin_flips_have_the_cpus_bits(target: Target, dtype: DType) -> Result<()> {
    let device = &target.open()?;
    for probability in [0.0, 0.3, 1.0] {
        with_element!(dtype, T => agree::<T>(device, &DRAWS, Bernoulli::new(probability)?))?;
    }
    Ok(())
}

/// They also reach the tails of the normal distribution.
fn many_elements_have_the_cpus_bits(target: Target) -> Result<()> {
    let (device, draws) = (&target.open()?, &[(0, [3, target.many_elements().div_ceil(3)])]);
    agree::<f32>(device, draws, Normal::new(0.0, 1.0)?)?;
    agree::<f64>(device, draws, Normal::new(0.0, 1.0)?)?;
    agree::<u32>(device, draws, UniformInt::new(0, 1000)?)
}

fn permutations_have_the_cpus_bits(target: Target) -> Result<()> {
    let device = &target.open()?;
    for len in [0, 1, 2, 255, 256, 257, 5000, 40_000] {
        let draw =
            |device: &Device| bits(Generator::with_stream(len as u64, 3).permutation(device, len)?);
        assert_same(&draw(device)?, &draw(&host())?, &format!("a permutation of {len}"));
    }
    Ok(())
}

fn classes_have_the_cpus_bits(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let draw = |weights: &Placed, count| with_float!(dtype, T => bits(Generator::new(11).categorical(weights.view::<T>(), count)?));
    for (shape, count) in
        [(&[1][..], 3), (&[3, 2, 5], 7), (&[300, 33], 1), (&[2, 9000], 1501), (&[0, 4], 2)]
    {
        let weights = placer.any(shape, |rng, _| rng.random_range(-9.0..2.0f64).exp())?;
        assert_same(
            &draw(&weights, count)?,
            &draw(&weights.moved_to(&host())?, count)?,
            &format!("{weights:?}"),
        );
    }
    for bad in [-1.0, f64::NAN, f64::INFINITY] {
        let weight = |_: &mut _, i: usize| if i % 1000 == 999 && i > 1000 { bad } else { 1.0 };
        let weights = placer.operand(dtype, &[9, 500], crate::placed::Form::Rows, &weight)?;
        fails_saying(draw(&weights, 2), InvalidArgument, &["row 3 of the weights [9, 500]"]);
    }
    Ok(())
}
