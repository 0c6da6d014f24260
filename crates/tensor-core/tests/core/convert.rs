//! Conversion between every pair of element types, against a reference that searches the values of
//! a half type for the nearest.

use std::cmp::Ordering;

use rand::RngExt;
use tensor_core::{AnyTensor, Cpu, Device, Element, Isa, Tensor, bf16, f16};

use crate::seeded;

#[derive(Clone, Copy, Debug)]
enum Exact {
    Real(f64),
    Whole(i64),
}

impl Exact {
    fn same(self, other: Exact) -> bool {
        match (self, other) {
            (Exact::Real(a), Exact::Real(b)) => {
                a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
            }
            (Exact::Whole(a), Exact::Whole(b)) => a == b,
            _ => false,
        }
    }

    fn compare_size(self, size: f64) -> Ordering {
        match self {
            Exact::Real(x) => x.abs().total_cmp(&size),
            Exact::Whole(x) => (u128::from(x.unsigned_abs()).cmp(&(size as u128)))
                .then(0f64.total_cmp(&size.fract())),
        }
    }
}

/// A 16-bit IEEE format.
#[derive(Clone, Copy)]
struct Format {
    fraction_bits: u16,
}

const F16: Format = Format { fraction_bits: 10 };
const BF16: Format = Format { fraction_bits: 7 };

impl Format {
    fn infinity(self) -> u16 {
        0x7fff >> self.fraction_bits << self.fraction_bits
    }

    /// The value of bits with no sign, where infinity counts as the next power of two.
    fn size(self, bits: u16) -> f64 {
        let (one, bias) = (1 << self.fraction_bits, (1 << (14 - self.fraction_bits)) - 1);
        let digits = if bits < one { bits } else { one + bits % one };
        let power = i64::from((bits / one).max(1)) - bias - i64::from(self.fraction_bits);
        f64::from(digits) * f64::from_bits(((1023 + power) as u64) << 52)
    }

    fn midpoint_above(self, bits: u16) -> f64 {
        (self.size(bits) + self.size(bits + 1)) / 2.0
    }

    fn decode(self, bits: u16) -> f64 {
        let size = match (bits & 0x7fff).cmp(&self.infinity()) {
            Ordering::Less => self.size(bits & 0x7fff),
            Ordering::Equal => f64::INFINITY,
            Ordering::Greater => f64::NAN,
        };
        if bits >> 15 == 1 { -size } else { size }
    }

    fn nearest(self, value: Exact) -> u16 {
        let negative = match value {
            Exact::Real(x) if x.is_nan() => return 0x7fff,
            Exact::Real(x) => x.is_sign_negative(),
            Exact::Whole(x) => x < 0,
        };
        let (mut low, mut high) = (0, self.infinity());
        while low < high {
            let middle = (low + high) / 2;
            // A tie goes to the even neighbour.
            match value.compare_size(self.midpoint_above(middle)).then((middle % 2).cmp(&0)) {
                Ordering::Greater => low = middle + 1,
                _ => high = middle,
            }
        }
        u16::from(negative) << 15 | low
    }
}

trait Reference: Element {
    fn exact(self) -> Exact;
    fn nearest(value: Exact) -> Self;
}

macro_rules! reference {
    ($t:ty, $kind:ident) => {
        reference!($t, |x| Exact::$kind(x.into()), |value| match value {
            Exact::Real(x) => x as $t,
            Exact::Whole(x) => x as $t,
        });
    };
    ($t:ty, |$x:ident| $exact:expr, |$value:ident| $nearest:expr) => {
        impl Reference for $t {
            fn exact(self) -> Exact {
                let $x = self;
                $exact
            }
            fn nearest($value: Exact) -> $t {
                $nearest
            }
        }
    };
}

reference!(f32, Real);
reference!(f64, Real);
reference!(i8, Whole);
reference!(i32, Whole);
reference!(i64, Whole);
reference!(u8, Whole);
reference!(u32, Whole);
reference!(f16, |x| Exact::Real(F16.decode(x.to_bits())), |x| f16::from_bits(F16.nearest(x)));
reference!(bf16, |x| Exact::Real(BF16.decode(x.to_bits())), |x| bf16::from_bits(BF16.nearest(x)));
reference!(bool, |x| Exact::Whole(x.into()), |x| x.compare_size(0.0).is_ne());

