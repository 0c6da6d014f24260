//! The driver's entry points, with the signatures of `cuda.h`.

mod copy;
mod device;
mod memory;
mod module;
mod stream;

use crate::calls::{self, Out};
use crate::machine::{Machine, machine};
use crate::status::*;

/// Runs an entry point that needs `cuInit`.
fn entry(name: &str, body: impl FnOnce(&mut Machine) -> Outcome) -> u32 {
    calls::entry(name, || {
        let mut machine = machine();
        require!(!machine.contexts.is_empty(), NOT_INITIALIZED, "cuInit has not succeeded");
        body(&mut machine)
    })
}

fn give<T>(out: Out<T>, value: T) -> Outcome {
    calls::give(out, value, INVALID_VALUE)
}
