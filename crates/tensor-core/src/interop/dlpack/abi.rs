//! The structures of `dlpack.h`, which its major version 1 fixes, and the codes in them.

use std::ffi::c_void;

use crate::backend::DeviceKind;
use crate::interop::DTYPES;
use crate::{DType, Device, Error, Result, bail};

/// Exports use nothing that a later minor version added, so every consumer can take them.
pub(super) const VERSION: DLPackVersion = DLPackVersion { major: 1, minor: 0 };
pub(super) const READ_ONLY: u64 = 1;

const CPU: i32 = 1;
const CUDA: i32 = 2;
/// Host memory that CUDA or ROCm has pinned.
const PINNED: [i32; 2] = [3, 11];

const INT: u8 = 0;
const UINT: u8 = 1;
const FLOAT: u8 = 2;
const BFLOAT: u8 = 4;
const COMPLEX: u8 = 5;
const BOOL: u8 = 6;

/// The version of DLPack that a tensor follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DLPackVersion {
    /// Changes with the layout of the structures.
    pub major: u32,
    /// Changes when codes are added.
    pub minor: u32,
}

/// Where the elements are. The two fields are what Python's `__dlpack_device__` returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DLDevice {
    /// 1 for the host, and 2 for CUDA.
    pub device_type: i32,
    /// The card's ordinal, or 0 for the host.
    pub device_id: i32,
}

/// An element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DLDataType {
    /// 0 for signed integers, 1 for unsigned, 2 for IEEE floats, 4 for bfloat and 6 for bool.
    pub code: u8,
    /// The width of one lane.
    pub bits: u8,
    /// More than 1 if each element is a vector.
    pub lanes: u16,
}

/// A description of strided elements, which owns nothing.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct DLTensor {
    /// An address on the device. It may be null if there are no elements.
    pub data: *mut c_void,
    /// Where the elements are.
    pub device: DLDevice,
    /// The number of axes.
    pub ndim: i32,
    /// The element type.
    pub dtype: DLDataType,
    /// The size of each axis.
    pub shape: *mut i64,
    /// The step along each axis, in elements. Null means packed in row-major order.
    pub strides: *mut i64,
    /// How far past `data` the element whose indices are all zero lies.
    pub byte_offset: u64,
}

/// A tensor with the means to free it. Its Python capsule is named `dltensor_versioned`.
#[derive(Debug)]
#[repr(C)]
pub struct DLManagedTensorVersioned {
    /// With a major version other than 1, only the deleter may be used.
    pub version: DLPackVersion,
    /// Belongs to the producer.
    pub manager_ctx: *mut c_void,
    /// The consumer calls it once, with the address of this structure, which it frees too.
    pub deleter: Option<unsafe extern "C" fn(*mut DLManagedTensorVersioned)>,
    /// The lowest bit forbids writing.
    pub flags: u64,
    /// The elements.
    pub dl_tensor: DLTensor,
}

/// What came before [`DLManagedTensorVersioned`]. Its Python capsule is named `dltensor`.
#[derive(Debug)]
#[repr(C)]
pub struct DLManagedTensor {
    /// The elements.
    pub dl_tensor: DLTensor,
    /// Belongs to the producer.
    pub manager_ctx: *mut c_void,
    /// The consumer calls it once, with the address of this structure, which it frees too.
    pub deleter: Option<unsafe extern "C" fn(*mut DLManagedTensor)>,
}

/// Fails if the device is neither a CPU nor a CUDA card.
impl TryFrom<&Device> for DLDevice {
    type Error = Error;

    fn try_from(device: &Device) -> Result<DLDevice> {
        let (device_type, id) = match device.memory().kind() {
            DeviceKind::Cpu => (CPU, Some(0)),
            DeviceKind::Cuda(ordinal) => (CUDA, i32::try_from(ordinal).ok()),
            DeviceKind::Other => (0, None),
        };
        match id {
            Some(device_id) => Ok(DLDevice { device_type, device_id }),
            None => bail!(Unsupported, "dlpack: there is no code for the device {device}"),
        }
    }
}

impl DLDevice {
    /// Fails unless this is the memory that `device` works on.
    pub(super) fn check(self, device: &Device) -> Result<()> {
        let DLDevice { device_type, device_id } = self;
        let on_host = device_type == CPU || PINNED.contains(&device_type);
        let wanted = DLDevice::try_from(device)?;
        if self == wanted || (on_host && wanted.device_type == CPU) {
            return Ok(());
        }
        let place = match device_type {
            _ if on_host => "the host".into(),
            CUDA => format!("cuda:{device_id}"),
            _ => format!("device {device_id} of type {device_type}"),
        };
        bail!(WrongDevice, "dlpack: the elements are on {place}, not on {device}")
    }
}

impl From<DType> for DLDataType {
    fn from(dtype: DType) -> DLDataType {
        let code = match dtype {
            DType::F16 | DType::F32 | DType::F64 => FLOAT,
            DType::Bf16 => BFLOAT,
            DType::I8 | DType::I32 | DType::I64 => INT,
            DType::U8 | DType::U32 => UINT,
            DType::Bool => BOOL,
        };
        DLDataType { code, bits: 8 * dtype.size() as u8, lanes: 1 }
    }
}

/// Fails if tensors cannot hold that type.
impl TryFrom<DLDataType> for DType {
    type Error = Error;

    fn try_from(wanted: DLDataType) -> Result<DType> {
        if let Some(&dtype) = DTYPES.iter().find(|&&dtype| DLDataType::from(dtype) == wanted) {
            return Ok(dtype);
        }
        let DLDataType { code, bits, lanes } = wanted;
        let name = match code {
            INT => format!("int{bits}"),
            UINT => format!("uint{bits}"),
            FLOAT => format!("float{bits}"),
            COMPLEX => format!("complex{bits}"),
            _ => format!("type code {code} of {bits} bits"),
        };
        let lanes = if lanes == 1 { String::new() } else { format!(" in {lanes} lanes") };
        bail!(DType, "dlpack: tensors cannot hold {name}{lanes}")
    }
}
