//! Constants and ranges.

use tensor_core::{
    DType, Device, Element, Float, Result, Tensor, ViewMut, with_element, with_float,
};
use tensor_fill::{Number, arange, eye, fill, linspace};

use crate::compare::{FLOATS, TYPES, assert_same, assert_same_on, bits, from_bits, traffic};
use crate::target::{Target, host};

cases! {
    Nothing => [
        any_bits_fill_any_window_with_no_transfer for TYPES,
        float_ranges_have_the_cpus_bits for FLOATS,
        integer_ranges_are_exact,
        many_elements_are_filled,
    ];
}

/// Patterns that repeat every 1, 2, 4 and 8 bytes, NaNs with payloads, and each type's -0.
const PATTERNS: [u64; 10] = [
    0,
    u64::MAX,
    0x0101_0101_0101_0101,
    0x7d01_7d01_7d01_7d01,
    0x7f81_7f83_7f81_7f83,
    0x7ff0_4567_89ab_cdef,
    1 << 15,
    1 << 31,
    1 << 63,
    1,
];

fn any_bits_fill_any_window_with_no_transfer(target: Target, dtype: DType) -> Result<()> {
    with_element!(dtype, T => fill_windows::<T>(&target.open()?))
}

/// Parts of a 6 x 11 matrix: packed from each alignment, packed in another order, and with gaps.
fn window<T: Element>(all: ViewMut<'_, T>, which: usize) -> Result<ViewMut<'_, T>> {
    match which {
        0..4 => all.reshape([66])?.slice(0, which..61),
        4 => all.slice(0, 1..5)?.t().flip(0),
        5 => all.slice(0, 1..4)?.flip(0)?.flip(1),
        6 => all.slice(1, 1..9),
        7 => all.slice_step(1, .., -3),
        8 => all.select(0, 2)?.select(0, 3),
        _ => all.slice(1, 4..4),
    }
}

fn fill_windows<T: Element>(device: &Device) -> Result<()> {
    let canvas = Vec::from_iter((0..66).map(|i| from_bits::<T>(i % 7 + 2)));
    for (pattern, which) in PATTERNS.into_iter().flat_map(|p| (0..10).map(move |w| (p, w))) {
        let mut want = Tensor::from_slice(&Device::cpu(), [6, 11], &canvas)?;
        let mut got = want.to_device(device)?;
        window(want.view_mut(), which)?.iter_mut()?.for_each(|x| *x = from_bits(pattern));
        let before = (traffic(device), device.stats().allocations);
        fill(window(got.view_mut(), which)?, from_bits(pattern))?;
        assert_eq!((traffic(device), device.stats().allocations), before);
        assert_same(&bits(got)?, &bits(want)?, &format!("{pattern:#x} in window {which}"));
    }
    Ok(())
}

fn float_ranges_have_the_cpus_bits(target: Target, dtype: DType) -> Result<()> {
    with_float!(dtype, T => float_ranges::<T>([&target.open()?, &host()]))
}

fn float_ranges<T: Float + Number<Bound = f64>>(devices: [&Device; 2]) -> Result<()> {
    let most = if T::DTYPE == DType::F64 { f64::MAX } else { 65000.0 };
    let steps = [[0.0, 1.0, 0.001], [5.0, -7.0, -0.013], [-0.0, 3e-5, 1e-8], [2.0, 1.0, 1.0]];
    for case @ [start, stop, step] in steps.into_iter().chain([[0.0, most, most / 777.0]]) {
        let make = |device: &Device| arange::<T>(device, start, stop, step);
        assert_same_on(devices, &format!("arange {case:?}"), &make)?;
    }
    let bounds = [[-1.0, 1.0], [0.1, 0.1], [-0.0, 0.0], [7.0, -1e-7], [-most, most], [0.0, 1e-310]];
    for (case @ [start, stop], len) in bounds.iter().flat_map(|&b| [0, 1, 2, 1001].map(|n| (b, n)))
    {
        let make = |device: &Device| linspace::<T>(device, start, stop, len);
        assert_same_on(devices, &format!("linspace {case:?} of {len}"), &make)?;
    }
    Ok(())
}

fn integer_ranges_are_exact(target: Target) -> Result<()> {
    let device = &target.open()?;
    assert_eq!(arange::<i8>(device, 127, -129, -85)?.to_vec()?, [127, 42, -43, -128]);
    assert_eq!(arange::<u8>(device, 255, -1, -85)?.to_vec()?, [255, 170, 85, 0]);
    assert_eq!(arange::<u32>(device, 1, 1 << 32, (1 << 32) - 2)?.to_vec()?, [1, u32::MAX]);
    assert_eq!(arange::<i32>(device, -1 << 31, 1 << 31, 1 << 31)?.to_vec()?, [i32::MIN, 0]);
    let widest = arange::<i64>(device, i64::MIN, i64::MAX, i64::MAX)?;
    assert_eq!(widest.to_vec()?, [i64::MIN, -1, i64::MAX - 1]);
    let past_f64 = arange::<i64>(device, i64::MAX, i64::MAX - 3, -1)?;
    assert_eq!(past_f64.to_vec()?, [i64::MAX, i64::MAX - 1, i64::MAX - 2]);
    Ok(())
}

fn many_elements_are_filled(target: Target) -> Result<()> {
    let (device, len) = (target.open()?, target.many_elements());
    let mut x = arange::<i64>(&device, 0, 2 * len as i64, 1)?;
    fill(x.view_mut().slice_step(0, .., 2)?, -5)?;
    let want = (0..2 * len as i64).map(|i| if i % 2 == 0 { -5 } else { i });
    assert_same(&x.to_vec()?, &Vec::from_iter(want), "a range, then every other element");
    fill(&mut x, 1 << 40)?;
    assert_same(&x.to_vec()?, &vec![1 << 40; 2 * len], "a constant");

    let devices = [&device, &host()];
    assert_same_on(devices, "linspace", &|device| linspace::<f32>(device, -3.0, 5.0, len))?;
    assert_same_on(devices, "arange", &|device| arange::<f32>(device, 0.0, len as f64, 0.9))?;
    assert_same_on(devices, "eye", &|device| eye::<f32>(device, 300, 270))
}
