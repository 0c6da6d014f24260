//! Tests of all the crates on a second device, in one binary so that it links once.

mod catalogue;
mod files;
mod ops;
mod plan_cache;
mod shared;
mod shared_model;
mod strictness;
mod transfers;

use tensor_core::{Cpu, Device, ErrorKind, Result};

/// A device whose counters no other test moves.
fn cpu() -> Device {
    Cpu::builder().threads(1).build().unwrap()
}

#[track_caller]
fn fails<T>(result: Result<T>, kind: ErrorKind, message: &str) {
    let Err(error) = result else { panic!("succeeded, instead of failing with: {message}") };
    assert_eq!((error.kind(), error.to_string().as_str()), (kind, message));
}

mod first_use {
    include!(concat!(env!("OUT_DIR"), "/first_use.rs"));

    #[test]
    fn runs_with_only_its_device_changed() -> Result<()> {
        main()
    }
}
