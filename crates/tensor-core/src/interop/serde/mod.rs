//! The stored form of a tensor, which `docs/interop.md` defines. Users' files hold it, so version 1
//! never changes and is always read.

mod elements;
mod read;
mod write;

use std::borrow::Cow;

use crate::DType;

const NAME: &str = "Tensor";
/// In the order that formats without names depend on.
const FIELDS: &[&str] = &["version", "dtype", "shape", "data"];
const VERSION: u32 = 1;

/// Turns the bytes of elements from the host's order to little-endian, or back.
fn little_endian(bytes: &[u8], dtype: DType) -> Cow<'_, [u8]> {
    let mut bytes = Cow::Borrowed(bytes);
    if cfg!(target_endian = "big") {
        bytes.to_mut().chunks_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    bytes
}
