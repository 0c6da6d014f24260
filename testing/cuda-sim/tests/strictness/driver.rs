//! Contexts, streams and memory.

use crate::rig::*;
use cudarc::driver::sys::{CUresult::*, *};
use cudarc::driver::{CudaContext, result};
use std::os::unix::process::ExitStatusExt;
use std::ptr::null_mut;

fn pool() -> CUmemoryPool {
    let mut properties: CUmemPoolProps = unsafe { std::mem::zeroed() };
    properties.allocType = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type_ = CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
    made(|out| unsafe { cuMemPoolCreate(out, &properties) })
}

fn take(pool: CUmemoryPool, bytes: usize, stream: Stream) -> u64 {
    made(|out| unsafe { cuMemAllocFromPoolAsync(out, bytes, pool, stream.0) })
}

#[test]
fn the_settings_describe_the_device() {
    let settings = [
        ("CUDA_SIM_DEVICES", "3"),
        ("CUDA_SIM_MEMORY", "4096"),
        ("CUDA_SIM_DRIVER_VERSION", "12040"),
        ("CUDA_SIM_ARCH", "120"),
        ("CUDA_SIM_POOLS", "0"),
    ];
    simulate(&settings, |stream| unsafe {
        let context = CudaContext::new(0).unwrap();
        assert_eq!(context.name().unwrap(), "simulator (not a GPU)");
        assert_eq!(context.compute_capability().unwrap(), (12, 0));
        assert_eq!(made(|out| cuDriverGetVersion(out)), 12040);
        assert_eq!(made(|out| cuDeviceGetCount(out)), 3);
        assert_eq!(cuDeviceGet(&mut 0, 3), CUDA_ERROR_INVALID_DEVICE);
        assert_eq!(cuMemAllocAsync(&mut 0, 4, stream.0), CUDA_ERROR_NOT_SUPPORTED);
        assert_eq!(cuMemAlloc_v2(&mut 0, 4097), CUDA_ERROR_OUT_OF_MEMORY);
        assert_eq!(cuMemAlloc_v2(&mut 0, usize::MAX), CUDA_ERROR_OUT_OF_MEMORY);
        allocate(1024);
        assert_eq!(result::mem_get_info().unwrap(), (3072, 4096));
        assert_eq!(calls(c"cuMemAlloc_v2"), 3);
    });
}

#[test]
fn with_no_device_the_driver_does_not_start() {
    let outputs = children(&[("CUDA_SIM_DEVICES", "0")], 1, |_| unsafe {
        assert_eq!(cuInit(0), CUDA_ERROR_NO_DEVICE);
        assert_eq!(cuDeviceGetCount(&mut 0), CUDA_ERROR_NOT_INITIALIZED);
    });
    passed(&outputs[0]);
}

