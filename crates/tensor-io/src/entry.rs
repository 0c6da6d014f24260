//! What a header says of a tensor, in any format.

use tensor_core::{DType, Result, bail};

/// What a file's header says of one tensor.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(crate) name: String,
    pub(crate) dtype: Option<DType>,
    pub(crate) dtype_name: String,
    pub(crate) shape: Vec<usize>,
    pub(crate) big_endian: bool,
    pub(crate) column_major: bool,
}

impl Entry {
    /// The tensor's name. That of a lone `.npy` file is empty.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The element type, or `None` for one that tensors cannot hold.
    pub fn dtype(&self) -> Option<DType> {
        self.dtype
    }

    /// The element type as the format's own tools name it: `F32` or `F8_E4M3` in safetensors, and
    /// `float32` or `complex64` in NumPy's files.
    pub fn dtype_name(&self) -> &str {
        &self.dtype_name
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The element type. Fails if tensors cannot hold it.
    pub(crate) fn supported_dtype(&self) -> Result<DType> {
        match self.dtype {
            Some(dtype) => Ok(dtype),
            None => bail!(DType, "its element type, {}, is not supported", self.dtype_name),
        }
    }

    /// The bytes that its shape needs, with elements of this many bits.
    pub(crate) fn bytes(&self, element_bits: usize) -> Result<u128> {
        let times = |bits: u128, &size: &usize| bits.checked_mul(size as u128);
        let Some(bits) = self.shape.iter().try_fold(element_bits as u128, times) else {
            bail!(Format, "{} has more bytes than can be addressed", self.type_and_shape());
        };
        Ok(bits.div_ceil(8))
    }

    pub(crate) fn type_and_shape(&self) -> String {
        format!("{} {:?}", self.dtype_name, self.shape)
    }
}
