//! Deserialising: the field `data`, with as much of the header as came before it.

use std::fmt::{self, Display, Formatter};

use serde_core::de::{Deserialize, DeserializeSeed, Deserializer, Error, SeqAccess};
use serde_core::de::{Unexpected, Visitor};

use super::little_endian;
use crate::backend::{Layout, RawView};
use crate::element::Scalar;
use crate::error::Bytes;
use crate::interop::check_bools;
use crate::transfer::copy_elements;
use crate::view::layout_of;
use crate::{AnyTensor, AsView, DType, Device, Element, Result, Tensor, View};
use crate::{bail, with_element};

const OP: &str = "deserialize";

/// Reads the data for a device.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub device: &'a Device,
    pub dtype: Option<DType>,
    pub layout: Option<Layout>,
}

/// Data that has been read, and may still be waiting for its header.
pub(super) enum Data {
    /// The elements as a tensor of the header's type, with one axis.
    Flat(AnyTensor),
    Bytes(Vec<u8>),
    Values(Untyped),
}

/// A list whose element type is not known yet. It takes at most three times the bytes of its text.
pub(super) struct Untyped {
    /// For each element, the element itself if it is a small whole number, or else one of the codes.
    codes: Vec<u8>,
    /// The bits of each element whose code is [`INT`] or [`FLOAT`].
    words: Vec<u64>,
}

const FALSE: u8 = 252;
const TRUE: u8 = 253;
const INT: u8 = 254;
const FLOAT: u8 = 255;

impl Untyped {
    /// The code of `value`. If that is not enough, its bits join `words`.
    fn encode(value: Value, words: &mut Vec<u64>) -> Result<u8> {
        let (code, word) = match value {
            Value::Bool(x) => return Ok(if x { TRUE } else { FALSE }),
            Value::Int(x) if (0..FALSE.into()).contains(&x) => return Ok(x as u8),
            Value::Int(x) => (INT, x.cast_unsigned()),
            Value::Float(x) => (FLOAT, x.to_bits()),
        };
        if words.try_reserve(1).is_err() {
            bail!(OutOfMemory, "{OP}: out of memory on the host, after {} numbers", words.len());
        }
        words.push(word);
        Ok(code)
    }

    fn into_values(self) -> impl ExactSizeIterator<Item = Value> {
        let mut words = self.words.into_iter();
        self.codes.into_iter().map(move |code| match code {
            FALSE | TRUE => Value::Bool(code == TRUE),
            INT => Value::Int(words.next().unwrap_or_default().cast_signed()),
            FLOAT => Value::Float(f64::from_bits(words.next().unwrap_or_default())),
            small => Value::Int(small.into()),
        })
    }
}

impl Data {
    /// Fails if the data does not fit the header, or the device has no room.
    pub fn finish(self, device: &Device, dtype: DType, layout: Layout) -> Result<AnyTensor> {
        let mut tensor = match self {
            Data::Flat(tensor) => tensor,
            Data::Bytes(bytes) => from_bytes(device, dtype, &bytes)?,
            Data::Values(values) => with_element!(dtype, T => {
                let mut values = values.into_values();
                let mut elements = Gathered::new(device, dtype.size(), values.len());
                values.try_for_each(|value| elements.push(value.to::<T>()?))?;
                elements.into_tensor()?
            }),
        };
        tensor.layout = layout_of(OP, layout.shape(), tensor.layout.len())?;
        Ok(tensor)
    }
}

fn from_bytes(device: &Device, dtype: DType, bytes: &[u8]) -> Result<AnyTensor> {
    if !bytes.len().is_multiple_of(dtype.size()) {
        bail!(Format, "{OP}: {} bytes are not a whole number of {dtype}", bytes.len());
    }
    if dtype == DType::Bool {
        check_bools(OP, bytes.iter().copied())?;
    }
    let bytes = little_endian(bytes, dtype);
    let from = View::from_slice([bytes.len()], &bytes)?;
    // SAFETY: the tensor has as many bytes as are copied to it, and they are valid elements.
    unsafe {
        let tensor = AnyTensor::unwritten(device, dtype, &[bytes.len() / dtype.size()])?;
        let to = RawView::new(tensor.buffer.ptr(), DType::U8, &from.layout, device);
        copy_elements(from.as_raw(), to)?;
        Ok(tensor)
    }
}

/// Fails unless the limit of `device` leaves room for `bytes`. Idle scratch would make way.
fn check_room(device: &Device, bytes: usize) -> Result<()> {
    let Some(limit) = device.memory_limit() else { return Ok(()) };
    let stats = device.stats();
    let held = stats.live_bytes.saturating_sub(stats.kept_scratch_bytes);
    if bytes > limit.saturating_sub(held) { device.out_of_memory(bytes) } else { Ok(()) }
}

/// A list on the host that grows as items arrive, while the device has room for what they become.
struct Gathered<'a, V> {
    items: Vec<V>,
    device: &'a Device,
    /// The least that one item takes on the device.
    item_bytes: usize,
    most: usize,
}

impl<'a, V> Gathered<'a, V> {
    fn new(device: &'a Device, item_bytes: usize, most: usize) -> Self {
        Gathered { items: Vec::new(), device, item_bytes, most }
    }

    fn push(&mut self, item: V) -> Result<()> {
        let len = self.items.len();
        if len == self.most {
            bail!(Shape, "{OP}: the shape needs {len} elements, and there are more");
        }
        if len == self.items.capacity() {
            let fits = |more: usize| check_room(self.device, (len + more) * self.item_bytes);
            let mut more = len.max(64).min(self.most - len);
            while more > 1 && fits(more).is_err() {
                more /= 2;
            }
            fits(more)?;
            if self.items.try_reserve_exact(more).is_err() {
                let bytes = Bytes((len + more).saturating_mul(size_of::<V>()));
                bail!(OutOfMemory, "{OP}: out of memory on the host: asked for {bytes}");
            }
        }
        self.items.push(item);
        Ok(())
    }

