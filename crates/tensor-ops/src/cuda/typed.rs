//! Kernels that are compiled for one element type at a time, so that a program compiles only what it uses.

use tensor_core::DType;
use tensor_cuda::__private::Source;

/// One header's kernels for each element type but bool, in [`DType`]'s order, up to the last that they take.
pub(super) struct Typed<const N: usize>(pub [Source; N]);

/// The kernels for the floats.
pub(super) type ForFloats = Typed<4>;
/// The kernels for every type. Bools share those of `u8`.
pub(super) type ForElements = Typed<9>;

impl<const N: usize> Typed<N> {
    pub(super) fn of(&'static self, dtype: DType) -> &'static Source {
        &self.0[match dtype {
            DType::Bool => DType::U8 as usize,
            // It follows bool, which takes no place.
            DType::I8 => dtype as usize - 1,
            _ => dtype as usize,
        }]
    }
}

/// Makes a [`Typed`] from a name, a header and definitions. Each source also defines `ELEMENT` as its type.
macro_rules! typed {
    (floats $($rest:tt)+) => { typed!([F32 F64 F16 BF16] $($rest)+) };
    (elements $($rest:tt)+) => { typed!([F32 F64 F16 BF16 I32 I64 U8 U32 I8] $($rest)+) };
    ([$($dtype:ident)+] $name:expr, $header:literal, $definitions:expr) => {
        $crate::cuda::typed::Typed([$(tensor_cuda::__private::Source::with_headers(
            concat!($name, " ", stringify!($dtype)),
            concat!("#define ELEMENT ", stringify!($dtype), "\n", $definitions, "\n#include \"", $header, "\"\n"),
            $crate::cuda::sources::headers,
        )),+])
    };
}

pub(super) use typed;