/// Special values, the ends of each integer type, the ties of the half types with their neighbours
/// in f32, f64 and i64, and random bits.
fn awkward_values() -> Vec<Exact> {
    let mut reals = vec![
        0.0,
        0.5,
        127.9,
        128.9,
        255.9,
        f64::NAN,
        f64::INFINITY,
        f64::MAX,
        f32::MAX.into(),
        5e-324,
    ];
    let mut wholes = vec![i64::MIN, i64::MAX];
    wholes.extend((0..63).flat_map(|power| [-1, 0, 1].map(|off| (1 << power) + off)));
    for format in [F16, BF16] {
        for bits in (0..format.infinity()).step_by(13).chain([format.infinity() - 1]) {
            let tie = format.midpoint_above(bits);
            reals.extend([tie.next_down(), tie, tie.next_up()]);
            reals.extend([(tie as f32).next_down(), (tie as f32).next_up()].map(f64::from));
            if (2.0..9e18).contains(&tie) {
                wholes.extend([-1, 0, 1].map(|off| tie as i64 + off));
            }
        }
    }
    let rng = &mut seeded(3);
    for _ in 0..1000 {
        reals.extend([f64::from_bits(rng.random()), f32::from_bits(rng.random()).into()]);
        wholes.push(rng.random::<i64>() >> rng.random_range(0..64));
    }
    let reals = reals.into_iter().flat_map(|x| [x, -x]).map(Exact::Real);
    reals.chain(wholes.into_iter().flat_map(|x| [x, x.wrapping_neg()]).map(Exact::Whole)).collect()
}

fn devices() -> impl Iterator<Item = Device> {
    Isa::available().map(|isa| Cpu::builder().max_isa(isa).threads(1).build().unwrap())
}

fn assert_converted<B: Reference>(from: &[Exact], got: &Tensor<B>, case: &str) {
    assert_eq!(got.len(), from.len());
    for (&from, got) in from.iter().zip(got.iter().unwrap()) {
        let (got, want) = (got.exact(), B::nearest(from).exact());
        assert!(got.same(want), "{case} to {}: {from:?} became {got:?}, not {want:?}", B::DTYPE);
    }
}

fn check_to<B: Reference>(source: &AnyTensor, values: &[Exact]) {
    let case = format!("{:?}: {}", source.device().as_cpu(), source.dtype());
    assert_converted(values, &source.convert::<B>().unwrap(), &case);
}

fn check_from<A: Reference>(elements: impl Iterator<Item = A>) {
    let elements = Vec::from_iter(elements);
    let values = Vec::from_iter(elements.iter().map(|x| x.exact()));
    let checks = [
        check_to::<f32>,
        check_to::<f64>,
        check_to::<f16>,
        check_to::<bf16>,
        check_to::<i8>,
        check_to::<i32>,
        check_to::<i64>,
        check_to::<u8>,
        check_to::<u32>,
        check_to::<bool>,
    ];
    for device in devices() {
        let source = Tensor::from_slice(&device, [elements.len()], &elements).unwrap().into();
        checks.iter().for_each(|check| check(&source, &values));
    }
}

#[test]
fn every_value_of_the_small_types_converts_to_every_type() {
    check_from((0..=u16::MAX).map(f16::from_bits));
    check_from((0..=u16::MAX).map(bf16::from_bits));
    check_from(i8::MIN..=i8::MAX);
    check_from(0..=u8::MAX);
    check_from([false, true].into_iter());
}

#[test]
fn wide_floats_round_once_and_saturate() {
    check_from(awkward_values().into_iter().map(f32::nearest));
    check_from(awkward_values().into_iter().map(f64::nearest));
}

#[test]
fn wide_integers_round_once_and_wrap() {
    check_from(awkward_values().into_iter().map(i32::nearest));
    check_from(awkward_values().into_iter().map(u32::nearest));
    check_from(awkward_values().into_iter().map(i64::nearest));
}

#[test]
fn strided_conversions_round_as_packed_ones_do() {
    let mut elements = Vec::from_iter(awkward_values().into_iter().map(f32::nearest));
    // A NaN whose payload is all in the bits that a half type drops.
    elements.push(f32::from_bits(0x7f80_0001));
    let values = Vec::from_iter(elements.iter().rev().map(|x| x.exact()));
    for device in devices() {
        let source = Tensor::from_slice(&device, [elements.len()], &elements).unwrap();
        let flipped = source.flip(0).unwrap();
        for view in [flipped, flipped.to_tensor().unwrap().view()] {
            let case = format!("{:?}: f32 with strides {:?}", device.as_cpu(), view.strides());
            assert_converted(&values, &view.convert::<f16>().unwrap(), &case);
            assert_converted(&values, &view.convert::<bf16>().unwrap(), &case);
        }
    }
}

#[test]
fn cast_does_not_round_through_f32() {
    // Each is just above a tie, by less than f32 can hold.
    assert_eq!((2049.0 + 1e-9f64).cast::<f16>(), f16::from_f32(2050.0));
    assert_eq!(((257i64 << 32) + 1).cast::<bf16>(), bf16::from_f32((258i64 << 32) as f32));
}
