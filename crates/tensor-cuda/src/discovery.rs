//! The driver, and the cards that it offers.

use std::fmt;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{DriverError, result};
use tensor_core::{Result, bail};

use crate::library::Library;
use crate::queue::{check_healthy, driver_error};

const OLDEST: Version = Version(12, 0);
const REMEDY: &str = "Install NVIDIA's driver, 525 or later";
const STEMS: &[&str] = &["cuda", "nvcuda"];

/// What every driver has, so that an old one can be asked for its version.
static ANY_DRIVER: Library =
    Library::new("the CUDA driver", STEMS, "cuDriverGetVersion cuGetErrorString", REMEDY);

static DRIVER: Library = Library::new(
    "the CUDA driver",
    STEMS,
    "cuInit cuDeviceGetCount cuDeviceGet cuDeviceGetName cuDeviceGetAttribute cuDeviceTotalMem_v2 \
     cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2 cuCtxGetCurrent cuCtxSetCurrent \
     cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 \
     cuCtxSynchronize cuMemGetInfo_v2 cuStreamCreate cuStreamDestroy_v2 cuStreamSynchronize \
     cuStreamWaitEvent cuEventCreate cuEventDestroy_v2 cuEventRecord cuEventSynchronize \
     cuMemPoolCreate cuMemPoolDestroy cuMemPoolSetAttribute cuMemPoolGetAttribute cuMemPoolTrimTo \
     cuMemAllocFromPoolAsync cuMemFreeAsync cuMemAlloc_v2 cuMemFree_v2 cuMemHostAlloc cuMemFreeHost \
     cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyDtoDAsync_v2 cuMemcpyPeerAsync \
     cuMemsetD8Async cuMemsetD16Async cuMemsetD32Async cuModuleLoadData cuModuleUnload \
     cuModuleGetFunction cuFuncSetAttribute cuLaunchKernel",
    REMEDY,
);

/// A release of CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub u32, pub u32);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// What the driver says of one card.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Properties {
    /// Its number, as in `cuda:0`.
    pub ordinal: usize,
    /// Its product name.
    pub name: String,
    /// The major and minor version of its architecture: `(9, 0)` is `sm_90`.
    pub compute_capability: (u32, u32),
    /// The size of its memory.
    pub memory_bytes: usize,
    /// The number of its streaming multiprocessors.
    pub multiprocessors: usize,
    /// The most shared memory that a block can have, if its kernel asks for that much.
    pub shared_memory_bytes: usize,
    /// The newest release of CUDA that the driver supports, as major and minor version.
    pub driver_version: (u32, u32),
}

/// The number of cards that the process can see.
///
/// # Errors
/// Fails if the driver is missing, too old or broken.
pub fn device_count() -> Result<usize> {
    start("cuda").map(|(count, _)| count)
}

/// Describes a card without opening it.
///
/// # Errors
/// Fails as [`device_count`] does, or if there is no such card.
pub fn properties(ordinal: usize) -> Result<Properties> {
    let name = format!("cuda:{ordinal}");
    let (count, version) = start(&name)?;
    if ordinal >= count {
        bail!(InvalidArgument, "{name}: there is no such device: the driver sees {count}");
    }
    describe(ordinal, version).map_err(|error| driver_error("properties", &name, error))
}

fn start(op: &str) -> Result<(usize, Version)> {
    check_healthy(op)?;
    ANY_DRIVER.require(op)?;
    let failed = |error| driver_error(op, "the driver", error);
    let mut number = 0;
    // SAFETY: the function exists, needs no `cuInit`, and writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut number) }.result().map_err(failed)?;
    let version = Version(number as u32 / 1000, number as u32 % 1000 / 10);
    if version < OLDEST {
        bail!(
            Backend,
            "{op}: the CUDA driver is too old: it supports CUDA {version}, and {OLDEST} is needed. {REMEDY}"
        );
    }
    DRIVER.require(op)?;
    match result::init().and_then(|()| result::device::get_count()) {
        Ok(count) => Ok((count as usize, version)),
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => Ok((0, version)),
        Err(error) => Err(failed(error)),
    }
}

fn describe(ordinal: usize, driver: Version) -> Result<Properties, DriverError> {
    let card = result::device::get(ordinal as i32)?;
    // SAFETY: the driver has just given out the card's handle.
    let attribute = |which| unsafe { result::device::get_attribute(card, which) }.map(|n| n as u32);
    Ok(Properties {
        ordinal,
        name: result::device::get_name(card)?,
        compute_capability: (
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ),
        // SAFETY: the driver has just given out the card's handle.
        memory_bytes: unsafe { result::device::total_mem(card) }?,
        multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
        shared_memory_bytes: attribute(
            Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
        )? as usize,
        driver_version: (driver.0, driver.1),
    })
}
