//! What a header says of a tensor, in any format.

use tensor_core::{DType, Result, bail};

use crate::stored::Stored;

/// The most axes that a header may give a tensor, which is NumPy's own limit.
pub(crate) const MAX_AXES: usize = 64;

/// What a file's header says of one tensor.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(crate) name: String,
    /// `None` for a type that cannot be loaded as elements.
    pub(crate) stored: Option<Stored>,
    /// The name of its format, if it is quantised in blocks.
    pub(crate) quantised: Option<&'static str>,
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

    /// The element type, or `None` for one that tensors cannot hold. `convert` loads those too, if
    /// they are integers or 8-bit floats. A quantised tensor also gives `None`.
    pub fn dtype(&self) -> Option<DType> {
        match self.stored {
            Some(Stored::Element(dtype)) => Some(dtype),
            _ => None,
        }
    }

    /// The element type as the format's own tools name it: `F32` or `F8_E4M3` in safetensors, `BF16` or
    /// `Q4_K` in GGUF, and `float32` or `complex64` in NumPy's files.
    pub fn dtype_name(&self) -> &str {
        &self.dtype_name
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The element type. Fails if tensors cannot hold it.
    pub(crate) fn supported_dtype(&self) -> Result<DType> {
        let name = &self.dtype_name;
        match self.stored {
            Some(Stored::Element(dtype)) => Ok(dtype),
            Some(Stored::Void2) => bail!(DType, "it holds {name}, which loads only as bf16"),
            Some(_) => bail!(DType, "it holds {name}, which tensors lack: load it with `convert`"),
            None if self.quantised.is_some() => bail!(
                DType,
                "it holds {name}, which is quantised: take it with `lazy`, and load that with `tensor_quant::load`"
            ),
            None => bail!(DType, "its element type, {name}, is not supported"),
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
