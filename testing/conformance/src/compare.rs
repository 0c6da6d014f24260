//! Element types as values, and comparing results: by their bits, or within a stated error.

use std::fmt::Debug;

use tensor_core::DType::{self, *};
use tensor_core::{AsView, Device, Element, ErrorKind, Result, bf16, f16, with_element};

pub const FLOATS: [DType; 4] = [F32, F64, F16, Bf16];
pub const NUMBERS: [DType; 9] = [F32, F64, F16, Bf16, I8, I32, I64, U8, U32];
pub const TYPES: [DType; 10] = [F32, F64, F16, Bf16, I8, I32, I64, U8, U32, Bool];

/// The gap between 1 and the next value of a float type.
pub fn epsilon(dtype: DType) -> f64 {
    match dtype {
        F64 => f64::EPSILON,
        F16 => f16::EPSILON.into(),
        Bf16 => bf16::EPSILON.into(),
        _ => f32::EPSILON.into(),
    }
}

/// [`epsilon`] of the type that ops on `dtype` compute in.
pub fn working_epsilon(dtype: DType) -> f64 {
    epsilon(if dtype == F64 { F64 } else { F32 })
}

pub fn rounded(dtype: DType, x: f64) -> f64 {
    with_element!(dtype, T => x.cast::<T>().cast())
}

pub fn doubles(x: impl AsView) -> Result<Vec<f64>> {
    Ok(x.as_view().to_vec()?.into_iter().map(Element::cast).collect())
}

/// An element's bytes, which tell apart the two zeros and any two NaNs.
pub fn to_bits<T: Element>(x: T) -> u64 {
    let mut bytes = [0; 8];
    // SAFETY: an element has at most 8 bytes, and no padding.
    unsafe { bytes.as_mut_ptr().cast::<T>().write_unaligned(x) };
    u64::from_le_bytes(bytes)
}

/// The bits of the low end of `x`, or of the nearest float.
pub fn wrapped(dtype: DType, x: i64) -> u64 {
    with_element!(dtype, T => to_bits(x.cast::<T>()))
}

/// The element whose bytes are the low ones of `bits`. A bool is the lowest bit.
pub fn from_bits<T: Element>(bits: u64) -> T {
    let bytes = if T::DTYPE == Bool { bits & 1 } else { bits }.to_le_bytes();
    // SAFETY: an element has at most 8 bytes, and only a bool has invalid ones.
    unsafe { bytes.as_ptr().cast::<T>().read_unaligned() }
}

pub fn bits(x: impl AsView) -> Result<Vec<u64>> {
    Ok(x.as_view().to_vec()?.into_iter().map(to_bits).collect())
}

/// As `assert_eq!`, but prints only the first difference.
#[track_caller]
pub fn assert_same<T: PartialEq + Debug>(got: &[T], want: &[T], case: &str) {
    assert_eq!(got.len(), want.len(), "{case}: the length");
    if let Some(i) = got.iter().zip(want).position(|(got, want)| got != want) {
        panic!("{case}: element {i} of {} is {:#x?}, not {:#x?}", got.len(), got[i], want[i]);
    }
}

/// Checks that `make` gives the same bits on both devices.
#[track_caller]
pub fn assert_same_on<A: AsView>(
    [device, host]: [&Device; 2],
    case: &str,
    make: &dyn Fn(&Device) -> Result<A>,
) -> Result<()> {
    assert_same(&bits(make(device)?)?, &bits(make(host)?)?, case);
    Ok(())
}

/// The true value of an element, and how far from it the value may be before it is rounded.
#[derive(Clone, Copy, Debug)]
pub struct Near {
    pub value: f64,
    pub slack: f64,
}

impl Near {
    pub fn exactly(value: f64) -> Near {
        Near { value, slack: 0.0 }
    }

    /// Whether `got` is a value within the slack, rounded once to `dtype`.
    pub fn admits(self, dtype: DType, got: f64) -> bool {
        let Near { value, slack } = self;
        let slack = if value.is_finite() { slack } else { 0.0 };
        let range = rounded(dtype, value - slack)..=rounded(dtype, value + slack);
        if value.is_nan() { got.is_nan() } else { range.contains(&got) }
    }
}

/// Checks that each element is a value within its slack, rounded once to `dtype`.
#[track_caller]
pub fn assert_near(dtype: DType, got: &[f64], want: &[Near], case: &str) {
    assert_eq!(got.len(), want.len(), "{case}: the length");
    for (i, (&got, near @ Near { value, slack })) in got.iter().zip(want).enumerate() {
        let fits = near.admits(dtype, got);
        assert!(fits, "{case}: {dtype} element {i} is {got:e}, not {value:e} +- {slack:.1e}");
    }
}

/// A compensated sum, which is accurate enough to be a reference for f64.
pub fn total(terms: impl IntoIterator<Item = f64>) -> f64 {
    let (mut sum, mut lost) = (0.0, 0.0);
    for term in terms {
        let next = sum + term;
        let taken = next - sum;
        (lost, sum) = (lost + ((sum - (next - taken)) + (term - taken)), next);
    }
    if sum.is_finite() { sum + lost } else { sum }
}

/// The transfers and bytes in, then out.
pub fn traffic(device: &Device) -> [u64; 4] {
    let stats = device.stats();
    [stats.transfers_in, stats.bytes_in, stats.transfers_out, stats.bytes_out]
}

/// Checks an error's kind, and that its message has all of `parts`.
#[track_caller]
pub fn fails_saying<T>(result: Result<T>, kind: ErrorKind, parts: &[&str]) {
    let Err(error) = result else { panic!("succeeded, instead of failing with {parts:?}") };
    let says = parts.iter().all(|part| error.to_string().contains(part));
    assert!(error.kind() == kind && says, "{:?}: {error}, not {kind:?}: {parts:?}", error.kind());
}
