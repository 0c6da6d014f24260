//! Other libraries' types and traits, each behind the feature of its name.

#[cfg(feature = "approx")]
mod approx;
#[cfg(feature = "dlpack")]
pub mod dlpack;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "serde")]
mod serde;

/// Fails unless each axis steps past all that the axes of smaller stride reach, which proves that
/// no two indices meet. Slicing and permuting packed elements always leaves it so.
#[cfg(any(feature = "dlpack", feature = "ndarray"))]
fn check_disjoint(op: &str, layout: &crate::backend::Layout) -> crate::Result<()> {
    if layout.is_empty() {
        return Ok(());
    }
    let mut axes = [(0, 1); crate::MAX_RANK];
    for (axis, (&size, stride)) in layout.shape().iter().zip(layout.strides()).enumerate() {
        axes[axis] = (stride.unsigned_abs(), size);
    }
    axes.sort_unstable();
    let mut reach = 0;
    for (stride, size) in axes.into_iter().filter(|&(_, size)| size > 1) {
        if stride <= reach {
            crate::bail!(Shape, "{op}: {layout:?} may reach an element twice");
        }
        reach += stride * (size - 1);
    }
    Ok(())
}

/// Every element type, for looking one up by its name or code.
#[cfg(any(feature = "dlpack", feature = "serde"))]
const DTYPES: [crate::DType; 10] = {
    use crate::DType::*;
    [F32, F64, F16, Bf16, I8, I32, I64, U8, U32, Bool]
};

/// Fails at the first byte that is not a valid `bool`.
#[cfg(any(feature = "dlpack", feature = "serde"))]
fn check_bools(op: &str, mut bytes: impl Iterator<Item = u8>) -> crate::Result<()> {
    if let Some(byte) = bytes.find(|&byte| byte > 1) {
        crate::bail!(Format, "{op}: a bool is the byte {byte}, and must be 0 or 1");
    }
    Ok(())
}
