//! The driver itself, devices and contexts.

use super::{entry, give};
use crate::calls::{self, Out};
use crate::kernel::{
    MAX_BLOCK, MAX_GRID, MAX_SHARED_BYTES, MAX_THREADS, WARP, max_shared_bytes_on_request,
};
use crate::machine::{ContextStack, Handle, machine};
use crate::settings::SETTINGS;
use crate::status::*;
use std::ffi::c_char;

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> u32 {
    calls::entry("cuInit", || {
        require!(flags == 0, INVALID_VALUE, "the flags are {flags}, not 0");
        machine().initialise()
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(out: Out<i32>) -> u32 {
    calls::entry("cuDriverGetVersion", || give(out, SETTINGS.version))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: u32, out: Out<*const c_char>) -> u32 {
    calls::entry("cuGetErrorName", || give(out, describe(code)?.0.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: u32, out: Out<*const c_char>) -> u32 {
    calls::entry("cuGetErrorString", || give(out, describe(code)?.1.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(out: Out<i32>) -> u32 {
    entry("cuDeviceGetCount", |m| give(out, m.contexts.len() as i32))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(out: Out<i32>, ordinal: i32) -> u32 {
    entry("cuDeviceGet", |m| give(out, m.device(ordinal)? as i32))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(out: *mut u8, capacity: i32, device: i32) -> u32 {
    entry("cuDeviceGetName", |m| {
        m.device(device)?;
        require!(!out.is_null() && capacity > 0, INVALID_VALUE, "there is no room for the name");
        let name = b"simulator (not a GPU)";
        let length = name.len().min(capacity as usize - 1);
        // SAFETY: the caller gives `capacity` bytes, and `length` is less.
        unsafe {
            out.copy_from(name.as_ptr(), length);
            out.add(length).write(0);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(out: Out<i32>, attribute: u32, device: i32) -> u32 {
    entry("cuDeviceGetAttribute", |m| {
        m.device(device)?;
        let value = match attribute {
            1 => MAX_THREADS as i32,
            2..=4 => MAX_BLOCK[attribute as usize - 2] as i32,
            5..=7 => MAX_GRID[attribute as usize - 5] as i32,
            8 => MAX_SHARED_BYTES as i32,
            10 => WARP as i32,
            16 => 4,    // MULTIPROCESSOR_COUNT
            18 => 0,    // INTEGRATED
            39 => 2048, // MAX_THREADS_PER_MULTIPROCESSOR
            41 => 1,    // UNIFIED_ADDRESSING
            75 => SETTINGS.arch / 10,
            76 => SETTINGS.arch % 10,
            97 => max_shared_bytes_on_request(SETTINGS.arch) as i32,
            115 => SETTINGS.pools.into(),
            _ => refuse!(INVALID_VALUE, "attribute {attribute} is not simulated"),
        };
        give(out, value)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(out: Out<usize>, device: i32) -> u32 {
    entry("cuDeviceTotalMem_v2", |m| m.device(device).and_then(|_| give(out, SETTINGS.memory)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(out: Out<Handle>, device: i32) -> u32 {
    entry("cuDevicePrimaryCtxRetain", |m| {
        let device = m.device(device)?;
        m.healthy(device)?;
        give(out, m.contexts[device].handle)?;
        m.contexts[device].retained += 1;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: i32) -> u32 {
    entry("cuDevicePrimaryCtxRelease_v2", |m| {
        let device = m.device(device)?;
        let retained = &mut m.contexts[device].retained;
        require!(*retained > 0, INVALID_CONTEXT, "the context is not retained");
        *retained -= 1;
        if *retained == 0 {
            m.reset(device);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(out: Out<Handle>) -> u32 {
    entry("cuCtxGetCurrent", |m| give(out, ContextStack::top().map_or(0, |d| m.contexts[d].handle)))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> u32 {
    entry("cuCtxSetCurrent", |m| {
        let device = (context != 0).then(|| m.device_of(context)).transpose()?;
        ContextStack::pop();
        device.map_or(Ok(()), ContextStack::push)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: Handle) -> u32 {
    entry("cuCtxPushCurrent_v2", |m| ContextStack::push(m.device_of(context)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(out: Out<Handle>) -> u32 {
    entry("cuCtxPopCurrent_v2", |m| {
        let Some(device) = ContextStack::pop() else {
            refuse!(INVALID_CONTEXT, "this thread has no current context")
        };
        give(out, m.contexts[device].handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> u32 {
    entry("cuCtxSynchronize", |m| {
        let device = m.current()?;
        m.finish_streams(|stream| stream.device == device);
        m.waited(device)
    })
}
