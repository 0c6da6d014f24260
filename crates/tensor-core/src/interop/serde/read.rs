//! Deserialising: the struct and its header. The fields may come in any order, since tools sort them.

use std::fmt::{self, Formatter};
use std::marker::PhantomData;

use serde_core::de::{Deserialize, DeserializeSeed, Deserializer, Error, IgnoredAny};
use serde_core::de::{MapAccess, SeqAccess, Visitor};

use super::elements::Target;
use super::{FIELDS, NAME, VERSION};
use crate::backend::Layout;
use crate::interop::DTYPES;
use crate::{AnyTensor, DType, Device, Element, MAX_RANK, Tensor};

/// Fails if the name is not that of an element type.
impl<'de> Deserialize<'de> for DType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        DTYPES.into_iter().find(|dtype| dtype.to_string() == name).ok_or_else(|| {
            let known = DTYPES.map(|dtype| dtype.to_string()).join(", ");
            Error::custom(format_args!(
                "deserialize: the element type {name:?} is not one of {known}"
            ))
        })
    }
}

/// [`AnyTensor::deserialize_seed`] on [`Device::cpu`].
impl<'de> Deserialize<'de> for AnyTensor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        AnyTensor::deserialize_seed(Device::host()).deserialize(deserializer)
    }
}

/// [`Tensor::deserialize_seed`] on [`Device::cpu`].
impl<'de, T: Element> Deserialize<'de> for Tensor<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Tensor::deserialize_seed(Device::host()).deserialize(deserializer)
    }
}

impl AnyTensor {
    /// Deserialises onto `device`. Memory is taken for the data that arrives, never for what a
    /// length or a shape claims.
    ///
    /// It fails if the version is not known, if the data does not fit the shape or the element
    /// type, or if the device has no room.
    pub fn deserialize_seed<'de>(
        device: &Device,
    ) -> impl DeserializeSeed<'de, Value = Self> + Copy {
        Whole { device, wanted: None }
    }
}

impl<T: Element> Tensor<T> {
    /// As [`AnyTensor::deserialize_seed`], and it also fails if the elements are not `T`.
    pub fn deserialize_seed<'de>(
        device: &Device,
    ) -> impl DeserializeSeed<'de, Value = Self> + Copy {
        Typed(device, PhantomData)
    }
}

#[derive(Clone, Copy)]
struct Typed<'a, T>(&'a Device, PhantomData<T>);

impl<'de, T: Element> DeserializeSeed<'de> for Typed<'_, T> {
    type Value = Tensor<T>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Tensor<T>, D::Error> {
        Whole { device: self.0, wanted: Some(T::DTYPE) }
            .deserialize(deserializer)
            .map(Tensor::typed)
    }
}

/// Reads the struct. It gives a tensor of the wanted type, if there is one.
#[derive(Clone, Copy)]
struct Whole<'a> {
    device: &'a Device,
    wanted: Option<DType>,
}

impl Whole<'_> {
    fn check_dtype<E: Error>(self, found: DType) -> Result<DType, E> {
        match self.wanted.filter(|&wanted| wanted != found) {
            Some(wanted) => {
                Err(E::custom(format_args!("deserialize: the tensor holds {found}, not {wanted}")))
            }
            None => Ok(found),
        }
    }
}

fn check_version<E: Error>(version: u32) -> Result<(), E> {
    if version != VERSION {
        let known = format_args!("this release reads version {VERSION}");
        return Err(E::custom(format_args!(
            "deserialize: the tensor has version {version}, and {known}"
        )));
    }
    Ok(())
}

fn set_once<V, E: Error>(field: &mut Option<V>, name: &'static str, value: V) -> Result<(), E> {
    field.replace(value).map_or(Ok(()), |_| Err(E::duplicate_field(name)))
}

impl<'de> DeserializeSeed<'de> for Whole<'_> {
    type Value = AnyTensor;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<AnyTensor, D::Error> {
        deserializer.deserialize_struct(NAME, FIELDS, self)
    }
}

impl<'de> Visitor<'de> for Whole<'_> {
    type Value = AnyTensor;

    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("a tensor: a struct of version, dtype, shape and data")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut fields: A) -> Result<AnyTensor, A::Error> {
        let missing = |index: usize| A::Error::missing_field(FIELDS[index]);
        check_version(fields.next_element()?.ok_or_else(|| missing(0))?)?;
        let dtype = self.check_dtype(fields.next_element()?.ok_or_else(|| missing(1))?)?;
        let layout = fields.next_element_seed(Shape)?.ok_or_else(|| missing(2))?;
        let target = Target { device: self.device, dtype: Some(dtype), layout: Some(layout) };
        let data = fields.next_element_seed(target)?.ok_or_else(|| missing(3))?;
        data.finish(self.device, dtype, layout).map_err(Error::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<AnyTensor, A::Error> {
        let (mut version, mut dtype, mut layout, mut data) = (None, None, None, None);
        while let Some(key) = fields.next_key_seed(Key)? {
            match key {
                Some(name @ "version") => {
                    set_once(&mut version, name, check_version(fields.next_value()?)?)?;
                }
                Some(name @ "dtype") => {
                    set_once(&mut dtype, name, self.check_dtype(fields.next_value()?)?)?;
                }
                Some(name @ "shape") => {
                    set_once(&mut layout, name, fields.next_value_seed(Shape)?)?
                }
                Some(name @ "data") => {
                    let target =
                        Target { device: self.device, dtype: dtype.or(self.wanted), layout };
                    set_once(&mut data, name, fields.next_value_seed(target)?)?;
                }
                _ => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        let missing = |index: usize| A::Error::missing_field(FIELDS[index]);
        version.ok_or_else(|| missing(0))?;
        let (dtype, layout) = (dtype.ok_or_else(|| missing(1))?, layout.ok_or_else(|| missing(2))?);
        data.ok_or_else(|| missing(3))?.finish(self.device, dtype, layout).map_err(Error::custom)
    }
}

/// Reads which of the [`FIELDS`] comes next, if any.
struct Key;

impl<'de> DeserializeSeed<'de> for Key {
    type Value = Option<&'static str>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_identifier(self)
    }
}

impl Visitor<'_> for Key {
    type Value = Option<&'static str>;

    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("the name of a field")
    }

    fn visit_u64<E: Error>(self, index: u64) -> Result<Self::Value, E> {
        Ok(usize::try_from(index).ok().and_then(|index| FIELDS.get(index)).copied())
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<Self::Value, E> {
        self.visit_bytes(name.as_bytes())
    }

    fn visit_bytes<E: Error>(self, name: &[u8]) -> Result<Self::Value, E> {
        Ok(FIELDS.iter().copied().find(|field| field.as_bytes() == name))
    }
}

/// Reads a shape, and gives its packed layout.
struct Shape;

impl<'de> DeserializeSeed<'de> for Shape {
    type Value = Layout;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Layout, D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Shape {
    type Value = Layout;

    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("a shape: a list of sizes")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sizes: A) -> Result<Layout, A::Error> {
        let mut shape = Vec::new();
        while let Some(size) = sizes.next_element()? {
            if shape.len() == MAX_RANK {
                let message = format_args!("deserialize: the shape has more than {MAX_RANK} axes");
                return Err(Error::custom(message));
            }
            shape.push(size);
        }
        Layout::contiguous(&shape).map_err(|error| Error::custom(error.within("deserialize")))
    }
}