    fn into_tensor(mut self) -> Result<AnyTensor>
    where
        V: Element,
    {
        self.items.shrink_to_fit();
        Tensor::from_vec(self.device, [self.items.len()], self.items).map(AnyTensor::from)
    }
}

impl<'a> Target<'a> {
    fn gather<'de, V, A: SeqAccess<'de>>(
        self,
        mut values: A,
        mut convert: impl FnMut(Value) -> Result<V>,
    ) -> Result<Gathered<'a, V>, A::Error> {
        let most = self.layout.map_or(usize::MAX, |layout| layout.len());
        let mut gathered = Gathered::new(self.device, self.dtype.map_or(1, DType::size), most);
        while let Some(value) = values.next_element()? {
            convert(value).and_then(|item| gathered.push(item)).map_err(Error::custom)?;
        }
        Ok(gathered)
    }
}

impl<'de> DeserializeSeed<'de> for Target<'_> {
    type Value = Data;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Data, D::Error> {
        // Before the format reads the data, for which it may allocate.
        if let (Some(dtype), Some(layout)) = (self.dtype, self.layout) {
            let bytes = layout.bytes(dtype);
            bytes.and_then(|bytes| check_room(self.device, bytes)).map_err(Error::custom)?;
        }
        // Inside a flattened struct or a tagged enum, every format claims to be for people.
        if deserializer.is_human_readable() {
            deserializer.deserialize_any(self)
        } else {
            deserializer.deserialize_byte_buf(self)
        }
    }
}

impl<'de> Visitor<'de> for Target<'_> {
    type Value = Data;

    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("a tensor's data: a flat list of elements, or their bytes")
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Data, E> {
        let data = match self.dtype {
            Some(dtype) => from_bytes(self.device, dtype, bytes).map(Data::Flat),
            None => check_room(self.device, bytes.len())
                .and_then(|()| View::from_slice([bytes.len()], bytes)?.to_vec())
                .map(Data::Bytes),
        };
        data.map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, values: A) -> Result<Data, A::Error> {
        let Some(dtype) = self.dtype else {
            let mut words = Vec::new();
            let codes = self.gather(values, |value| Untyped::encode(value, &mut words))?.items;
            return Ok(Data::Values(Untyped { codes, words }));
        };
        let tensor = with_element!(dtype, T => self.gather(values, Value::to::<T>)?.into_tensor());
        tensor.map(Data::Flat).map_err(Error::custom)
    }
}

/// An element as a format for people has it.
#[derive(Clone, Copy)]
pub(super) enum Value {
    Bool(bool),
    Int(i64),
    Float(f64),
}

impl Value {
    /// Fails unless `T` holds it. A float type may round it, but not to infinity.
    fn to<T: Element>(self) -> Result<T> {
        let is_float = T::DTYPE.is_float();
        let element = match self {
            Value::Bool(x) => Some(x.cast()).filter(|_| T::DTYPE == DType::Bool),
            _ if T::DTYPE == DType::Bool => None,
            Value::Int(x) if is_float => {
                Some(x.cast::<T>()).filter(|y| y.cast::<f64>().is_finite())
            }
            Value::Int(x) => Some(x.cast::<T>()).filter(|y| y.to_scalar() == Scalar::Int(x)),
            Value::Float(x) => Some(x.cast::<T>())
                .filter(|y| is_float && y.cast::<f64>().is_finite() == x.is_finite()),
        };
        match element {
            Some(element) => Ok(element),
            None => bail!(DType, "{OP}: {} cannot hold {self}", T::DTYPE),
        }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Value::Bool(x) => x.fmt(f),
            Value::Int(x) => x.fmt(f),
            Value::Float(x) => write!(f, "{x:?}"),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(OneValue)
    }
}

struct OneValue;

impl Visitor<'_> for OneValue {
    type Value = Value;

    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(r#"an element: a number, a bool, "NaN", "inf" or "-inf""#)
    }

    fn visit_bool<E: Error>(self, x: bool) -> Result<Value, E> {
        Ok(Value::Bool(x))
    }

    fn visit_i64<E: Error>(self, x: i64) -> Result<Value, E> {
        Ok(Value::Int(x))
    }

    fn visit_u64<E: Error>(self, x: u64) -> Result<Value, E> {
        // Only a float type can hold one that is past i64.
        Ok(x.try_into().map_or(Value::Float(x as f64), Value::Int))
    }

    fn visit_f64<E: Error>(self, x: f64) -> Result<Value, E> {
        Ok(Value::Float(x))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        match text {
            "NaN" => Ok(Value::Float(f64::NAN)),
            "inf" => Ok(Value::Float(f64::INFINITY)),
            "-inf" => Ok(Value::Float(f64::NEG_INFINITY)),
            _ => Err(E::invalid_value(Unexpected::Str(text), &self)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_no_type_takes_at_most_three_times_its_text() {
        for element in ["0", "-1", "252", "0.5", "true"] {
            let text = format!("[{}]", [element; 256].join(","));
            let target = Target { device: Device::host(), dtype: None, layout: None };
            let data = target.deserialize(&mut serde_json::Deserializer::from_str(&text));
            let Ok(Data::Values(list)) = data else { panic!("{element} is not read") };
            assert!(list.codes.capacity() + 8 * list.words.capacity() <= 3 * text.len());
        }
    }
}
