//! Failures, and the driver's codes for them.

use std::ffi::CStr;

/// A status code of one of the three libraries, and the reason for it.
pub struct Refusal {
    pub code: u32,
    /// Empty where the caller did nothing wrong, or has been told already.
    pub why: String,
}

pub type Outcome<T = ()> = Result<T, Refusal>;

impl Refusal {
    pub fn quiet(code: u32) -> Self {
        Self { code, why: String::new() }
    }

    /// Prints the reason and gives the code.
    pub fn report(self, what: &str) -> u32 {
        if !self.why.is_empty() {
            eprintln!("cuda-sim: {what}: error {}: {}", self.code, self.why);
        }
        self.code
    }

    pub fn with_code(self, code: u32) -> Self {
        Self { code, ..self }
    }
}

/// Returns a [`Refusal`] with a formatted reason.
macro_rules! refuse {
    ($code:expr, $($why:tt)+) => {
        return Err($crate::status::Refusal { code: $code, why: format!($($why)+) })
    };
}

/// Returns a [`Refusal`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($refusal:tt)+) => {
        if !$condition {
            $crate::status::refuse!($($refusal)+)
        }
    };
}

pub(crate) use {refuse, require};

pub const INVALID_VALUE: u32 = 1;
pub const OUT_OF_MEMORY: u32 = 2;
pub const NOT_INITIALIZED: u32 = 3;
pub const NO_DEVICE: u32 = 100;
pub const INVALID_DEVICE: u32 = 101;
pub const INVALID_IMAGE: u32 = 200;
pub const INVALID_CONTEXT: u32 = 201;
pub const NO_BINARY_FOR_GPU: u32 = 209;
pub const INVALID_HANDLE: u32 = 400;
pub const NOT_FOUND: u32 = 500;
pub const NOT_READY: u32 = 600;
pub const ILLEGAL_ADDRESS: u32 = 700;
pub const CONTEXT_IS_DESTROYED: u32 = 709;
pub const MISALIGNED_ADDRESS: u32 = 716;
pub const LAUNCH_FAILED: u32 = 719;
pub const NOT_SUPPORTED: u32 = 801;

/// The name and description of a driver code that the simulator can return.
pub fn describe(code: u32) -> Outcome<(&'static CStr, &'static CStr)> {
    Ok(match code {
        0 => (c"CUDA_SUCCESS", c"no error"),
        INVALID_VALUE => (c"CUDA_ERROR_INVALID_VALUE", c"invalid argument"),
        OUT_OF_MEMORY => (c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory"),
        NOT_INITIALIZED => (c"CUDA_ERROR_NOT_INITIALIZED", c"the driver is not initialised"),
        NO_DEVICE => (c"CUDA_ERROR_NO_DEVICE", c"there is no CUDA device"),
        INVALID_DEVICE => (c"CUDA_ERROR_INVALID_DEVICE", c"invalid device ordinal"),
        INVALID_IMAGE => (c"CUDA_ERROR_INVALID_IMAGE", c"invalid kernel image"),
        INVALID_CONTEXT => (c"CUDA_ERROR_INVALID_CONTEXT", c"invalid device context"),
        NO_BINARY_FOR_GPU => (c"CUDA_ERROR_NO_BINARY_FOR_GPU", c"no kernel image fits the device"),
        INVALID_HANDLE => (c"CUDA_ERROR_INVALID_HANDLE", c"invalid resource handle"),
        NOT_FOUND => (c"CUDA_ERROR_NOT_FOUND", c"named symbol not found"),
        NOT_READY => (c"CUDA_ERROR_NOT_READY", c"device not ready"),
        ILLEGAL_ADDRESS => (c"CUDA_ERROR_ILLEGAL_ADDRESS", c"an illegal memory access"),
        CONTEXT_IS_DESTROYED => (c"CUDA_ERROR_CONTEXT_IS_DESTROYED", c"the context is destroyed"),
        MISALIGNED_ADDRESS => (c"CUDA_ERROR_MISALIGNED_ADDRESS", c"misaligned address"),
        LAUNCH_FAILED => (c"CUDA_ERROR_LAUNCH_FAILED", c"a kernel failed"),
        NOT_SUPPORTED => (c"CUDA_ERROR_NOT_SUPPORTED", c"operation not supported"),
        _ => return Err(Refusal::quiet(INVALID_VALUE)),
    })
}
