//! The crate gives the model's bits and positions.

use rand::{Rng, RngExt, SeedableRng};
use tensor_core::{Device, Element, Float, Tensor, ViewMut, bf16, f16};
use tensor_rand::{Fan, Generator, Init, TruncatedNormal};

use crate::model::{Law, Model};
use crate::{DEVICES, Drawn, assert_same};

/// Chooses the cases.
type Dice = rand::rngs::Xoshiro256PlusPlus;

fn pick<T: Copy>(dice: &mut Dice, choices: &[T]) -> T {
    choices[dice.random_range(..choices.len())]
}

fn state(generator: &Generator) -> Model {
    Model { seed: generator.seed(), stream: generator.stream(), position: generator.position() }
}

/// A generator from which `len` elements often cross a carry of the counter, or the stream's end.
fn start(dice: &mut Dice, len: usize) -> (Generator, Model) {
    let (anywhere, later_carry) = (dice.random(), dice.random::<u64>() << 34);
    let mark: u64 = pick(dice, &[0, 1 << 32, 1 << 34, later_carry, anywhere]);
    let reach = pick(dice, &[4, 400, len as u64, 2 * len as u64]);
    let mut generator = Generator::with_stream(dice.random(), dice.random());
    generator.set_position(mark.wrapping_sub(dice.random_range(0..=reach)));
    let model = state(&generator);
    (generator, model)
}

/// Lengths around those of vectors, of chunks (192 or 384) and of a thread's share (32 chunks).
fn length(dice: &mut Dice) -> usize {
    let mark = match dice.random_range(0..20) {
        0 => 6144 * dice.random_range(1..=5),
        1..8 => 192 * dice.random_range(1..=4),
        8..14 => 4 * dice.random_range(1..=25),
        _ => dice.random_range(4..1000),
    };
    mark + dice.random_range(0..=6usize) - 4
}

fn check<T: Drawn>(law: impl Fn(&mut Dice) -> Law) {
    let dice = &mut Dice::seed_from_u64(T::DTYPE as u64);
    let mut refused = 0;
    for _ in 0..200 {
        let (law, len) = (law(dice), length(dice));
        let (start, mut model) = start(dice, len);
        let want = model.fill::<T>(law, len);
        refused += usize::from(want.is_none());
        // The elements lie at any alignment, between guards.
        let (guard, offset) = (77.cast::<T>(), dice.random_range(1..20));
        for device in DEVICES.iter() {
            let case = format!("{len} of {law:?} from {start:?} on {:?}", device.as_cpu());
            let (mut generator, mut memory) = (start.clone(), vec![guard; offset + len + 64]);
            let to = ViewMut::from_slice([len], &mut memory[offset..][..len]).unwrap();
            let result = T::fill(&mut generator, to.on(device).unwrap(), law);
            assert_eq!(result.is_ok(), want.is_some(), "{result:?}: {case}");
            let mut expected = vec![guard; memory.len()];
            expected.splice(offset..offset + len, want.clone().unwrap_or(vec![guard; len]));
            assert_same(&memory, &expected, &case);
            assert_eq!(state(&generator), model, "{case}");
        }
    }
    assert!(refused < 100, "{refused} cases drew nothing");
}

/// `law` gets a size that suits the type, from that of its subnormals to near its largest.
fn check_floats(law: fn(&mut Dice, f64) -> Law) {
    let sized = |least: i32, most: i32| {
        move |dice: &mut Dice| {
            let any = dice.random_range(least..=most);
            let size = libm::exp2(pick(dice, &[least, most, 0, 0, any, any]).into());
            law(dice, size)
        }
    };
    check::<f32>(sized(-145, 122));
    check::<f64>(sized(-1040, 1017));
    check::<f16>(sized(-20, 9));
    check::<bf16>(sized(-130, 121));
}

fn around_zero(dice: &mut Dice) -> f64 {
    let any = dice.random_range(-4.0..4.0);
    pick(dice, &[0.0, -0.0, -1.0, any, any, any])
}

fn width(dice: &mut Dice) -> f64 {
    let (any, narrow) = (dice.random_range(0.1..8.0), libm::exp2(dice.random_range(-24.0..0.0)));
    pick(dice, &[1.0, any, any, narrow])
}

#[test]
fn uniform_fills_match_the_model() {
    check_floats(|dice, size| {
        let low = around_zero(dice);
        Law::Uniform { low: low * size, high: (low + width(dice)) * size }
    });
}

