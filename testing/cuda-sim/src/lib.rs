//! A simulator of the CUDA driver, NVRTC and cuBLASLt, for tests on Linux. It is not a GPU.
//!
//! Link `libcuda_sim.so` into a folder as `libcuda.so`, `libnvrtc.so` and `libcublasLt.so`, and put
//! the folder on `LD_LIBRARY_PATH`. Kernels are compiled from their CUDA source by `g++`.
//!
//! # What it catches
//!
//! It takes every liberty that NVIDIA's documentation leaves to the driver, and says on stderr why
//! it refused a call or stopped a kernel.
//!
//! | Mistake | Result |
//! |---|---|
//! | A missing wait | Queued work runs only when the host waits for it, and the newest stream runs first. A copy touches host memory, pageable too, when it runs. No call waits by the way, not even `cuMemFree`. |
//! | No current context, or another device's stream, module or handle | An error. |
//! | Reading what nothing wrote | Fresh device, pinned and `__shared__` memory is all `0xff`, a NaN. |
//! | The host follows a device pointer | `SIGSEGV`. |
//! | A kernel reads or writes one byte outside a live allocation of its device, or indexes past an array | Sticky error 700. |
//! | A misaligned access | Sticky error 716. |
//! | `__trap()`, an integer division by zero, or a barrier or shuffle that cannot complete | Sticky error 719. |
//! | A missing barrier | Each thread runs until it blocks, in an order that flips with each block and launch. |
//! | A copy, memset or product outside a live allocation | An error at the call; sticky error 700 if the memory is not there when the work runs. |
//! | Trusting cuBLASLt's defaults | Its algorithm needs the alignment and workspace that it was offered, overwrites the workspace, and rounds partial sums to the output type unless told not to. |
//!
//! It cannot show speed, the bits of the device's maths functions, or that the real libraries accept
//! a kernel or a product. It has no per-thread default stream, row order, or epilogue other than the bias.
//! It has no inline PTX or `extern __shared__` either: a kernel wraps those in functions under
//! `#ifndef __SIMULATOR__`, which `builtins.h` models. A kernel is `extern "C"` and outside any namespace.
//! One that overflows its 256 KiB stack, or writes to a constant, kills the process.
//!
//! # Settings
//!
//! The environment is read once.
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `CUDA_SIM_DEVICES` | 2 | The number of devices. With 0, `cuInit` gives `CUDA_ERROR_NO_DEVICE`. |
//! | `CUDA_SIM_MEMORY` | 1073741824 | Bytes on each device. |
//! | `CUDA_SIM_DRIVER_VERSION` | 13000 | The version of the driver, and with it of NVRTC and cuBLASLt. |
//! | `CUDA_SIM_ARCH` | 80 | The compute capability. |
//! | `CUDA_SIM_POOLS` | 1 | With 0, the devices have no memory pools. |
//! | `CUDA_SIM_NO_ALGORITHM` | 0 | With 1, cuBLASLt's heuristic finds nothing. |
//! | `CUDA_SIM_CACHE` | `cuda-sim-UID` in the temporary folder | Where compiled kernels are kept. |
//!
//! # Counting calls
//!
//! `uint64_t cudaSimCalls(const char *name)` gives the number of calls so far in this process to the
//! entry point with that exact name, such as `cuMemcpyHtoDAsync_v2`. For a kernel's name, it gives
//! the number of its launches. For `split-K in the output
//! type`, it gives the number of such algorithms that cuBLASLt has chosen.
#![cfg(target_os = "linux")]

mod blas;
mod calls;
mod driver;
mod kernel;
mod machine;
mod memory;
mod nvrtc;
mod pool;
mod queue;
mod settings;
mod status;
