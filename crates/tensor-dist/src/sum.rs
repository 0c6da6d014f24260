//! Adding the ranks' terms in their order.

use std::convert::identity;

use tensor_core::{DType, Element, bf16, f16};

use crate::bytes;
use crate::exchange::Message;

/// The elements that are summed at a time.
const BLOCK: usize = 256;

/// Makes `out` the sum of the messages. A half type is summed in f32 and rounded once, and integers wrap.
pub(crate) fn sum(dtype: DType, out: &mut [u8], terms: &[Message<'_>]) {
    match dtype {
        DType::F32 => fold::<f32, _>(out, terms, identity, |a, b| a + b, identity),
        DType::F64 => fold::<f64, _>(out, terms, identity, |a, b| a + b, identity),
        DType::F16 => fold(out, terms, f16::to_f32, |a, b| a + b, f16::from_f32),
        DType::Bf16 => fold(out, terms, bf16::to_f32, |a, b| a + b, bf16::from_f32),
        DType::I64 => fold(out, terms, identity, i64::wrapping_add, identity),
        DType::I32 | DType::U32 => fold(out, terms, identity, u32::wrapping_add, identity),
        DType::I8 | DType::U8 => fold(out, terms, identity, u8::wrapping_add, identity),
        other => unreachable!("{other} is not numeric"),
    }
}

fn fold<T: Element, Wide: Copy + Default>(
    out: &mut [u8],
    terms: &[Message<'_>],
    widen: impl Fn(T) -> Wide,
    add: impl Fn(Wide, Wide) -> Wide,
    narrow: impl Fn(Wide) -> T,
) {
    let mut sums = [Wide::default(); BLOCK];
    for (number, out) in bytes::elements_mut::<T>(out).chunks_mut(BLOCK).enumerate() {
        let (sums, first) = (&mut sums[..out.len()], number * BLOCK);
        let block = |rank: usize| &bytes::elements::<T>(terms[rank].bytes)[first..];
        sums.iter_mut().zip(block(0)).for_each(|(sum, &x)| *sum = widen(x));
        for rank in 1..terms.len() {
            sums.iter_mut().zip(block(rank)).for_each(|(sum, &x)| *sum = add(*sum, widen(x)));
        }
        out.iter_mut().zip(sums).for_each(|(out, sum)| *out = narrow(*sum));
    }
}

/// `out += term * weight`, for f32 or f64. It rounds the product and then the sum, as a graph does.
pub(crate) fn add_weighted(dtype: DType, out: &mut [u8], term: &[u8], weight: f64) {
    fn each<T: Element>(out: &mut [u8], term: &[u8], next: impl Fn(T, T) -> T) {
        let pairs = bytes::elements_mut(out).iter_mut().zip(bytes::elements(term));
        pairs.for_each(|(sum, &x)| *sum = next(*sum, x));
    }
    match dtype {
        DType::F32 => each::<f32>(out, term, |sum, x| sum + x * weight as f32),
        DType::F64 => each::<f64>(out, term, |sum, x| sum + x * weight),
        other => unreachable!("gradients are not summed in {other}"),
    }
}
