//! `arange` and `linspace` against NumPy's lengths and against exact integer arithmetic.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tensor_core::{Cpu, Device, ErrorKind, Result, ViewMut, bf16, f16};
use tensor_fill::{arange, arange_into, full, linspace, linspace_into};

use crate::devices;

const MAX: f64 = f64::MAX;

#[test]
fn arange_has_the_length_that_numpy_gives() -> Result<()> {
    // `len(numpy.arange(start, stop, step))` in NumPy 2.4.
    let facts = [
        (0.0, 1.0, 0.1, 10),
        (1.0, 1.3, 0.1, 4),
        (0.0, 0.3, 0.1, 3),
        (0.5, 0.8, 0.1, 4),
        (0.0, 2.1, 0.3, 8),
        (0.0, 2.1, 0.7, 4),
        (5.0, 0.0, -1.5, 4),
        (0.0, 1.0, -1.0, 0),
        (2.0, 2.0, 1.0, 0),
        (0.0, 1e-300, 1e300, 1),
        (0.0, -1e-300, 1e300, 0),
        (1e16, 1e16 + 8.0, 0.5, 16),
        (0.0, 1.0, 1e-5, 100_000),
        (0.0, 2e-323, 5e-324, 4),
    ];
    for (start, stop, step, len) in facts {
        assert_eq!(arange::<f32>(&Device::cpu(), start, stop, step)?.shape(), [len], "{stop}");
    }
    Ok(())
}

#[test]
fn arange_rounds_the_exact_value_once_on_any_device_and_stride() -> Result<()> {
    const UNIT: f64 = 1.0 / (1u64 << 60) as f64;
    let (start, step, len) = (-7.3, 0.1, 100_003);
    let exact = |i| (start / UNIT) as i128 + i as i128 * (step / UNIT) as i128;
    let want = Vec::from_iter((0..len).map(|i| exact(i) as f64 * UNIT));
    let stop = want[len - 1] + 0.05;
    for device in devices() {
        assert!(arange::<f64>(&device, start, stop, step)?.as_slice()? == want);
        let mut got = vec![f32::NAN; 2 * len];
        let all = ViewMut::from_slice([len, 2], &mut got)?.on(&device)?;
        arange_into(start, stop, step, all.select(1, 1)?.flip(0)?)?;
        for (pair, &want) in got.chunks(2).rev().zip(&want) {
            assert!(pair[0].is_nan() && pair[1] == want as f32, "{pair:?} for {want}");
        }
    }
    Ok(())
}

#[test]
fn half_types_are_not_rounded_by_way_of_f32() -> Result<()> {
    // Just past a tie, onto which f32 would round.
    let (cpu, nudge) = (Device::cpu(), 1e-10);
    assert_eq!(arange::<f16>(&cpu, 2048.0, 2050.0, 1.0 + nudge)?.get([1])?.to_f32(), 2050.0);
    assert_eq!(linspace::<bf16>(&cpu, 256.0, 258.0 + nudge, 3)?.get([1])?.to_f32(), 258.0);
    Ok(())
}

#[test]
fn integer_arange_is_exact_over_all_of_i64() -> Result<()> {
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(0);
    let mut pick = || match rng.random_range(0..8) {
        0 => i64::MIN,
        1 => i64::MAX,
        _ => rng.random::<i64>() >> rng.random_range(0..8),
    };
    for _ in 0..500 {
        let (start, stop, step) = (pick(), pick(), pick());
        let want = (0..)
            .map(|i| i128::from(start) + i * i128::from(step))
            .take_while(|&x| if step > 0 { x < stop.into() } else { x > stop.into() });
        let got = arange::<i64>(&Device::cpu(), start, stop, step)?;
        assert!(got.iter()?.map(i128::from).eq(want), "{start} {stop} {step}");
    }
    for device in devices() {
        let got = arange::<i32>(&device, 150_000, -150_001, -3)?.to_vec()?;
        assert!(got.into_iter().eq((-150_000..=150_000).rev().step_by(3)));
    }
    Ok(())
}

#[test]
fn only_the_values_of_an_arange_need_fit_its_type() -> Result<()> {
    let cpu = Device::cpu();
    assert_eq!(arange::<i8>(&cpu, -128, 128, 1)?.to_vec()?, Vec::from_iter(-128..=127));
    assert_eq!(arange::<u8>(&cpu, 0, 256, 1)?.to_vec()?, Vec::from_iter(0..=255));
    assert_eq!(arange::<u32>(&cpu, u32::MAX.into(), -1, -1 << 31)?.to_vec()?, [!0, !0 >> 1]);
    assert!(arange::<u8>(&cpu, 999, 0, 1)?.is_empty());
    assert_eq!(arange::<f16>(&cpu, 1.0, 1e9, 1e9)?.to_vec()?, [f16::ONE]);
    assert_eq!(
        arange::<f64>(&cpu, -MAX, MAX, MAX / 2.0)?.to_vec()?,
        [-MAX, -MAX / 2.0, 0.0, MAX / 2.0]
    );
    Ok(())
}

#[test]
fn linspace_between_integers_is_correctly_rounded_on_any_device_and_stride() -> Result<()> {
    for device in devices() {
        for (start, stop, len) in [(0, 1, 11), (-1, 1, 99), (0, 49, 50), (1000, -7, 100_003)] {
            let mut got = vec![f64::NAN; 2 * len];
            let all = ViewMut::from_slice([len, 2], &mut got)?.on(&device)?;
            linspace_into(start as f64, stop as f64, all.select(1, 0)?.flip(0)?)?;
            let last = len as i64 - 1;
            for (i, pair) in (0..).zip(got.chunks(2).rev()) {
                let want = (start * (last - i) + stop * i) as f64 / last as f64;
                assert!(pair[0] == want && pair[1].is_nan(), "{pair:?} for {want}");
            }
        }
    }
    Ok(())
}

