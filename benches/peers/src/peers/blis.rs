//! BLIS, as conda-forge builds it with OpenMP.

use std::env::consts::DLL_EXTENSION;
use std::ffi::{c_char, c_int};
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::Peer;
use super::cblas::Cblas;
use super::library::{Library, string};

pub const NAME: &str = "BLIS";

pub fn configure(process: &mut Command) {
    process.env("BLIS_THREAD_IMPL", "openmp");
    // By itself, it does not use AVX-512 on AMD's processors.
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512vl")
        && std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth"
    {
        process.env("BLIS_ARCH_TYPE", "skx");
    }
}

pub fn load(peers: &Path) -> Result<Box<dyn Peer>> {
    // SAFETY: the file is BLIS, and these are its signatures.
    unsafe {
        let library = Library::open(&peers.join("blis"), &format!("lib/libblis.{DLL_EXTENSION}"))?;
        library.function::<unsafe extern "C" fn()>("bli_init")?();
        let version: unsafe extern "C" fn() -> *const c_char =
            library.function("bli_info_get_version_str")?;
        let kernels: unsafe extern "C" fn() -> c_int = library.function("bli_arch_query_id")?;
        let name: unsafe extern "C" fn(c_int) -> *const c_char =
            library.function("bli_arch_string")?;
        let threads: unsafe extern "C" fn() -> i64 =
            library.function("bli_thread_get_num_threads")?;
        let details =
            format!("{} {}, threads: {}", string(version()), string(name(kernels())), threads());
        Ok(Box::new(Cblas::new(NAME, details, library, "")?))
    }
}
