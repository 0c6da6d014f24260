use half::{bf16, f16};
use tensor_simd::{Isa, Lanes, MAX_LANES, Simd, Vector, VectorF32, dispatch};

use crate::{assert_lanes, on_every_set, same, scattered, vector};

/// A half type, by the `half` crate's conversions in software.
struct Model<T> {
    from_bits: fn(u16) -> T,
    widen: fn(T) -> f32,
    narrow: fn(f32) -> T,
}

const F16: Model<f16> =
    Model { from_bits: f16::from_bits, widen: f16::to_f32_const, narrow: f16::from_f32_const };
const BF16: Model<bf16> =
    Model { from_bits: bf16::from_bits, widen: bf16::to_f32_const, narrow: bf16::from_f32_const };

#[test]
fn every_half_widens_exactly() {
    fn check<S: Simd, T: Lanes<Real = f32>>(model: Model<T>) {
        let all: Vec<T> = (0..=u16::MAX).map(model.from_bits).collect();
        for some in all.chunks(S::F32::LANES) {
            // SAFETY: the chunk is one vector.
            assert_lanes("load", unsafe { T::load::<S>(some.as_ptr()) }, |i| {
                (model.widen)(some[i])
            });
            assert!(some.iter().all(|&x| same(x.widen(), (model.widen)(x))));
        }
    }
    on_every_set!(S => {
        check::<S, _>(F16);
        check::<S, _>(BF16);
    });
}

#[test]
fn narrowing_rounds_to_nearest_even_around_every_half_and_keeps_nan() {
    fn check<S: Simd, T: Lanes<Real = f32>>(model: Model<T>) {
        let value = |bits| f64::from((model.widen)((model.from_bits)(bits)));
        let ties =
            (0..u16::MAX).map(|bits| (((value(bits) + value(bits + 1)) / 2.0) as f32).to_bits());
        let inputs: Vec<f32> = ties
            .flat_map(|tie| [tie.wrapping_sub(1), tie, tie.wrapping_add(1)])
            .chain([0x7f80_0001, 0x7fff_ffff, 0xffff_ffff, 0x7f7f_ffff, 0x7f80_0000, 0x477f_f000])
            .chain((0..10_000).map(|i| (scattered(i) >> 32) as u32))
            .map(f32::from_bits)
            .collect();
        for some in inputs.chunks_exact(S::F32::LANES) {
            let mut stored = [T::default(); MAX_LANES];
            // SAFETY: the chunk is one vector, and the array covers one.
            unsafe { T::store::<S>(S::F32::load(some.as_ptr()), stored.as_mut_ptr()) };
            for (&x, got) in some.iter().zip(stored) {
                let [got, scalar, want] = [got, T::narrow(x), (model.narrow)(x)].map(model.widen);
                assert!(same(got, want) && same(scalar, want), "{x:e}: {got:e}, not {want:e}");
            }
        }
    }
    on_every_set!(S => {
        check::<S, _>(F16);
        check::<S, _>(BF16);
    });
}

#[test]
fn partial_loads_and_stores_touch_only_their_elements() {
    fn check<S: Simd, T: Lanes<Real = f32>>() {
        let source: [T; MAX_LANES] = std::array::from_fn(|i| T::narrow(i as f32 + 1.0));
        for n in 0..=S::F32::LANES {
            let mut stored = [T::narrow(99.0); MAX_LANES + 1];
            // SAFETY: both arrays have `n` elements.
            let loaded = unsafe {
                T::store_n::<S>(vector(|i| i as f32), stored.as_mut_ptr(), n);
                T::load_n::<S>(source.as_ptr(), n)
            };
            assert_lanes("load_n", loaded, |i| if i < n { i as f32 + 1.0 } else { 0.0 });
            let want = std::array::from_fn(|i| if i < n { i as f32 } else { 99.0 });
            assert_eq!(stored.map(T::widen), want);
        }
    }
    on_every_set!(S => {
        check::<S, f16>();
        check::<S, bf16>();
        check::<S, f32>();
    });
}

#[test]
fn the_bf16_dot_product_adds_both_products_of_each_lane() {
    let pair = |low: f32, high: f32| f32::from_bits(high.to_bits() | low.to_bits() >> 16);
    for isa in Isa::available().filter(|&isa| isa != Isa::Avx512) {
        dispatch!(isa, S => {
            let a = vector(|i| pair(i as f32, -3.0));
            let b = vector(|i| pair(5.0, 20.0 + i as f32));
            // SAFETY: AVX-512 without its bf16 extension is left out.
            let got = unsafe { S::vectorize_bf16(|| <S as Simd>::F32::splat(0.5).dot_bf16(a, b)) };
            assert_lanes("dot_bf16", got, |i| 0.5 + 5.0 * i as f32 - 3.0 * (20.0 + i as f32));
        });
    }
}
