//! `dot` and `axpy`.

use rand::RngExt;
use tensor_core::{Device, Float, View, bf16, f16};

use super::case::epsilon;
use super::strided::Strided;
use super::{on_every_kernel, size};
use crate::{axpy, dot};

#[test]
fn dot_matches_f64_with_the_same_bits_on_any_threads() {
    fn check<T: Float>() {
        on_every_kernel(|devices, rng| {
            for most in [70; 40].into_iter().chain([5000, 5000, 200_000]) {
                let len = size(rng, most);
                let [a, b] = [(); 2].map(|()| Strided::<T>::operand(&[len], rng));
                let products = || a.values.iter().zip(&b.values).map(|(x, y)| x * y);
                let (want, magnitude) =
                    (products().sum::<f64>(), products().map(f64::abs).sum::<f64>());
                let got =
                    devices.each_ref().map(|on| dot(a.view(on), b.view(on)).unwrap().cast::<f64>());
                let allowed =
                    epsilon(T::DTYPE) * want.abs() + epsilon(T::DTYPE).min(1e-7) * 4.0 * magnitude;
                assert!(
                    (got[0] - want).abs() <= allowed.max(epsilon(T::DTYPE) / 1e4),
                    "{got:?}, not {want}"
                );
                assert_eq!(got, [got[0]; 3]);
            }
        });
    }
    check::<f32>();
    check::<f64>();
    check::<f16>();
    check::<bf16>();
}

#[test]
fn a_long_dot_product_stays_accurate() {
    let tenths = vec![0.1f32; 1 << 24];
    let tenths = View::from_slice([1 << 24], &tenths).unwrap();
    let want = f64::from(0.1f32).powi(2) * f64::from(1 << 24);
    let got = f64::from(dot(tenths.on(&Device::cpu()).unwrap(), tenths).unwrap());
    assert!((got / want - 1.0).abs() < 2e-6, "{got}, not {want}");
}

#[test]
fn axpy_matches_f64_with_the_same_bits_on_any_threads() {
    fn check<T: Float>() {
        on_every_kernel(|devices, rng| {
            for most in [30; 40].into_iter().chain([500]) {
                let shape = [size(rng, most), size(rng, most)];
                let x = Strided::<T>::operand(&shape[rng.random_range(0..=2)..], rng);
                let before = Strided::<T>::destination(&shape, rng);
                let got = devices.each_ref().map(|on| {
                    let mut y = before.clone();
                    axpy(-0.375, x.view(on), y.view_mut(on)).unwrap();
                    let values = y.read();
                    assert!(y.guards_are_intact());
                    values
                });
                assert!(got[1] == got[0] && got[2] == got[0]);
                for ((got, y), x) in got[0].iter().zip(&before.values).zip(x.values.iter().cycle())
                {
                    assert!(
                        (got - (y - 0.375 * x)).abs() <= epsilon(T::DTYPE),
                        "{got} from {x} and {y}"
                    );
                }
            }
        });
    }
    check::<f32>();
    check::<f64>();
    check::<f16>();
    check::<bf16>();
}
