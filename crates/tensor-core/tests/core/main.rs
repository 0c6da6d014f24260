//! Tests of `tensor-core`, in one binary so that it links once.

mod axes;
mod convert;
mod copy;
mod display;
mod errors;
mod interop;
mod memory;
mod pool;
mod scratch;
mod tensor;
mod views;

use rand::SeedableRng;
use tensor_core::{Cpu, Device, ErrorKind, Result};

type Rng = rand::rngs::Xoshiro256PlusPlus;

fn seeded(seed: u64) -> Rng {
    Rng::seed_from_u64(seed)
}

/// A device whose counters no other test moves.
fn cpu(threads: usize) -> Device {
    Cpu::builder().threads(threads).build().unwrap()
}

fn limited(bytes: usize) -> Device {
    Cpu::builder().threads(1).memory_limit(bytes).build().unwrap()
}

#[track_caller]
fn fails<T>(result: Result<T>, kind: ErrorKind, message: &str) {
    let Err(error) = result else { panic!("succeeded, instead of failing with: {message}") };
    assert_eq!((error.kind(), error.to_string().as_str()), (kind, message));
}
