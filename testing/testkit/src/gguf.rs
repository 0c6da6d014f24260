//! Writes small GGUF files. It shares no code with the reader, and checks nothing, so it can write bad ones too.
//!
//! ```
//! use tensor_testkit::gguf::{self, GgufFile};
//!
//! let file = GgufFile::new()
//!     .set("general.architecture", "llama")
//!     .set("llama.block_count", 2u32)
//!     .set("tokenizer.ggml.tokens", vec!["a", "b"])
//!     .tensor_f32("norm", &[2], &[1.0, 2.0])
//!     .tensor("weight", &[3, 32], gguf::Q8_0, vec![0; 3 * 34]);
//! assert!(file.to_bytes().starts_with(b"GGUF"));
//! ```

use std::path::Path;

pub use numbers::*;

/// ggml's numbers for the common tensor types.
#[allow(missing_docs, reason = "each is named for its type")]
mod numbers {
    pub const F32: u32 = 0;
    pub const F16: u32 = 1;
    pub const Q4_0: u32 = 2;
    pub const Q4_1: u32 = 3;
    pub const Q5_0: u32 = 6;
    pub const Q5_1: u32 = 7;
    pub const Q8_0: u32 = 8;
    pub const Q4_K: u32 = 12;
    pub const Q5_K: u32 = 13;
    pub const Q6_K: u32 = 14;
    pub const BF16: u32 = 30;
}

/// A value of metadata: a number, a `bool`, a string, or a `Vec` of values.
pub trait Value {
    /// GGUF's number for its type.
    const TYPE: u32;

    /// Appends the value, without its type.
    fn write(&self, to: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($type:ty = $number:literal),*) => {$(
        impl Value for $type {
            const TYPE: u32 = $number;

            fn write(&self, to: &mut Vec<u8>) {
                to.extend(self.to_le_bytes());
            }
        }
    )*};
}

numbers!(u8 = 0, i8 = 1, u16 = 2, i16 = 3, u32 = 4, i32 = 5, f32 = 6, u64 = 10, i64 = 11, f64 = 12);

impl Value for bool {
    const TYPE: u32 = 7;

    fn write(&self, to: &mut Vec<u8>) {
        to.push(u8::from(*self));
    }
}

impl Value for &str {
    const TYPE: u32 = 8;

    fn write(&self, to: &mut Vec<u8>) {
        (self.len() as u64).write(to);
        to.extend(self.as_bytes());
    }
}

impl Value for String {
    const TYPE: u32 = 8;

    fn write(&self, to: &mut Vec<u8>) {
        self.as_str().write(to);
    }
}

impl<T: Value> Value for Vec<T> {
    const TYPE: u32 = 9;

    fn write(&self, to: &mut Vec<u8>) {
        T::TYPE.write(to);
        (self.len() as u64).write(to);
        self.iter().for_each(|element| element.write(to));
    }
}

/// The contents of a GGUF file.
#[derive(Clone, Debug)]
pub struct GgufFile {
    version: u32,
    alignment: usize,
    /// Each key, with its value's type and bytes.
    metadata: Vec<(String, Vec<u8>)>,
    tensors: Vec<StoredTensor>,
}

#[derive(Clone, Debug)]
struct StoredTensor {
    name: String,
    shape: Vec<usize>,
    ggml_type: u32,
    data: Vec<u8>,
}

impl Default for GgufFile {
    fn default() -> GgufFile {
        GgufFile { version: 3, alignment: 32, metadata: Vec::new(), tensors: Vec::new() }
    }
}

impl GgufFile {
    /// An empty file of version 3.
    pub fn new() -> GgufFile {
        GgufFile::default()
    }

    /// Sets the version that the file claims. The layout is always that of versions 2 and 3.
    pub fn version(self, version: u32) -> GgufFile {
        GgufFile { version, ..self }
    }

    /// Aligns the data to this many bytes, and sets `general.alignment`.
    pub fn alignment(self, bytes: u32) -> GgufFile {
        GgufFile { alignment: bytes as usize, ..self }.set("general.alignment", bytes)
    }

    /// Sets a key, replacing any value that it had.
    pub fn set<T: Value>(self, key: &str, value: T) -> GgufFile {
        let mut bytes = Vec::new();
        value.write(&mut bytes);
        self.without(key).raw(key, T::TYPE, &bytes)
    }

    /// Adds a key, even if the file has it already, with any type number and any bytes as its value.
    pub fn raw(mut self, key: &str, value_type: u32, bytes: &[u8]) -> GgufFile {
        self.metadata.push((key.into(), [&value_type.to_le_bytes(), bytes].concat()));
        self
    }

    /// Removes the key or the tensor of this name.
    pub fn without(mut self, name: &str) -> GgufFile {
        self.metadata.retain(|(key, _)| key != name);
        self.tensors.retain(|tensor| tensor.name != name);
        self
    }

    /// Adds a tensor, whose `shape` is row-major.
    pub fn tensor(
        mut self,
        name: &str,
        shape: &[usize],
        ggml_type: u32,
        data: impl Into<Vec<u8>>,
    ) -> GgufFile {
        let (name, shape, data) = (name.into(), shape.into(), data.into());
        self.tensors.push(StoredTensor { name, shape, ggml_type, data });
        self
    }

    /// Adds a tensor of `F32`.
    pub fn tensor_f32(self, name: &str, shape: &[usize], values: &[f32]) -> GgufFile {
        self.tensor(name, shape, F32, Vec::from_iter(values.iter().flat_map(|x| x.to_le_bytes())))
    }

    /// The start of the file, up to the padding before the data.
    pub fn header(&self) -> Vec<u8> {
        let mut bytes = b"GGUF".to_vec();
        let to = &mut bytes;
        self.version.write(to);
        (self.tensors.len() as u64).write(to);
        (self.metadata.len() as u64).write(to);
        for (key, value) in &self.metadata {
            key.write(to);
            to.extend(value);
        }
        let mut offset = 0;
        for tensor in &self.tensors {
            tensor.name.write(to);
            (tensor.shape.len() as u32).write(to);
            tensor.shape.iter().rev().for_each(|&size| (size as u64).write(to));
            tensor.ggml_type.write(to);
            (offset as u64).write(to);
            offset += tensor.data.len().next_multiple_of(self.alignment);
        }
        bytes
    }

    /// The whole file. No padding follows the last tensor.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.header();
        for tensor in &self.tensors {
            bytes.resize(bytes.len().next_multiple_of(self.alignment), 0);
            bytes.extend(&tensor.data);
        }
        bytes
    }

    /// Writes the file to `path`, and panics if that fails.
    pub fn save(&self, path: impl AsRef<Path>) {
        std::fs::write(path, self.to_bytes()).expect("the file can be written");
    }
}