#[test]
fn normal_fills_match_the_model() {
    check_floats(|dice, size| {
        let deviation = width(dice);
        // The last overflows the type in the tails.
        let deviation = pick(dice, &[deviation, deviation, deviation, 0.0, 31.0]) * size;
        Law::Normal { mean: around_zero(dice) * size, deviation }
    });
}

#[test]
fn truncated_normal_fills_match_the_model() {
    check_floats(|dice, size| {
        let (mean, far) = (around_zero(dice), dice.random_range(-35.0..35.0));
        let near = around_zero(dice);
        let low = mean + pick(dice, &[near, near, far]);
        let (mean, low, high) = (mean * size, low * size, (low + width(dice)) * size);
        let (low, high) = pick(dice, &[(low, high), (low, high), (low, 64.0 * size)]);
        let point = (low..=high).contains(&mean) && dice.random_ratio(1, 4);
        let deviation = if point { 0.0 } else { size * dice.random_range(1.0..1.5) };
        TruncatedNormal::new(mean, deviation, low, high).unwrap();
        Law::Truncated { mean, deviation, low, high }
    });
}

#[test]
fn integer_fills_match_the_model() {
    let within = |min: i64, max: i64| {
        move |dice: &mut Dice| {
            let [a, b] = [(); 2].map(|()| dice.random_range(min..=max));
            let few = a.saturating_add(dice.random_range(0..10)).min(max);
            // For i64, nearly half of the words are drawn again.
            let over_half = (min, min.midpoint(max) + 1);
            let choices = [(a.min(b), a.max(b)), (a, few), (min, max), (min, max - 1), over_half];
            let (least, most) = pick(dice, &choices);
            Law::Integers { least, most }
        }
    };
    check::<i64>(within(i64::MIN, i64::MAX));
    check::<i32>(within(i32::MIN.into(), i32::MAX.into()));
    check::<u32>(within(0, u32::MAX.into()));
    check::<i8>(within(-128, 127));
    check::<u8>(within(0, 255));
}

#[test]
fn bernoulli_fills_match_the_model() {
    let law = |dice: &mut Dice| {
        let any = dice.random();
        Law::Bernoulli(pick(dice, &[any, any, any, 0.0, 0.5, 1.0]))
    };
    check::<f32>(law);
    check::<f64>(law);
    check::<f16>(law);
    check::<bf16>(law);
    check::<i8>(law);
    check::<i32>(law);
    check::<i64>(law);
    check::<u8>(law);
    check::<u32>(law);
    check::<bool>(law);
}

#[test]
fn the_bernoulli_threshold_is_exclusive_and_rounds_ties_to_even() {
    for seed in 0..16 {
        let word = Generator::new(seed).next_u32();
        for (excess, want) in [(0.0, false), (0.4, false), (0.5, word % 2 == 1), (0.6, true)] {
            let law = Law::Bernoulli((f64::from(word) + excess) / 4_294_967_296.0);
            assert_eq!(crate::drawn::<bool>(&mut Generator::new(seed), law, 1).unwrap(), [want]);
        }
    }
}

#[test]
fn initialisers_match_the_model_with_the_fans_of_pytorch() {
    fn check<T: Float>(dice: &mut Dice, shape: &[usize], init: Init, law: Law) {
        let len = shape.iter().product();
        let (mut generator, mut model) = start(dice, len);
        let got: Tensor<T> = generator.tensor(&Device::cpu(), shape, init).unwrap();
        let case = format!("{init:?} on {shape:?}");
        assert_same(got.as_slice().unwrap(), &model.fill(law, len).unwrap(), &case);
        assert_eq!(state(&generator), model, "{case}");
    }
    let dice = &mut Dice::seed_from_u64(1);
    // Linear, then convolutions of one, two and three dimensions, then a depthwise one.
    let shapes: [(&[usize], f64, f64); 5] = [
        (&[30, 7], 7.0, 30.0),
        (&[8, 3, 5], 15.0, 40.0),
        (&[16, 3, 7, 7], 147.0, 784.0),
        (&[4, 6, 2, 3, 5], 180.0, 120.0),
        (&[32, 1, 3, 3], 9.0, 288.0),
    ];
    for (shape, inputs, outputs) in shapes {
        let (both, relu, gain) = ((inputs + outputs) / 2.0, 2f64.sqrt(), dice.random());
        for (init, uniform, gain, fan) in [
            (Init::xavier_uniform(), true, 1.0, both),
            (Init::xavier_normal(), false, 1.0, both),
            (Init::kaiming_uniform(), true, relu, inputs),
            (Init::kaiming_normal(), false, relu, inputs),
            (Init::lecun_uniform(), true, 1.0, inputs),
            (Init::lecun_normal(), false, 1.0, inputs),
            (Init::kaiming_normal().fan(Fan::Out), false, relu, outputs),
            (Init::kaiming_uniform().leaky_relu(0.5), true, 1.6f64.sqrt(), inputs),
            (Init::xavier_uniform().gain(gain).fan(Fan::In), true, gain, inputs),
            (Init::xavier_uniform().gain(0.0), true, 0.0, both),
        ] {
            let law = Law::initialiser(uniform, gain, fan);
            check::<f32>(dice, shape, init, law);
            check::<f64>(dice, shape, init, law);
            check::<f16>(dice, shape, init, law);
            check::<bf16>(dice, shape, init, law);
        }
    }
}

