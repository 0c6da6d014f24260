//! Values that no later version may change. A failure here is never a reason to record them again.

use std::fmt::Write;

use rand::{Rng, SeedableRng};
use tensor_core::{Device, Element, Tensor, ViewMut, bf16, f16};
use tensor_rand::{Generator, Init};

use crate::model::{Law, Model};
use crate::{DEVICES, Drawn, assert_same, bits, drawn};

const SEED: u64 = 0x0123_4567_89ab_cdef;
const STREAM: u64 = 0xfedc_ba98_7654_3210;
/// Enough for 7 threads, and no whole number of chunks.
const SHAPE: [usize; 3] = [7, 113, 127];
const LEN: usize = SHAPE[0] * SHAPE[1] * SHAPE[2];

fn generator() -> Generator {
    Generator::with_stream(SEED, STREAM)
}

/// A line of `recorded.txt`: the first elements, and FNV-1a of them all.
fn line<T: Element>(name: &str, elements: &[T]) -> String {
    let bytes = bits(elements).into_iter().flat_map(u64::to_le_bytes);
    let sum = bytes.fold(0xcbf2_9ce4_8422_2325u64, |sum, byte| {
        (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    let mut line = format!("{name} {}:", T::DTYPE);
    elements[..3].iter().for_each(|x| write!(line, " {x}").unwrap());
    format!("{line}, {sum:016x}")
}

#[track_caller]
fn assert_recorded<T: Element>(name: &str, elements: &[T]) {
    let line = line(name, elements);
    assert!(include_str!("recorded.txt").lines().any(|l| l == line), "not recorded: {line}");
}

/// The shape of a tensor, and how to make a view of `SHAPE` from it.
type Window<T> = ([usize; 3], fn(ViewMut<'_, T>) -> tensor_core::Result<ViewMut<'_, T>>);

fn windows<T: Element>() -> [Window<T>; 5] {
    [
        (SHAPE, |view| Ok(view)),
        ([7, 127, 113], |view| view.permute([0, 2, 1])),
        ([127, 113, 7], |view| view.permute([2, 1, 0])?.flip(1)),
        ([7, 113, 130], |view| view.slice(2, 1..128)),
        ([7, 113, 254], |view| view.slice_step(2, .., -2)),
    ]
}

fn check<T: Drawn>(name: &str, law: Law) {
    let want = Model { seed: SEED, stream: STREAM, position: 0 }.fill::<T>(law, LEN).unwrap();
    assert_recorded(name, &want);
    let guard = 77.cast::<T>();
    for (shape, window) in windows::<T>() {
        let blank = |device| Tensor::from_vec(device, shape, vec![guard; shape.iter().product()]);
        let mut expected = blank(&DEVICES[0]).unwrap();
        let mut view = window(expected.view_mut()).unwrap();
        view.iter_mut().unwrap().zip(&want).for_each(|(to, from)| *to = *from);
        for device in DEVICES.iter() {
            let mut got = blank(device).unwrap();
            T::fill(&mut generator(), window(got.view_mut()).unwrap(), law).unwrap();
            let case = format!("{name} in {shape:?} on {:?}", device.as_cpu());
            assert_same(got.as_slice().unwrap(), expected.as_slice().unwrap(), &case);
        }
    }
}

fn check_floats(name: &str, law: Law) {
    check::<f32>(name, law);
    check::<f64>(name, law);
    check::<f16>(name, law);
    check::<bf16>(name, law);
}

#[test]
fn uniform_streams_are_as_recorded_everywhere() {
    check_floats("uniform", Law::Uniform { low: -0.3, high: 1.7 });
}

#[test]
fn normal_streams_are_as_recorded_everywhere() {
    check_floats("normal", Law::Normal { mean: 0.1, deviation: 1.3 });
}

#[test]
fn truncated_normal_streams_are_as_recorded_everywhere() {
    let between = |low, high| Law::Truncated { mean: 0.1, deviation: 1.3, low, high };
    check_floats("truncated", between(-3.0, 2.5));
    check::<f64>("truncated far", between(8.0, 20.0));
}

#[test]
fn integer_streams_are_as_recorded_everywhere() {
    check::<u8>("integers", Law::Integers { least: 3, most: 200 });
    check::<i32>("integers", Law::Integers { least: -1000, most: 1000 });
    check::<u32>("integers", Law::Integers { least: 0, most: 3_000_000_000 });
    check::<i64>("integers", Law::Integers { least: i64::MIN, most: i64::MAX });
    check::<i64>("integers redrawn", Law::Integers { least: i64::MIN, most: 12_345 });
}

#[test]
fn bernoulli_streams_are_as_recorded_everywhere() {
    check::<bool>("bernoulli", Law::Bernoulli(0.3));
    check::<f16>("bernoulli", Law::Bernoulli(0.3));
    check::<f32>("bernoulli", Law::Bernoulli(0.3));
    check::<i64>("bernoulli", Law::Bernoulli(0.3));
}

#[test]
fn initialisers_are_as_recorded_everywhere() {
    for (name, init) in [
        ("xavier uniform", Init::xavier_uniform()),
        ("xavier normal", Init::xavier_normal()),
        ("kaiming uniform", Init::kaiming_uniform()),
        ("kaiming normal", Init::kaiming_normal()),
        ("lecun uniform", Init::lecun_uniform()),
        ("lecun normal", Init::lecun_normal()),
    ] {
        let doubles: Tensor<f64> = generator().tensor(&Device::cpu(), SHAPE, init).unwrap();
        assert_recorded(name, doubles.as_slice().unwrap());
        for device in DEVICES.iter() {
            let mut w: Tensor<f32> = generator().tensor(device, SHAPE, init).unwrap();
            assert_recorded(name, w.as_slice().unwrap());
            // The fans are those of the view's shape, whatever lies beneath it.
            w.set_shape([127, 113, 7]).unwrap();
            let mut view = w.view_mut().permute([2, 1, 0]).unwrap();
            generator().fill(&mut view, init).unwrap();
            assert_recorded(name, &view.to_vec().unwrap());
        }
    }
}

#[test]
fn words_and_splits_are_as_recorded() {
    fn thousand<T>(mut next: impl FnMut(&mut Generator) -> T) -> Vec<T> {
        let mut generator = generator();
        (0..1000).map(|_| next(&mut generator)).collect()
    }
    assert_recorded("next_u32", &thousand(Generator::next_u32));
    assert_recorded("next_u64", &thousand(|generator| generator.next_u64() as i64));
    let bytes = thousand(|generator| {
        let mut bytes = [0; 7];
        generator.fill_bytes(&mut bytes);
        bytes
    });
    assert_recorded("fill_bytes", bytes.as_flattened());
    let splits = thousand(Generator::split);
    let splits = splits.iter().flat_map(|child| [child.seed(), child.stream(), child.position()]);
    assert_recorded("split", &splits.map(|x| x as i64).collect::<Vec<_>>());
}

#[test]
fn seed_zero_starts_with_the_published_block() {
    let mut generator = Generator::seed_from_u64(0);
    let words = [(); 4].map(|()| generator.next_u32());
    assert_eq!(words, [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
}

#[test]
fn seeds_of_rand_name_the_seed_and_the_stream() {
    assert_eq!(Generator::seed_from_u64(SEED), Generator::with_stream(SEED, 0));
    assert_eq!(Generator::new(SEED), Generator::with_stream(SEED, 0));
    let bytes = *b"\xef\xcd\xab\x89\x67\x45\x23\x01\x10\x32\x54\x76\x98\xba\xdc\xfe";
    assert_eq!(Generator::from_seed(bytes), generator());
}

#[test]
fn a_saved_state_has_the_recorded_bytes_and_goes_on_where_it_stopped() {
    let saved = b"PHILOX\0\x01\xef\xcd\xab\x89\x67\x45\x23\x01\x10\x32\x54\x76\x98\xba\xdc\xfe\
        \x05\x01\0\0\0\0\0\x80";
    let mut generator = generator();
    generator.set_position(0x8000_0000_0000_0104);
    generator.next_u32();
    assert_eq!(generator.to_bytes(), saved);
    let rest = |generator: &mut Generator| {
        (generator.next_u64(), drawn::<bool>(generator, Law::Bernoulli(0.5), 99).unwrap())
    };
    assert_eq!(rest(&mut Generator::from_bytes(saved).unwrap()), rest(&mut generator));
}

/// Release `c26c4c4` drew 37 standard normals from seed 2026, saved its generator, and drew 37 more.
#[test]
fn a_seed_and_a_saved_generator_give_what_an_earlier_release_stored() {
    let saved = include_bytes!("../fixtures/c26c4c4/generator.bin");
    let draw = |generator: &mut Generator| {
        let normals = drawn(generator, Law::Normal { mean: 0.0, deviation: 1.0 }, 37).unwrap();
        Vec::from_iter(normals.into_iter().flat_map(f32::to_le_bytes))
    };
    let mut seeded = Generator::new(2026);
    assert_eq!(draw(&mut seeded), include_bytes!("../fixtures/c26c4c4/before.f32"));
    assert_eq!(seeded.to_bytes(), saved);
    let mut restored = Generator::from_bytes(saved).unwrap();
    assert_eq!(draw(&mut restored), include_bytes!("../fixtures/c26c4c4/after.f32"));
}