#[test]
fn linspace_has_exact_ends_and_even_steps_that_never_turn_back() -> Result<()> {
    let bounds = [-MAX, -1e300, -0.7, -0.0, 5e-324, 0.1, 0.1f64.next_up(), 0.7, 1e270, MAX];
    let (devices, bits) = (Vec::from_iter(devices()), |x: &f64| x.to_bits());
    for (start, stop) in bounds.into_iter().flat_map(|a| bounds.map(|b| (a, b))) {
        for len in [2, 3, 7, 300] {
            let x = linspace::<f64>(&Device::cpu(), start, stop, len)?.to_vec()?;
            let case = format!("{start:e} to {stop:e} in {len}");
            assert_eq!([x[0], x[len - 1]].map(f64::to_bits), [start, stop].map(f64::to_bits));
            assert!(x.is_sorted_by(|a, b| if start < stop { a <= b } else { a >= b }), "{case}");
            let tolerance = 4.0 * f64::EPSILON * start.abs().max(stop.abs()) + 5e-324;
            for (i, x) in x.iter().enumerate() {
                let t = i as f64 / (len - 1) as f64;
                assert!((x - (1.0 - t) * start - t * stop).abs() <= tolerance, "{case}: {i}");
            }
            for device in &devices {
                let other = linspace::<f64>(device, start, stop, len)?.to_vec()?;
                assert!(other.iter().map(bits).eq(x.iter().map(bits)), "{case}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_linspace_of_one_is_its_start_and_of_none_is_empty() -> Result<()> {
    assert_eq!(linspace::<f32>(&Device::cpu(), 0.1, 9.0, 1)?.to_vec()?, [0.1]);
    assert_eq!(linspace::<f16>(&Device::cpu(), 0.1, 9.0, 0)?.shape(), [0]);
    Ok(())
}

#[test]
fn bad_parameters_are_errors_with_the_values_before_any_allocation() -> Result<()> {
    use ErrorKind::{InvalidArgument as Invalid, Overflow};
    let cpu = &Cpu::builder().threads(1).memory_limit(0).build()?;
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    let errors = [
        (
            arange::<i32>(cpu, 0, 5, 0).err(),
            Invalid,
            "arange: from 0 to 5 by 0: all must be finite, and the step not zero",
        ),
        (arange::<f32>(cpu, 1.0, 1.0, -0.0).err(), Invalid, "from 1.0 to 1.0 by -0.0:"),
        (arange::<f32>(cpu, nan, 1.0, 1.0).err(), Invalid, "from NaN to 1.0 by 1.0:"),
        (arange::<f32>(cpu, 0.0, -inf, 1.0).err(), Invalid, "from 0.0 to -inf by 1.0:"),
        (arange::<f32>(cpu, 0.0, 1.0, inf).err(), Invalid, "from 0.0 to 1.0 by inf:"),
        (arange::<f32>(cpu, 0.0, 1.0, nan).err(), Invalid, "from 0.0 to 1.0 by NaN:"),
        (arange::<f64>(cpu, 0.0, 1.0, 5e-324).err(), Overflow, "by 5e-324 has more values than"),
        (arange::<i64>(cpu, i64::MIN, i64::MAX, 1).err(), Overflow, "807 by 1 has more values"),
        (arange::<i8>(cpu, 0, 129, 1).err(), Invalid, "by 1 has 128, past the range of i8"),
        (arange::<u8>(cpu, 0, 257, 1).err(), Invalid, "by 1 has 256, past the range of u8"),
        (arange::<u32>(cpu, -1, 3, 1).err(), Invalid, "has -1, past the range of u32"),
        (arange::<i32>(cpu, 0, 1 << 33, 1 << 32).err(), Invalid, "has 4294967296, past"),
        (arange::<f16>(cpu, 0.0, 1e5, 1e4).err(), Invalid, "has 90000.0, past the range of f16"),
        (linspace::<f64>(cpu, nan, 1.0, 0).err(), Invalid, "linspace: NaN and 1.0 must be finite"),
        (linspace::<f64>(cpu, 0.0, inf, 1).err(), Invalid, "0.0 and inf must be finite"),
        (linspace::<f16>(cpu, 0.0, 1e5, 9).err(), Invalid, "100000.0 must be finite in f16"),
        (linspace::<f32>(cpu, 0.0, 1.0, 1 << 62).err(), Overflow, "[4611686018427387904]"),
    ];
    for (error, kind, words) in errors {
        let error = error.expect(words);
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
    Ok(())
}

#[test]
fn a_refused_call_leaves_its_destination_as_it_was() -> Result<()> {
    let mut x = full(&Device::cpu(), [2, 2], 9.0f32)?;
    let error = arange_into(0.0, 4.0, 1.0, &mut x).unwrap_err();
    assert_eq!(error.to_string(), "arange: the result is [4] and the destination [2, 2]");
    let error = linspace_into(0.0, 1.0, &mut x).unwrap_err();
    assert_eq!(error.to_string(), "linspace: the destination is [2, 2], and must have one axis");
    assert!(arange_into(0.0, 2e39, 1e39, x.view_mut().select(0, 0)?).is_err());
    assert!(linspace_into(0.0, 1e39, x.view_mut().select(0, 0)?).is_err());
    assert_eq!(x.as_slice()?, [9.0; 4]);
    Ok(())
}
