//! Serialising.

use serde_core::ser::{Error, Serialize, SerializeStruct, Serializer};

use super::{FIELDS, NAME, VERSION, little_endian};
use crate::element::Scalar;
use crate::methods::on_host;
use crate::{AnyTensor, AsView, DType, Element, Tensor, View, ViewMut, with_element};

/// Its name, such as `"bf16"`, in every format.
impl Serialize for DType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_string())
    }
}

/// As a [`Tensor`] of its element type.
impl Serialize for AnyTensor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        with_element!(self.dtype, T => write(self.view::<T>().map_err(Error::custom)?, serializer))
    }
}

macro_rules! serializable {
    ($($type:ty),+) => {$(
        /// A struct of `version`, `dtype`, `shape` and `data`, without the strides or the device.
        /// The data is in row-major order: a list in a format for people, where a float that is not
        /// finite is `"NaN"`, `"inf"` or `"-inf"`, and little-endian bytes in any other.
        ///
        /// Elements that are not on the host are transferred, and bytes need a packed copy of
        /// those that are not contiguous. Fails if either does.
        impl<T: Element> Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                write(self.as_view(), serializer)
            }
        }
    )+};
}

serializable!(Tensor<T>, View<'_, T>, ViewMut<'_, T>);

fn write<T: Element, S: Serializer>(view: View<'_, T>, serializer: S) -> Result<S::Ok, S::Error> {
    let mut copy = None;
    let view = on_host(view, &mut copy).map_err(Error::custom)?;
    let mut fields = serializer.serialize_struct(NAME, FIELDS.len())?;
    fields.serialize_field(FIELDS[0], &VERSION)?;
    fields.serialize_field(FIELDS[1], &T::DTYPE)?;
    fields.serialize_field(FIELDS[2], view.shape())?;
    fields.serialize_field(FIELDS[3], &Data(view))?;
    fields.end()
}

/// Elements on the host.
struct Data<'a, T: Element>(View<'a, T>);

impl<T: Element> Serialize for Data<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return serializer.collect_seq(self.0.iter().map_err(Error::custom)?.map(Readable));
        }
        let packed = (!self.0.is_contiguous()).then(|| self.0.to_tensor());
        let packed = packed.transpose().map_err(Error::custom)?;
        let elements = packed.as_ref().map_or(self.0, Tensor::view);
        let elements = elements.as_slice().map_err(Error::custom)?;
        // SAFETY: no element type has padding, so all its bytes are written.
        let bytes =
            unsafe { std::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) };
        serializer.serialize_bytes(&little_endian(bytes, T::DTYPE))
    }
}

/// One element in a format for people.
struct Readable<T>(T);

impl<T: Element> Serialize for Readable<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.to_scalar() {
            Scalar::Int(x) if T::DTYPE == DType::Bool => serializer.serialize_bool(x != 0),
            Scalar::Int(x) => serializer.serialize_i64(x),
            Scalar::Float(x) if x.is_nan() => serializer.serialize_str("NaN"),
            Scalar::Float(f64::INFINITY) => serializer.serialize_str("inf"),
            Scalar::Float(f64::NEG_INFINITY) => serializer.serialize_str("-inf"),
            // Readers parse to f64 and round again. For a few f32s with large exponents, such as
            // 7.038531e-26, the shortest digits then give a neighbour, so those keep all of theirs.
            Scalar::Float(x) if T::DTYPE != DType::F64 && (1e-12..1e16).contains(&x.abs()) => {
                serializer.serialize_f32(x as f32)
            }
            Scalar::Float(x) => serializer.serialize_f64(x),
        }
    }
}