#[test]
fn a_call_needs_the_context_of_what_it_names() {
    simulate(&[], |stream| unsafe {
        let (at, event) = (allocate(4), stream.record());
        let unbound = std::thread::spawn(|| cuMemAlloc_v2(&mut 0, 4));
        assert_eq!(unbound.join().unwrap(), CUDA_ERROR_INVALID_CONTEXT);
        let other = Stream::on(1);
        assert_eq!(stream.set(at, 0, 1), INVALID_HANDLE);
        assert_eq!(cuEventRecord(event, other.0), INVALID_HANDLE);
        assert_eq!(other.set(at, 0, 1), INVALID_VALUE);
        assert_eq!(cuStreamDestroy_v2(other.0), OK);
        assert_eq!(other.wait(), INVALID_HANDLE);
        assert_eq!(cuDevicePrimaryCtxRelease_v2(1), OK);
        assert_eq!(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    });
}

#[test]
fn fresh_memory_is_poisoned_and_aligned_no_more_than_promised() {
    simulate(&[], |stream| {
        let at = allocate(12);
        assert_eq!(at % 512, 256);
        assert_eq!(stream.read::<u32>(at, 3), [u32::MAX; 3]);
    });
}

#[test]
fn the_host_cannot_follow_a_device_pointer() {
    let outputs = children(&[], 1, |_| unsafe {
        let at = Stream::on(0).upload(&[1u32]);
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        eprintln!("reading");
        (at as *const u32).read_volatile();
    });
    assert_eq!(outputs[0].stderr, b"reading\n");
    assert_eq!(outputs[0].status.signal(), Some(libc::SIGSEGV));
}

#[test]
fn a_wait_runs_what_it_covers_and_no_more() {
    simulate(&[], |stream| unsafe {
        let (at, mut host) = (allocate(4), [1u32, 0, 0]);
        let host = host.as_mut_ptr();
        assert_eq!(cuMemcpyHtoDAsync_v2(at, host.cast(), 4, stream.0), OK);
        assert_eq!(cuMemcpyDtoHAsync_v2(host.add(1).cast(), at, 4, stream.0), OK);
        let event = stream.record();
        assert_eq!(cuMemcpyDtoHAsync_v2(host.add(2).cast(), at, 4, stream.0), OK);
        host.write(2);
        let seen = || host.cast::<[u32; 3]>().read();
        assert_eq!((Stream::on(0).wait(), Stream(null_mut()).wait(), seen()), (OK, OK, [2, 0, 0]));
        assert_eq!((cuEventSynchronize(event), seen()), (OK, [2, 2, 0]));
        assert_eq!((stream.wait(), seen()), (OK, [2, 2, 2]));
    });
}

#[test]
fn a_consumer_that_does_not_wait_overtakes_its_producer() {
    simulate(&[], |producer| unsafe {
        let consumer = Stream::on(0);
        for (waits, expected) in [(false, u32::MAX), (true, 7)] {
            let (from, to) = (allocate(4), allocate(4));
            assert_eq!(producer.set(from, 7, 1), OK);
            if waits {
                assert_eq!(cuStreamWaitEvent(consumer.0, producer.record(), 0), OK);
            }
            assert_eq!(cuMemcpyDtoDAsync_v2(to, from, 4, consumer.0), OK);
            assert_eq!(cuCtxSynchronize(), OK);
            assert_eq!(consumer.read::<u32>(to, 1), [expected]);
        }
    });
}

#[test]
fn a_blocking_stream_takes_turns_with_the_default_one() {
    simulate(&[], |_| {
        let (default, blocking) = (null_mut(), made(|out| unsafe { cuStreamCreate(out, 0) }));
        for (first, second) in [(default, blocking), (blocking, default)] {
            let at = allocate(4);
            assert_eq!(Stream(first).set(at, 7, 1), OK);
            assert_eq!(Stream(second).read::<u32>(at, 1), [7]);
        }
    });
}

#[test]
fn a_peer_copy_needs_the_right_contexts_and_a_wait() {
    simulate(&[], |source| unsafe {
        let (from, first) = (allocate(4), bind(0));
        assert_eq!(source.set(from, 7, 1), OK);
        let (written, stream) = (source.record(), Stream::on(1));
        let (to, second) = (allocate(4), bind(1));
        assert_eq!(cuMemcpyPeerAsync(to, first, from, second, 4, stream.0), INVALID_VALUE);
        for expected in [u32::MAX, 7] {
            assert_eq!(cuMemcpyPeerAsync(to, second, from, first, 4, stream.0), OK);
            assert_eq!(stream.read::<u32>(to, 1), [expected]);
            assert_eq!(cuStreamWaitEvent(stream.0, written, 0), OK);
        }
    });
}

#[test]
fn copies_and_memsets_check_their_ranges() {
    simulate(&[], |stream| unsafe {
        let (at, mut host) = (allocate(16), [0u8; 17]);
        let host = host.as_mut_ptr().cast();
        let refused = [
            cuMemAlloc_v2(&mut 0, 0),
            stream.set(at, 0, 0),
            stream.set(at, 0, 5),
            stream.set(at - 4, 0, 1),
            stream.set(at + 2, 0, 1),
            stream.set(host as u64 & !3, 0, 1),
            cuMemsetD16Async(at + 1, 0, 1, stream.0),
            cuMemcpyDtoHAsync_v2(host, at, 17, stream.0),
            cuMemcpyHtoDAsync_v2(at + 1, host, 16, stream.0),
            cuMemcpyHtoDAsync_v2(at, allocate(16) as _, 16, stream.0),
            cuMemcpyDtoDAsync_v2(at, at + 4, 8, stream.0),
            cuMemFree_v2(at + 4),
        ];
        assert_eq!(refused, [INVALID_VALUE; 12]);
        assert_eq!(cuMemsetD16Async(at + 2, 0x0102, 2, stream.0), OK);
        assert_eq!(cuMemsetD8Async(at + 5, 3, 1, stream.0), OK);
        assert_eq!(stream.read::<u8>(at, 7), [255, 255, 2, 1, 2, 3, 255]);
        assert_eq!(cuMemFreeAsync(at, stream.0), OK);
        assert_eq!([stream.set(at, 0, 1), cuMemFreeAsync(at, stream.0)], [INVALID_VALUE; 2]);
    });
}

#[test]
fn memory_that_is_not_there_when_work_runs_is_a_sticky_error() {
    let outputs = children(&[], 4, |case| unsafe {
        let (stream, other) = (Stream::on(0), Stream::on(0));
        let at = if case < 2 { take(pool(), 4, other) } else { allocate(4) };
        let pinned = made(|out| cuMemHostAlloc(out, 4, 0));
        assert_eq!(cuMemcpyHtoDAsync_v2(at, pinned, 4, stream.0), OK);
        match case {
            0 => {} // The stream that allocates has not got there.
            1 => assert_eq!([cuMemFreeAsync(at, other.0), other.wait()], [OK; 2]),
            2 => assert_eq!(cuMemFree_v2(at), OK),
            _ => assert_eq!(cuMemFreeHost(pinned), OK),
        }
        assert_eq!([stream.wait(), other.wait(), cuMemAlloc_v2(&mut 0, 4)], [ILLEGAL_ADDRESS; 3]);
        assert_eq!(Stream::on(1).wait(), OK);
    });
    outputs.iter().for_each(|output| assert!(passed(output).contains("cuMemcpyHtoDAsync_v2")));
}

#[test]
fn a_pool_keeps_freed_bytes_until_a_trim_after_the_wait() {
    simulate(&[("CUDA_SIM_MEMORY", "4096")], |stream| unsafe {
        use CUmemPool_attribute::*;
        let pool = pool();
        let reserved = || -> u64 {
            let attribute = CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
            made(|out: *mut u64| cuMemPoolGetAttribute(pool, attribute, out.cast()))
        };
        let cycle = || assert_eq!(cuMemFreeAsync(take(pool, 3072, stream), stream.0), OK);
        cycle();
        cycle();
        assert_eq!((reserved(), stream.wait(), reserved()), (3072, OK, 0));

        let threshold = std::ptr::from_ref(&u64::MAX).cast_mut().cast();
        assert_eq!(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, threshold), OK);
        cycle();
        assert_eq!((cuMemPoolTrimTo(pool, 0), stream.wait(), reserved()), (OK, OK, 3072));
        assert_eq!(cuMemAlloc_v2(&mut 0, 2048), CUDA_ERROR_OUT_OF_MEMORY);
        assert_eq!((cuMemPoolTrimTo(pool, 0), reserved()), (OK, 0));
        allocate(2048);
        let refused = cuMemAllocFromPoolAsync(&mut 0, 3072, pool, stream.0);
        assert_eq!(refused, CUDA_ERROR_OUT_OF_MEMORY);
    });
}
