//! Every vector operation against scalars, on every instruction set that the processor has.

mod floats;
mod halves;
mod integers;
mod math;

use tensor_simd::{MAX_LANES, Vector};

/// Evaluates the expression once per instruction set, with `S` naming it.
macro_rules! on_every_set {
    ($simd:ident => $body:expr) => {{
        for isa in tensor_simd::Isa::available() {
            println!("on {isa}");
            tensor_simd::dispatch!(isa, $simd => $body);
        }
        println!("on portable vectors of 512 bits");
        type $simd = tensor_simd::Portable512;
        $body;
    }};
}
use on_every_set;

/// Bit patterns spread evenly over all of u64, in no order.
fn scattered(i: usize) -> u64 {
    (i as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Equal in value and sign, or both NaN.
fn same(a: impl Into<f64>, b: impl Into<f64>) -> bool {
    let (a, b) = (a.into(), b.into());
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

fn vector<V: Vector>(lane: impl Fn(usize) -> V::Elem) -> V {
    V::from_array(std::array::from_fn::<_, MAX_LANES, _>(lane))
}

#[track_caller]
fn assert_lanes<V: Vector>(what: &str, got: V, want: impl Fn(usize) -> V::Elem) {
    for (i, &got) in got.to_array()[..V::LANES].iter().enumerate() {
        assert!(same(got, want(i)), "{what}, lane {i}: {got:?}, not {:?}", want(i));
    }
}
