//! NVRTC's functions. cudarc's are not used, since it cannot load CUDA 12's NVRTC on Windows unless it
//! was built for that release.

use std::ffi::{c_char, c_int};

use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};
use tensor_core::Result;

use crate::library::Library;

macro_rules! functions {
    ($($field:ident = $symbol:literal ($($parameter:ty),+);)+) => {
        static LIBRARY: Library = Library::new(
            "NVRTC",
            &["nvrtc"],
            concat!($($symbol, " "),+),
            "It comes with the CUDA toolkit, and with pip's nvidia-cuda-nvrtc (for CUDA 12, nvidia-cuda-nvrtc-cu12)",
        )
        .or_named("nvrtc64_120_0");

        /// The functions of the library, which is never unloaded.
        #[derive(Clone, Copy)]
        pub(crate) struct Nvrtc {
            $(pub $field: unsafe extern "C" fn($($parameter),+) -> nvrtcResult,)+
        }

        impl Nvrtc {
            pub fn load(op: &str) -> Result<Nvrtc> {
                // SAFETY: each symbol is listed below with the parameters that `nvrtc.h` declares.
                Ok(unsafe { Nvrtc { $($field: LIBRARY.function(op, $symbol)?,)+ } })
            }
        }
    };
}

type Text = *const c_char;

functions! {
    version = "nvrtcVersion" (*mut c_int, *mut c_int);
    architecture_count = "nvrtcGetNumSupportedArchs" (*mut c_int);
    architectures = "nvrtcGetSupportedArchs" (*mut c_int);
    create = "nvrtcCreateProgram" (*mut nvrtcProgram, Text, Text, c_int, *const Text, *const Text);
    compile = "nvrtcCompileProgram" (nvrtcProgram, c_int, *const Text);
    destroy = "nvrtcDestroyProgram" (*mut nvrtcProgram);
    log_size = "nvrtcGetProgramLogSize" (nvrtcProgram, *mut usize);
    log = "nvrtcGetProgramLog" (nvrtcProgram, *mut c_char);
    cubin_size = "nvrtcGetCUBINSize" (nvrtcProgram, *mut usize);
    cubin = "nvrtcGetCUBIN" (nvrtcProgram, *mut c_char);
    ptx_size = "nvrtcGetPTXSize" (nvrtcProgram, *mut usize);
    ptx = "nvrtcGetPTX" (nvrtcProgram, *mut c_char);
}
