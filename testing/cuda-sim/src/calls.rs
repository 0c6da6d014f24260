//! What every entry point shares: counting, reporting, and reading and writing its arguments.

use crate::status::{Outcome, refuse};
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::sync::Mutex;

static CALLS: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());

pub fn count(name: &str) {
    *CALLS.lock().unwrap().entry(name.to_owned()).or_default() += 1;
}

/// Runs the body of the entry point `name`, and gives its status code.
pub fn entry(name: &str, body: impl FnOnce() -> Outcome) -> u32 {
    count(name);
    body().map_or_else(|refusal| refusal.report(name), |()| 0)
}

/// A pointer through which an entry point returns a value.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// Writes a result, or fails with `code` if its pointer is null.
pub fn give<T>(out: Out<T>, value: T, code: u32) -> Outcome {
    let Some(out) = out else { refuse!(code, "the pointer for the result is null") };
    out.write(value);
    Ok(())
}

/// A C string that a caller passed, which is therefore null or valid during the call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub fn read(self) -> Option<String> {
        // SAFETY: the type's invariant, and the pointer is not null.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_string_lossy().into())
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudaSimCalls(name: Text) -> u64 {
    name.read().and_then(|name| CALLS.lock().unwrap().get(&name).copied()).unwrap_or(0)
}
