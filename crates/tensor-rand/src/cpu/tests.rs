//! What a fill cannot reach: 16 lanes on any processor, and words of the test's choosing.

use tensor_core::backend::{Layout, RawView};
use tensor_core::{Device, Element, Isa, bf16, f16};
use tensor_simd::{Portable512, dispatch};

use super::words::{Chunk, WORDS, generate};
use super::{Transform, singles, transform};
use crate::backend::{RandomArgs, Recipe};
use crate::philox::{BLOCKS, block};

const STANDARD: Recipe = Recipe::Normal { mean: 0.0, deviation: 1.0 };
const SIGN: u32 = 1 << 31;

fn elements<T: Element>(transform: Transform, recipe: Recipe, chunk: &Chunk) -> [T; WORDS] {
    let (mut elements, cpu) = ([T::default(); WORDS], Device::cpu());
    let (to, layout) = (elements.as_mut_ptr().cast(), Layout::contiguous(&[WORDS]).unwrap());
    let out = RawView::new(to, T::DTYPE, &layout, &cpu);
    let args = RandomArgs { seed: 0, stream: 0, block: 0, recipe, out };
    // SAFETY: the transform is for `T`, and the array has room for a chunk.
    unsafe { transform(&args, chunk, WORDS / recipe.words(T::DTYPE), to) };
    elements
}

fn on<T: Element>(isa: Isa, recipe: Recipe, chunk: &Chunk) -> [T; WORDS] {
    elements(transform(isa, recipe, T::DTYPE), recipe, chunk)
}

/// Words at and around every power of two, of both signs, and then ordinary ones.
fn extreme_words() -> Chunk {
    let edges = (0..32).flat_map(|bit| [(1u32 << bit) - 1, 1 << bit, (1 << bit) + 1]);
    let mut edges = edges.flat_map(|word| [word, word ^ SIGN, !word]);
    Chunk(std::array::from_fn(|i| edges.next().unwrap_or(block(1, 2, i as u64)[0])))
}

#[test]
fn vectors_of_every_width_give_the_scalar_blocks() {
    let mut widths = vec![generate::<Portable512> as fn(_, _, _, _, &mut _)];
    widths.extend(
        Isa::available().map(|isa| dispatch!(isa, S => generate::<S> as fn(_, _, _, _, &mut _))),
    );
    let (seed, stream) = (0xfedc_ba98_7654_3210, 0x8123_4567_89ab_cdef);
    let carries = [1 << 32, BLOCKS].into_iter().flat_map(|carry| carry - 100..carry + 2);
    let cases = (1..=WORDS).map(|count| ((7 << 32) + count as u64, count));
    for (first, count) in cases.chain(carries.map(|first| (first, WORDS))) {
        let want: Vec<u32> = (first..).flat_map(|j| block(seed, stream, j)).take(count).collect();
        for generate in &widths {
            let mut chunk = Chunk([0; WORDS]);
            generate(seed, stream, first, count, &mut chunk);
            assert_eq!(chunk.0[..count], want, "from block {first}");
        }
    }
}

#[test]
fn sixteen_lanes_transform_words_as_every_other_width_does() {
    fn check<T: Element>(wide: Transform) {
        let bits = |elements: [T; WORDS]| elements.map(|x| x.cast::<f64>().to_bits());
        let uniform = Recipe::Uniform { middle: 0.3, radius: 1.7, least: -1.25, most: 1.75 };
        for recipe in [STANDARD, Recipe::Normal { mean: -0.7, deviation: 3.1 }, uniform] {
            let got = bits(elements(wide, recipe, &extreme_words()));
            for isa in Isa::available() {
                assert_eq!(got, bits(on(isa, recipe, &extreme_words())), "{recipe:?} on {isa}");
            }
        }
    }
    check::<f32>(singles::transform::<Portable512, f32>);
    check::<f16>(singles::transform::<Portable512, f16>);
    check::<bf16>(singles::transform::<Portable512, bf16>);
}

#[test]
fn the_first_and_last_words_give_the_ends_of_each_range() {
    use crate::distribution::Sealed;
    fn ends<T: Element>(distribution: impl Sealed) -> [f64; 2] {
        let recipe = distribution.recipe(T::DTYPE, &[]).unwrap();
        [0, !0].map(|word| on::<T>(Isa::best(), recipe, &Chunk([word; WORDS]))[0].cast())
    }
    let uniform = |low, high| crate::Uniform::new(low, high).unwrap();
    assert_eq!(ends::<f32>(uniform(0.0, 1.0)), [0.0, 1f32.next_down().into()]);
    assert_eq!(ends::<f32>(uniform(2.0, 3.0)), [2.0, 3f32.next_down().into()]);
    assert_eq!(ends::<f64>(uniform(0.0, 1.0)), [0.0, 1f64.next_down()]);
    assert_eq!(ends::<f64>(uniform(2.0, 3.0)), [2.0, 3f64.next_down()]);
    assert_eq!(ends::<f16>(uniform(0.0, 1.0)), [0.0, 2047.0 / 2048.0]);
    assert_eq!(ends::<bf16>(uniform(0.0, 1.0)), [0.0, 255.0 / 256.0]);
    let [least, most] = ends::<f64>(crate::Normal::new(0.0, 1.0).unwrap());
    assert!(least == -most && (8.20..8.21).contains(&most), "{least}, {most}");
    let [least, most] =
        ends::<f64>(crate::TruncatedNormal::new(0.0, 1.0, f64::MIN, f64::MAX).unwrap());
    assert!(least > -8.21 && most < 8.21, "{least}, {most}");
    let bernoulli = |probability| ends::<bool>(crate::Bernoulli::new(probability).unwrap());
    assert_eq!([0.0, 3e-10, 1.0].map(bernoulli), [[0.0, 0.0], [1.0, 0.0], [1.0, 1.0]]);
}

#[test]
fn the_f32_normal_has_the_documented_accuracy_and_range() {
    let edges = extreme_words().0;
    let corners = edges.into_iter().flat_map(|v| edges.map(|w| [v, w]));
    let ordinary =
        (0..1 << 19).map(|i| block(3, 4, i)).flat_map(|[a, b, c, d]| [[a, b], [c >> (d % 32), d]]);
    let words: Vec<u32> = corners.chain(ordinary).flatten().collect();
    let (mut worst, mut most) = (0f64, 0f64);
    for chunk in words.as_chunks::<WORDS>().0 {
        let got = on::<f32>(Isa::best(), STANDARD, &Chunk(*chunk));
        for (&[v, w], got) in chunk.as_chunks().0.iter().zip(got.as_chunks::<2>().0) {
            // The uniform number is an f32, as the definition has it.
            let u = f64::from((f64::from((v / 2) as f32) + 0.5) as f32) / f64::from(SIGN);
            let turned =
                (f64::from(w as i32) / 2f64.powi(32) + f64::from(v % 2)) * std::f64::consts::PI;
            let radius = (-2.0 * u.ln()).sqrt();
            for (got, want) in got.map(f64::from).into_iter().zip([turned.cos(), turned.sin()]) {
                assert!(got.is_finite(), "{got} from {v} and {w}");
                worst = worst.max((got - radius * want).abs() / radius.max(1e-30));
                most = most.max(got.abs());
            }
        }
    }
    assert!(worst < 5e-7 && (6.66..6.67).contains(&most), "{worst:e}, {most}");
}
