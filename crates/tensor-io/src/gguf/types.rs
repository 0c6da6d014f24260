//! ggml's tensor types, and the bytes that each takes.

use tensor_core::{DType, Result, bail};

use crate::Entry;
use crate::stored::Stored;

/// How a type lays out a row.
#[derive(Clone, Copy)]
enum Packing {
    Elements(Stored),
    /// The row is a whole number of blocks, each with this many elements and this many bytes.
    Blocks(usize, usize),
}

/// The name and the packing of the type with this number.
fn lookup(number: u32) -> Option<(&'static str, Packing)> {
    use Packing::{Blocks, Elements};
    let of = |dtype| Elements(Stored::Element(dtype));
    Some(match number {
        0 => ("F32", of(DType::F32)),
        1 => ("F16", of(DType::F16)),
        2 => ("Q4_0", Blocks(32, 18)),
        3 => ("Q4_1", Blocks(32, 20)),
        6 => ("Q5_0", Blocks(32, 22)),
        7 => ("Q5_1", Blocks(32, 24)),
        8 => ("Q8_0", Blocks(32, 34)),
        9 => ("Q8_1", Blocks(32, 36)),
        10 => ("Q2_K", Blocks(256, 84)),
        11 => ("Q3_K", Blocks(256, 110)),
        12 => ("Q4_K", Blocks(256, 144)),
        13 => ("Q5_K", Blocks(256, 176)),
        14 => ("Q6_K", Blocks(256, 210)),
        15 => ("Q8_K", Blocks(256, 292)),
        16 => ("IQ2_XXS", Blocks(256, 66)),
        17 => ("IQ2_XS", Blocks(256, 74)),
        18 => ("IQ3_XXS", Blocks(256, 98)),
        19 => ("IQ1_S", Blocks(256, 50)),
        20 => ("IQ4_NL", Blocks(32, 18)),
        21 => ("IQ3_S", Blocks(256, 110)),
        22 => ("IQ2_S", Blocks(256, 82)),
        23 => ("IQ4_XS", Blocks(256, 136)),
        24 => ("I8", of(DType::I8)),
        25 => ("I16", Elements(Stored::I16)),
        26 => ("I32", of(DType::I32)),
        27 => ("I64", of(DType::I64)),
        28 => ("F64", of(DType::F64)),
        29 => ("IQ1_M", Blocks(256, 56)),
        30 => ("BF16", of(DType::Bf16)),
        34 => ("TQ1_0", Blocks(256, 54)),
        35 => ("TQ2_0", Blocks(256, 66)),
        39 => ("MXFP4", Blocks(32, 17)),
        40 => ("NVFP4", Blocks(64, 36)),
        41 => ("Q1_0", Blocks(128, 18)),
        42 => ("Q2_0", Blocks(64, 18)),
        _ => return None,
    })
}

/// The entry for a tensor of the type with this number, and the bytes of its data.
pub(super) fn entry(name: &str, shape: Vec<usize>, number: u32) -> Result<(Entry, u128)> {
    let Some((type_name, packing)) = lookup(number) else {
        if matches!(number, 4 | 5 | 31..=33 | 36..=38) {
            bail!(Format, "its type, number {number}, is one that ggml has withdrawn");
        }
        bail!(Format, "its type, number {number}, is unknown");
    };
    let (stored, quantised, block_len, block_bytes) = match packing {
        Packing::Elements(stored) => (Some(stored), None, 1, stored.size()),
        Packing::Blocks(len, bytes) => (None, Some(type_name), len, bytes),
    };
    let entry = Entry {
        name: name.into(),
        stored,
        quantised,
        dtype_name: type_name.into(),
        shape,
        big_endian: false,
        column_major: false,
    };
    if !entry.shape.last().unwrap_or(&1).is_multiple_of(block_len) {
        let claimed = entry.type_and_shape();
        bail!(Format, "the rows of {claimed} are no whole number of blocks of {block_len}");
    }
    let bytes = entry.bytes(8 * block_bytes)? / block_len as u128;
    Ok((entry, bytes))
}
