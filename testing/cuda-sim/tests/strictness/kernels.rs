//! Compiling and running kernels.

use crate::rig::*;
use cudarc::driver::sys::{CUresult::*, *};
use cudarc::driver::{CudaContext, DeviceRepr, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::{CompileError, CompileOptions, compile_ptx, compile_ptx_with_opts};
use std::ffi::CString;
use std::ptr::null_mut;

const SOURCE: &str = include_str!("kernels.cu");
/// The dynamic shared memory of every launch.
const SHARED_BYTES: u32 = 16;

fn function(name: &str) -> CUfunction {
    let options = CompileOptions { arch: Some("compute_80"), ..Default::default() };
    let image = CString::new(compile_ptx_with_opts(SOURCE, options).unwrap().to_src()).unwrap();
    let module = made(|out| unsafe { cuModuleLoadData(out, image.as_ptr().cast()) });
    let name = CString::new(name).unwrap();
    made(|out| unsafe { cuModuleGetFunction(out, module, name.as_ptr()) })
}

impl Stream {
    fn launch(self, f: CUfunction, [g, b]: [[u32; 3]; 2], mut data: u64, mut n: u64) -> CUresult {
        let mut parameters = [(&raw mut data).cast(), (&raw mut n).cast()];
        let (parameters, none) = (parameters.as_mut_ptr(), null_mut());
        unsafe {
            cuLaunchKernel(
                f,
                g[0],
                g[1],
                g[2],
                b[0],
                b[1],
                b[2],
                SHARED_BYTES,
                self.0,
                parameters,
                none,
            )
        }
    }

    /// Gives the `count` words that a kernel writes.
    fn run(self, f: CUfunction, shape: [[u32; 3]; 2], n: u64, count: usize) -> Vec<u32> {
        let data = allocate(4 * count);
        assert_eq!(self.launch(f, shape, data, n), OK);
        self.read(data, count)
    }
}

fn line(blocks: u32, threads: u32) -> [[u32; 3]; 2] {
    [[blocks, 1, 1], [threads, 1, 1]]
}

#[test]
fn cudarcs_safe_api_passes_scalars_structures_and_pointers() {
    #[repr(C)]
    struct Pair(i16, f64);
    unsafe impl DeviceRepr for Pair {}
    simulate(&[], |_| {
        let context = CudaContext::new(0).unwrap();
        let module = context.load_module(compile_ptx(SOURCE).unwrap()).unwrap();
        assert_eq!(module.load_function("mangled").unwrap_err().0, CUDA_ERROR_NOT_FOUND);
        let (stream, mixed) =
            (context.new_stream().unwrap(), module.load_function("mixed").unwrap());
        let mut out = stream.alloc_zeros::<f64>(1).unwrap();
        let mut launch = stream.launch_builder(&mixed);
        launch.arg(&-1i8).arg(&Pair(3, 0.5)).arg(&16f32).arg(&mut out);
        unsafe { launch.launch(LaunchConfig::for_num_elems(1)) }.unwrap();
        let result = stream.clone_dtoh(&out).unwrap();
        stream.synchronize().unwrap();
        assert_eq!(result, [-1.0 + 1.5 + 4.0 + 3.0 + 32.0]);
        assert_eq!((calls(c"mixed"), calls(c"count")), (1, 0));
    });
}

#[test]
fn the_compiler_refuses_what_nvrtc_would() {
    simulate(&[], |_| {
        let log = |source: &str, option: &str| {
            let options = CompileOptions { options: vec![option.into()], ..Default::default() };
            match compile_ptx_with_opts(source, options) {
                Err(CompileError::CompileError { log, .. }) => log.into_string().unwrap(),
                other => panic!("{other:?}"),
            }
        };
        assert!(log("\nint x = nothing;", "-w").contains(":2:"));
        assert!(log("#include <stdint.h>", "-w").contains("stdint.h"));
        assert!(log("", "--fast").contains("--fast"));
        assert!(log("", "--gpu-architecture=sm_70").contains("sm_70"));
        let options = CompileOptions { arch: Some("compute_90"), ..Default::default() };
        let newer = compile_ptx_with_opts("", options).unwrap();
        let refused = CudaContext::new(0).unwrap().load_module(newer).unwrap_err();
        assert_eq!(refused.0, CUDA_ERROR_NO_BINARY_FOR_GPU);
    });
}

#[test]
fn a_launch_checks_its_shape_and_its_context() {
    simulate(&[], |stream| {
        let (count, bounded) = (function("count"), function("bounded"));
        let one = [1; 3];
        let shapes =
            [line(0, 1), line(1, 0), line(1, 1025), [one, [32, 33, 1]], [[1, 65536, 1], one]];
        for shape in shapes {
            assert_eq!(stream.launch(count, shape, 0, 0), INVALID_VALUE, "{shape:?}");
        }
        assert_eq!(stream.launch(bounded, line(1, 65), 0, 0), INVALID_VALUE);
        assert_eq!(stream.launch(bounded, line(1, 64), 0, 0), OK);
        assert_eq!(Stream::on(1).launch(bounded, line(1, 64), 0, 0), INVALID_HANDLE);
    });
}

#[test]
fn every_thread_runs_once_whatever_the_order() {
    simulate(&[], |stream| {
        assert_eq!(stream.run(function("count"), line(2, 2), 5, 4), [5, 6, 5, 6]);
        let place = function("place");
        for _ in 0..4 {
            assert_eq!(stream.run(place, [[2, 3, 4], [7, 3, 2]], 0, 1008), [1; 1008]);
        }
    });
}

#[test]
fn a_missing_barrier_and_unwritten_shared_memory_show() {
    simulate(&[], |stream| {
        let broadcast = function("broadcast");
        assert!(stream.run(broadcast, line(1, 64), 0, 64).contains(&u32::MAX));
        assert_eq!(stream.run(broadcast, line(2, 64), 1, 128), [7; 128]);
        assert_eq!(stream.run(function("unwritten"), line(3, 4), 0, 12), [u32::MAX; 12]);
    });
}

#[test]
fn shuffles_and_votes_follow_their_definitions() {
    simulate(&[], |stream| {
        let expected = (0..64).flat_map(|t: u32| {
            let first = t / 32 * 32;
            let (down, up) = (if t % 8 < 5 { t + 3 } else { t }, t.max(first + 1) - 1);
            let any = u32::from(t < 32 && t % 2 == 1);
            [(first..first + 32).sum(), down, first + 5, 0x2222_2222, any, 1, up]
        });
        let (cooperate, expected) = (function("cooperate"), expected.collect::<Vec<_>>());
        for _ in 0..2 {
            assert_eq!(stream.run(cooperate, line(1, 70), 0, 64 * 7), expected);
        }
    });
}

#[test]
fn a_fault_is_sticky_and_names_its_kernel() {
    static HOST: u32 = 0;
    let faults = [
        ("write_at", 32, ILLEGAL_ADDRESS, "write: 1 bytes at offset 32"),
        ("write_at", -1i64 as u64, ILLEGAL_ADDRESS, "write: 1 bytes at offset -1"),
        ("read_at", 8, ILLEGAL_ADDRESS, "read: 4 bytes at offset 32"),
        ("follow", 0, ILLEGAL_ADDRESS, "in no live allocation"),
        ("follow", &raw const HOST as u64, ILLEGAL_ADDRESS, "in no live allocation"),
        ("past_shared", 4, ILLEGAL_ADDRESS, "outside an array"),
        ("past_dynamic", SHARED_BYTES.into(), ILLEGAL_ADDRESS, "in no live allocation"),
        ("wide", 2, CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned"),
        ("trap", 0, CUDA_ERROR_LAUNCH_FAILED, "__trap"),
        ("divide", 0, CUDA_ERROR_LAUNCH_FAILED, "division by zero"),
        ("two_barriers", 0, CUDA_ERROR_LAUNCH_FAILED, "the barrier on line"),
        ("half_a_shuffle", 0, CUDA_ERROR_LAUNCH_FAILED, "never reaches"),
        ("wrong_mask", 0, CUDA_ERROR_LAUNCH_FAILED, "its own mask"),
    ];
    let outputs = children(&[], faults.len(), |case| {
        let ((name, n, code, _), stream) = (faults[case], Stream::on(0));
        let data = allocate(32);
        assert_eq!(stream.launch(function(name), line(1, 64), data, n), OK);
        assert_eq!([stream.wait(), stream.set(data, 0, 1)], [code; 2], "{name}");
        assert_eq!(Stream::on(1).run(function("broadcast"), line(1, 64), 1, 64), [7; 64]);
    });
    for (output, (name, .., reason)) in outputs.iter().zip(faults) {
        let stderr = passed(output);
        assert!(stderr.contains(&format!("kernel {name}:")) && stderr.contains(reason), "{stderr}");
    }
}

#[test]
fn a_kernel_cannot_use_freed_memory_or_another_devices() {
    let outputs = children(&[], 2, |device| {
        bind(device as i32);
        let (data, stream) = (allocate(4), Stream::on(0));
        if device == 0 {
            assert_eq!(unsafe { cuMemFreeAsync(data, Stream::on(0).0) }, OK);
        }
        assert_eq!(stream.launch(function("count"), line(1, 1), data, 0), OK);
        assert_eq!(stream.wait(), ILLEGAL_ADDRESS);
    });
    assert!(passed(&outputs[0]).contains("after its free"));
    assert!(passed(&outputs[1]).contains("is on device 1"));
}