/// Takes one, two or five words, so that a shared generator would shift later elements.
struct Greedy;

impl rand::distr::Distribution<u32> for Greedy {
    fn sample<R: Rng + ?Sized>(&self, words: &mut R) -> u32 {
        greedy(|| words.next_u32())
    }
}

fn greedy(mut word: impl FnMut() -> u32) -> u32 {
    let first = word();
    (0..[0, 1, 4][first as usize % 3]).fold(first, |sum, _| sum ^ word())
}

#[test]
fn any_sequence_of_calls_takes_the_documented_words() {
    let dice = &mut Dice::seed_from_u64(2);
    for _ in 0..300 {
        let (mut generator, mut model) = start(dice, 10);
        for _ in 0..20 {
            let len = dice.random_range(0..11);
            match dice.random_range(0..7) {
                0 => assert_eq!(generator.next_u32(), model.word()),
                1 => assert_eq!(generator.next_u64(), model.pair()),
                2 => {
                    let mut bytes = vec![0; len];
                    generator.fill_bytes(&mut bytes);
                    let want = std::iter::repeat_with(|| model.word().to_le_bytes()).flatten();
                    assert_eq!(bytes, want.take(len).collect::<Vec<_>>());
                }
                3 => assert_eq!(state(&generator.split()), model.split()),
                4 => {
                    let got = crate::drawn::<u8>(&mut generator, Law::Bernoulli(0.5), len);
                    assert_eq!(got.ok(), model.fill(Law::Bernoulli(0.5), len));
                }
                5 => {
                    let got = generator.tensor_with(&Device::cpu(), [len], Greedy).unwrap();
                    assert_eq!(got.to_vec().unwrap(), greedy_elements(&mut model, len));
                }
                _ => {
                    let restored = Generator::from_bytes(&generator.to_bytes()).unwrap();
                    assert_eq!(restored, generator);
                    generator = restored;
                }
            }
            assert_eq!(state(&generator), model);
        }
    }
}

fn greedy_elements(model: &mut Model, len: usize) -> Vec<u32> {
    (0..len).map(|_| model.split()).map(|mut child| greedy(|| child.word())).collect()
}

#[test]
fn fill_with_gives_each_element_a_split_whatever_the_strides_and_threads() {
    let dice = &mut Dice::seed_from_u64(3);
    for device in DEVICES.iter().cycle().take(24) {
        let (mut generator, mut model) = start(dice, 4 * 97 * 103);
        let mut tensor = Tensor::from_vec(device, [103, 97], vec![0; 103 * 97]).unwrap();
        let mut to = tensor.view_mut().t().flip(dice.random_range(0..2)).unwrap();
        generator.fill_with(&mut to, Greedy).unwrap();
        assert_same(&to.to_vec().unwrap(), &greedy_elements(&mut model, 97 * 103), "fill_with");
        assert_eq!(state(&generator), model);
    }
}

#[test]
fn a_tensor_of_no_axes_is_one_element() {
    let (mut generator, mut model) = start(&mut Dice::seed_from_u64(4), 1);
    let normal = tensor_rand::Normal::new(1.0, 2.0).unwrap();
    let got: Tensor<f32> = generator.tensor(&Device::cpu(), [], normal).unwrap();
    assert_eq!(got.to_vec().ok(), model.fill(Law::Normal { mean: 1.0, deviation: 2.0 }, 1));
    let got = generator.tensor_with(&Device::cpu(), [], Greedy).unwrap();
    assert_eq!(got.to_vec().unwrap(), greedy_elements(&mut model, 1));
    assert_eq!(state(&generator), model);
}
