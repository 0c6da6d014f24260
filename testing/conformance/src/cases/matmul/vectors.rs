//! `dot` and `axpy` on the CPU's threads. The cases in `cases/vectors.rs` check them on every backend.

use rand::RngExt;
use tensor_blas::{axpy, dot};
use tensor_core::{DType, Element, Result, View, with_float};

use super::random::{on_1_2_and_5_threads, size};
use crate::compare::{FLOATS, Near, assert_near, assert_same, total, working_epsilon};
use crate::placed::{Form, Placer, UNIT};
use crate::target::Target;

cases! {
    EachIsa => [
        dot_has_the_same_bits_on_any_threads for FLOATS,
        axpy_has_the_same_bits_on_any_threads for FLOATS,
        a_long_dot_product_stays_accurate,
    ];
}

fn dot_has_the_same_bits_on_any_threads(target: Target, dtype: DType) -> Result<()> {
    let (mut placer, devices) = (Placer::new(target.open()?, dtype), on_1_2_and_5_threads(target)?);
    for most in [70; 40].into_iter().chain([5000, 5000, 200_000]) {
        let len = size(&mut placer.rng, most);
        let (a, b) = (placer.any(&[len], UNIT)?, placer.any(&[len], UNIT)?);
        let (case, mut got) = (&format!("{a:?} . {b:?}"), Vec::<f64>::new());
        for on in &devices {
            got.push(with_float!(dtype, T => dot(a.view::<T>().on(on)?, b.view())?.cast()));
        }
        let terms = || a.values.iter().zip(&b.values).map(|(a, b)| a * b);
        let slack = 4.0 * working_epsilon(dtype) * total(terms().map(f64::abs));
        assert_near(dtype, &got[..1], &[Near { value: total(terms()), slack }], case);
        assert_same(&got, &[got[0]; 3], case);
    }
    Ok(())
}

fn axpy_has_the_same_bits_on_any_threads(target: Target, dtype: DType) -> Result<()> {
    let (mut placer, devices) = (Placer::new(target.open()?, dtype), on_1_2_and_5_threads(target)?);
    for most in [30; 40].into_iter().chain([500]) {
        let rng = &mut placer.rng;
        let (shape, added, form) =
            ([size(rng, most), size(rng, most)], rng.random_range(0..=2), Form::any(rng));
        let x = placer.any(&shape[added..], UNIT)?;
        let (before, mut results) = (placer.rng.clone(), Vec::new());
        for on in &devices {
            placer.rng = before.clone();
            let mut y = placer.destination(&shape, form, UNIT)?;
            with_float!(dtype, T => axpy(-0.375, x.view::<T>(), y.view_mut().on(on)?))?;
            let near =
                |(y, x): (&f64, f64)| Near { value: y - 0.375 * x, slack: working_epsilon(dtype) };
            let want = Vec::from_iter(y.values.iter().zip(x.spread(&shape)?).map(near));
            let case = &format!("{y:?} -= 0.375 {x:?}");
            results.push(y.result(case)?);
            assert_same(&results[results.len() - 1], &results[0], case);
            assert_near(dtype, &results[0], &want, case);
        }
    }
    Ok(())
}

fn a_long_dot_product_stays_accurate(target: Target) -> Result<()> {
    let (device, tenths) = (target.open()?, vec![0.1f32; 1 << 24]);
    let tenths = View::from_slice([1 << 24], &tenths)?.on(&device)?;
    let want = f64::from(0.1f32).powi(2) * f64::from(1 << 24);
    let got = f64::from(dot(tenths, tenths)?);
    assert!((got / want - 1.0).abs() < 2e-6, "{got}, not {want}");
    Ok(())
}
