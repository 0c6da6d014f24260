//! C functions over `tensor_core::dlpack`, for `tests/with_numpy.py` to call through `ctypes`.
//!
//! Each that can fail returns null or `false`, and `bridge_error` then says why.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_void};
use std::ptr::null_mut;
use std::slice;
use std::sync::LazyLock;

use tensor_core::dlpack::{DLDataType, Export, Import};
use tensor_core::{AnyTensor, Cpu, DType, Device, Element, Result, Tensor, with_element};

static DEVICE: LazyLock<Device> =
    LazyLock::new(|| Cpu::builder().threads(1).build().expect("one thread is allowed"));

thread_local!(static ERROR: RefCell<CString> = RefCell::default());

fn reported<R>(call: impl FnOnce() -> Result<R>) -> Option<R> {
    call().map_err(|error| ERROR.set(CString::new(error.to_string()).unwrap_or_default())).ok()
}

#[unsafe(no_mangle)]
extern "C" fn bridge_error() -> *const c_char {
    ERROR.with_borrow(|message| message.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn bridge_live_bytes() -> usize {
    DEVICE.stats().live_bytes
}

/// Exports a tensor that counts from 0 to 99 again and again, and tells where its elements are.
///
/// # Safety
/// `shape` has `rank` sizes.
#[unsafe(no_mangle)]
unsafe extern "C" fn bridge_export(
    code: u8,
    bits: u8,
    shape: *const usize,
    rank: usize,
    legacy: bool,
    address: &mut usize,
) -> *mut c_void {
    // SAFETY: `shape` points to `rank` sizes, which Python keeps alive for the call.
    let shape = unsafe { slice::from_raw_parts(shape, rank) };
    let export = reported(|| {
        let counting = (0..100).cycle().take(shape.iter().product());
        let dtype = DType::try_from(DLDataType { code, bits, lanes: 1 })?;
        let tensor = with_element!(dtype, T => {
            AnyTensor::from(Tensor::from_iter(&DEVICE, shape, counting.map(i32::cast::<T>))?)
        });
        *address = tensor.as_raw().ptr().addr();
        Export::new(tensor)
    });
    match export {
        Some(export) if legacy => export.into_raw_legacy().cast(),
        Some(export) => export.into_raw().cast(),
        None => null_mut(),
    }
}

/// # Safety
/// As for [`Import::from_raw`].
#[unsafe(no_mangle)]
unsafe extern "C" fn bridge_import(managed: *mut c_void, legacy: bool) -> Option<Box<Import>> {
    // SAFETY: `managed` is an export of the kind that `legacy` names, whose ownership passes here.
    let import = reported(|| unsafe {
        match legacy {
            true => Import::from_raw_legacy(&DEVICE, managed.cast()),
            false => Import::from_raw(&DEVICE, managed.cast()),
        }
    });
    import.map(Box::new)
}

/// Exports a packed copy of what a view of the import sees, and tells where the view starts.
#[unsafe(no_mangle)]
extern "C" fn bridge_copy(import: &Import, address: &mut usize) -> *mut c_void {
    let export = reported(|| {
        *address = with_element!(import.dtype(), T => import.view::<T>()?.as_ptr().addr());
        Export::new(import.to_device(&DEVICE)?)
    });
    export.map_or(null_mut(), |export| export.into_raw().cast())
}

/// Writes 0, 1, 2 and so on over the elements, in row-major order.
#[unsafe(no_mangle)]
extern "C" fn bridge_number(import: &mut Import) -> bool {
    let written = reported(|| {
        with_element!(import.dtype(), T => {
            import.view_mut::<T>()?.iter_mut()?.zip(0i32..).for_each(|(x, i)| *x = i.cast());
        });
        Ok(())
    });
    written.is_some()
}

/// Drops the import on a thread that Python has never seen.
#[unsafe(no_mangle)]
extern "C" fn bridge_drop(import: Box<Import>) {
    std::thread::spawn(|| drop(import)).join().expect("dropping does not panic");
}
