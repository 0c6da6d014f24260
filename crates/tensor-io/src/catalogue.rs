//! Tensors that are looked up by name: all that safetensors, GGUF and `.npz` share once they are open.

use std::io::Read;
use std::path::{Path, PathBuf};

use tensor_core::{AnyTensor, Device, Error, ErrorKind, Result, with_element};

use crate::Entry;
use crate::error::{in_file, in_tensor};
use crate::load::{self, Cast};
use crate::source::Source;

/// Where a tensor's elements are.
pub(crate) trait Place {
    /// What errors call the format.
    const FORMAT: &str;

    fn source(&self) -> &Source;

    /// A reader that starts at the first element.
    fn data(&self) -> Result<impl Read>;
}

#[derive(Debug)]
pub(crate) struct Catalogue<P> {
    pub(crate) path: PathBuf,
    /// The tensors, in the order of their data. No two have one name.
    pub(crate) tensors: Vec<(Entry, P)>,
    /// Indices of the tensors, sorted by name.
    by_name: Vec<usize>,
}

impl<P: Place> Catalogue<P> {
    pub(crate) fn new(path: &Path, tensors: Vec<(Entry, P)>) -> Self {
        let mut by_name = Vec::from_iter(0..tensors.len());
        by_name.sort_by_key(|&index| tensors[index].0.name());
        Catalogue { path: path.into(), tensors, by_name }
    }

    /// A name that two of the tensors have. A reader that has not ruled this out asks, and refuses the file.
    pub(crate) fn repeated_name(&self) -> Option<&str> {
        let names = self.by_name.iter().map(|&index| self.tensors[index].0.name());
        names.clone().zip(names.skip(1)).find_map(|(name, next)| (name == next).then_some(name))
    }

    pub(crate) fn find(&self, name: &str) -> Result<&(Entry, P)> {
        let found = self.by_name.binary_search_by_key(&name, |&index| self.tensors[index].0.name());
        found.map(|at| &self.tensors[self.by_name[at]]).map_err(|_| {
            let message = format!("it is not among the file's {} tensors", self.tensors.len());
            let error = Error::new(ErrorKind::InvalidArgument, message);
            in_file(P::FORMAT, &self.path, in_tensor(name, error))
        })
    }

    /// Hands a tensor's data to `action`, and names the file and the tensor in any error.
    pub(crate) fn read<R>(
        &self,
        name: &str,
        action: impl FnOnce(&Entry, &mut dyn Read) -> Result<R>,
    ) -> Result<R> {
        let (entry, place) = self.find(name)?;
        let source = place.source();
        let result = source.while_unchanged(|| action(entry, &mut place.data()?));
        result.map_err(|error| in_file(P::FORMAT, source.path(), in_tensor(name, error)))
    }

    pub(crate) fn load_any(&self, name: &str, device: &Device) -> Result<AnyTensor> {
        self.read(name, |entry, data| {
            with_element!(entry.supported_dtype()?, T => {
                load::new_tensor::<T>(entry, data, device, Cast::Never).map(AnyTensor::from)
            })
        })
    }
}

/// The public methods of a type that has a `catalogue`.
macro_rules! named_tensors {
    ($type:ty) => {
        const _: () = {
            use std::path::Path;

            use tensor_core::{AnyTensor, Destination, Device, Element, Result, Tensor};
            use $crate::Entry;
            use $crate::load::{Cast, into, new_tensor};

            impl $type {
                /// The path that it was opened with.
                pub fn path(&self) -> &Path {
                    &self.catalogue.path
                }

                /// The tensors, in the order of their data, which is the quickest to load them in.
                pub fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> {
                    self.catalogue.tensors.iter().map(|(entry, _)| entry)
                }

                /// The tensor of this name.
                ///
                /// # Errors
                /// Fails if there is none.
                pub fn entry(&self, name: &str) -> Result<&Entry> {
                    self.catalogue.find(name).map(|(entry, _)| entry)
                }

                /// Loads a tensor.
                ///
                /// # Errors
                /// Fails if it is missing or damaged, if its elements are not `T`, if it has more
                /// than 8 axes, if the file has changed since it was opened, or if the device is
                /// out of memory.
                pub fn load<T: Element>(&self, name: &str, device: &Device) -> Result<Tensor<T>> {
                    let cast = Cast::Never;
                    self.catalogue.read(name, |entry, data| new_tensor(entry, data, device, cast))
                }

                /// As [`load`](Self::load), with whichever element type the file gives.
                ///
                /// # Errors
                /// Fails if the element type is one that tensors cannot hold.
                pub fn load_any(&self, name: &str, device: &Device) -> Result<AnyTensor> {
                    self.catalogue.load_any(name, device)
                }

                /// As [`load`](Self::load), into a destination of any strides.
                ///
                /// # Errors
                /// Fails if the destination has another shape. If reading fails midway, some of its
                /// elements have been overwritten.
                pub fn load_into<D: Destination>(&self, name: &str, to: D) -> Result<D::Output> {
                    self.catalogue.read(name, |entry, data| into(entry, data, to, Cast::Never))
                }

                /// As [`load`](Self::load), [casting](Element::cast) each element to `T` as it is
                /// read. The file may also hold any other integers or 8-bit floats.
                ///
                /// # Errors
                /// Fails, naming the element, if one is outside the range of `T`.
                pub fn convert<T: Element>(
                    &self,
                    name: &str,
                    device: &Device,
                ) -> Result<Tensor<T>> {
                    let cast = Cast::AsNeeded;
                    self.catalogue.read(name, |entry, data| new_tensor(entry, data, device, cast))
                }

                /// As [`convert`](Self::convert), into a destination of any strides.
                ///
                /// # Errors
                /// Fails as [`convert`](Self::convert) and [`load_into`](Self::load_into) do.
                pub fn convert_into<D: Destination>(&self, name: &str, to: D) -> Result<D::Output> {
                    self.catalogue.read(name, |entry, data| into(entry, data, to, Cast::AsNeeded))
                }
            }
        };
    };
}

pub(crate) use named_tensors;
