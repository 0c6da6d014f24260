//! ONNX's element types.

use tensor_core::{DType, Result, bail};

/// The names of the types, in the order of their numbers from 1.
const NAMES: &str = "float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 complex64 \
    complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2";

/// The type with this number. Fails, naming it, if tensors cannot hold it.
pub(crate) fn dtype(number: impl Into<i64>) -> Result<DType> {
    Ok(match number.into() {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        11 => DType::F64,
        12 => DType::U32,
        16 => DType::Bf16,
        other => bail!(Unsupported, "the element type {} is not supported", name(other)),
    })
}

pub(crate) fn name(number: i64) -> String {
    let named = (1..).zip(NAMES.split(' ')).find(|&(own, _)| own == number);
    named.map_or_else(|| format!("number {number}"), |(_, name)| name.into())
}
