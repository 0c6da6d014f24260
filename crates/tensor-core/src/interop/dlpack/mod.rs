//! DLPack, the C structures by which NumPy, PyTorch, JAX, CuPy and others share memory.
//!
//! An [`Export`] gives a tensor away, and an [`Import`] lends views of another library's. Neither
//! copies an element. Putting the pointers into Python capsules is left to the binding.
//!
//! ```
//! use tensor_core::dlpack::{Export, Import};
//! use tensor_core::{Cpu, Tensor};
//!
//! let cpu = Cpu::builder().build()?;
//! let raw = Export::new(Tensor::from_slice(&cpu, [2], &[1.0f32, 2.0])?)?.into_raw();
//! // SAFETY: the pointer is a valid export, and nothing else has it.
//! let import = unsafe { Import::from_raw(&cpu, raw) }?;
//! assert_eq!(import.view::<f32>()?.as_slice()?, [1.0, 2.0]);
//! drop(import);
//! assert_eq!(cpu.stats().live_bytes, 0);
//! # Ok::<(), tensor_core::Error>(())
//! ```

mod abi;
mod export;
mod import;

pub use abi::{DLDataType, DLDevice, DLPackVersion, DLTensor};
pub use abi::{DLManagedTensor, DLManagedTensorVersioned};
pub use export::Export;
pub use import::Import;
