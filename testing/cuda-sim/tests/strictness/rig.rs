//! A process with the simulator in it, and short forms of the driver's calls.

use cudarc::driver::sys::*;
use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::process::{Command, Output};

pub const OK: CUresult = CUresult::CUDA_SUCCESS;
pub const INVALID_VALUE: CUresult = CUresult::CUDA_ERROR_INVALID_VALUE;
pub const INVALID_HANDLE: CUresult = CUresult::CUDA_ERROR_INVALID_HANDLE;
pub const ILLEGAL_ADDRESS: CUresult = CUresult::CUDA_ERROR_ILLEGAL_ADDRESS;

/// Runs the calling test again in a child that loads the simulator, once for each case.
pub fn children(settings: &[(&str, &str)], cases: usize, body: impl FnOnce(usize)) -> Vec<Output> {
    if let Ok(case) = std::env::var("STRICTNESS_CASE") {
        body(case.parse().unwrap());
        std::process::exit(FINISHED);
    }
    let (program, folder) = (std::env::current_exe().unwrap(), tempfile::tempdir().unwrap());
    for name in ["libcuda.so", "libnvrtc.so", "libcublasLt.so"] {
        let library = program.with_file_name("libcuda_sim.so");
        std::os::unix::fs::symlink(library, folder.path().join(name)).unwrap();
    }
    let child = |case: usize| {
        Command::new(&program)
            .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("LD_LIBRARY_PATH", folder.path())
            .env("CUDA_SIM_CACHE", folder.path())
            .env("STRICTNESS_CASE", case.to_string())
            .envs(settings.iter().copied())
            .current_dir(folder.path())
            .output()
            .unwrap()
    };
    (0..cases).map(child).collect()
}

/// A child's exit code, which one that found no test to run would not give.
const FINISHED: i32 = 42;

/// Checks that a child got to its end, and gives its stderr.
pub fn passed(output: &Output) -> String {
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(FINISHED), "{}: {stderr}", output.status);
    stderr
}

/// Runs `body` in a child, with a stream on device 0.
pub fn simulate(settings: &[(&str, &str)], body: impl FnOnce(Stream)) -> String {
    passed(&children(settings, 1, |_| body(Stream::on(0)))[0])
}

/// The result of a call that must succeed.
pub fn made<T>(call: impl FnOnce(*mut T) -> CUresult) -> T {
    let mut value = MaybeUninit::uninit();
    assert_eq!(call(value.as_mut_ptr()), OK);
    unsafe { value.assume_init() }
}

pub fn bind(device: i32) -> CUcontext {
    assert_eq!(unsafe { cuInit(0) }, OK);
    let context = made(|out| unsafe { cuDevicePrimaryCtxRetain(out, device) });
    assert_eq!(unsafe { cuCtxSetCurrent(context) }, OK);
    context
}

pub fn allocate(bytes: usize) -> u64 {
    made(|out| unsafe { cuMemAlloc_v2(out, bytes) })
}

pub fn calls(name: &CStr) -> u64 {
    type Calls = unsafe extern "C" fn(*const c_char) -> u64;
    unsafe { culib().get::<Calls>(b"cudaSimCalls").unwrap()(name.as_ptr()) }
}

#[derive(Clone, Copy)]
pub struct Stream(pub CUstream);

impl Stream {
    pub fn on(device: i32) -> Self {
        bind(device);
        Self(made(|out| unsafe { cuStreamCreate(out, 1) }))
    }

    pub fn wait(self) -> CUresult {
        unsafe { cuStreamSynchronize(self.0) }
    }

    pub fn set(self, at: u64, value: u32, count: usize) -> CUresult {
        unsafe { cuMemsetD32Async(at, value, count, self.0) }
    }

    pub fn record(self) -> CUevent {
        let event = made(|out| unsafe { cuEventCreate(out, 2) });
        assert_eq!(unsafe { cuEventRecord(event, self.0) }, OK);
        event
    }

    pub fn upload<T>(self, values: &[T]) -> u64 {
        let (at, bytes) = (allocate(size_of_val(values)), size_of_val(values));
        assert_eq!(unsafe { cuMemcpyHtoDAsync_v2(at, values.as_ptr().cast(), bytes, self.0) }, OK);
        assert_eq!(self.wait(), OK);
        at
    }

    pub fn read<T: Clone + Default>(self, at: u64, count: usize) -> Vec<T> {
        let mut values = vec![T::default(); count];
        let (to, bytes) = (values.as_mut_ptr().cast(), count * size_of::<T>());
        assert_eq!(unsafe { cuMemcpyDtoHAsync_v2(to, at, bytes, self.0) }, OK);
        assert_eq!(self.wait(), OK);
        values
    }
}
