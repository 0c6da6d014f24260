//! A file's tensors as constants.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use tensor_core::{
    AnyTensor, DType, Device, Element, LazyTensor, Result, Tensor, bail, bf16, f16, with_element,
};
use tensor_graph::{ConstantData, Function, Value};
use tensor_io::RawFile;

use super::{proto, types};

/// A tensor of up to this many bytes is read at once, so that equal ones become one.
const SMALL: usize = 128;

/// The files that hold a model's tensors.
pub(crate) struct Weights<'a> {
    path: &'a Path,
    file: &'a RawFile,
    external: RefCell<HashMap<PathBuf, RawFile>>,
    /// The constants so far, whose number keeps their names apart.
    count: Cell<usize>,
}

impl<'a> Weights<'a> {
    pub fn new(path: &'a Path, file: &'a RawFile) -> Weights<'a> {
        Weights { path, file, external: RefCell::default(), count: Cell::new(0) }
    }

    /// Adds a tensor of the model.
    pub fn stored(&self, f: &Function<'_>, name: &str, tensor: &proto::Tensor) -> Result<Value> {
        let (fields, dtype) = (&tensor.fields, types::dtype(tensor.fields.element)?);
        let Ok(shape) =
            fields.shape.iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>()
        else {
            bail!(Format, "its shape {:?} has a negative size", fields.shape);
        };
        let lazy = if fields.is_external {
            self.external(name, dtype, &shape, &fields.external)?
        } else if let Some(Range { start, end }) = tensor.raw {
            let len = self.file.bytes();
            self.file.tensor("onnx", name, dtype, &shape, len - end..len.wrapping_sub(start))?
        } else {
            return self.add(f, name, listed(fields, dtype, &shape)?);
        };
        match lazy.bytes() {
            ..=SMALL => self.add(f, name, lazy.load(&Device::cpu())?),
            _ => self.constant(f, name, lazy.into()),
        }
    }

    /// Adds any tensor. One element becomes a number, which ops and passes do more with.
    pub fn add(&self, f: &Function<'_>, name: &str, tensor: AnyTensor) -> Result<Value> {
        match tensor.shape().iter().all(|&size| size == 1) {
            true => {
                with_element!(tensor.dtype(), T => f.full(tensor.shape(), T::DTYPE, tensor.view::<T>()?.to_vec()?[0]))
            }
            false => self.constant(f, name, tensor.into()),
        }
    }

    fn constant(&self, f: &Function<'_>, name: &str, data: ConstantData) -> Result<Value> {
        f.constant(&format!("{name} #{}", self.count.replace(self.count.get() + 1)), data)
    }

    fn external(
        &self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        entries: &[proto::Entry],
    ) -> Result<LazyTensor> {
        let find =
            |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
        let number = |key: &str| match find(key).map(|text| (text, text.parse::<u64>())) {
            Some((text, Err(_))) => bail!(Format, "the {key} of its external data is {text:?}"),
            found => Ok(found.and_then(|(_, number)| number.ok())),
        };
        let Some(location) = find("location") else {
            bail!(Format, "its external data has no location")
        };
        // Links are followed, since a hub's cache is made of them.
        if !Path::new(location)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            bail!(
                Format,
                "its external data is at {location:?}, which is outside the model's folder"
            );
        }
        let (path, mut files) =
            (self.path.with_file_name("").join(location), self.external.borrow_mut());
        let within = |error: tensor_core::Error| {
            error.within(format_args!("the external data {}", path.display()))
        };
        let file = match files.entry(path.clone()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(new) => new.insert(RawFile::open_part(&path).map_err(within)?),
        };
        let bytes = shape
            .iter()
            .fold(dtype.size() as u64, |bytes, &size| bytes.saturating_mul(size as u64));
        let start = number("offset")?.unwrap_or(0);
        let end =
            start.saturating_add(number("length")?.filter(|&length| length > 0).unwrap_or(bytes));
        if end > file.bytes() {
            bail!(
                Format,
                "the external data {} is truncated at {} bytes",
                path.display(),
                file.bytes()
            );
        }
        file.tensor("onnx", name, dtype, shape, start..end)
    }
}

/// A tensor whose elements are a list in its message.
fn listed(fields: &proto::TensorFields, dtype: DType, shape: &[usize]) -> Result<AnyTensor> {
    fn of<T: Element>(shape: &[usize], elements: impl Iterator<Item = T>) -> Result<AnyTensor> {
        Ok(Tensor::from_slice(&Device::cpu(), shape, &Vec::from_iter(elements))?.into())
    }
    let small = fields.int32s.iter().copied();
    match dtype {
        DType::F32 => of(shape, fields.floats.iter().copied()),
        DType::F64 => of(shape, fields.doubles.iter().copied()),
        DType::I64 => of(shape, fields.int64s.iter().copied()),
        DType::U32 => of(shape, fields.uint64s.iter().map(|&x| x as u32)),
        DType::F16 => of(shape, small.map(|bits| f16::from_bits(bits as u16))),
        DType::Bf16 => of(shape, small.map(|bits| bf16::from_bits(bits as u16))),
        _ => with_element!(dtype, T => of(shape, small.map(Element::cast::<T>))),
    }
}
