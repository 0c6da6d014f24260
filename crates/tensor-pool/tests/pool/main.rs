//! Planners, plans and pools, through the public API.

mod failures;
#[cfg(target_os = "linux")]
mod fork;
#[cfg(all(target_os = "linux", not(miri)))]
mod idle_pages;
mod lending;
mod offload;
mod planners;
mod requests;
#[cfg(target_os = "linux")]
mod swap_file;

use tensor_core::{Cpu, Device, Result};
use tensor_pool::{Greedy, Handle, Lifespan, Plan, Requests};

fn cpu() -> Device {
    Cpu::builder().threads(1).build().unwrap()
}

/// A tensor of `len` bytes that the first of `steps` writes, and the others read.
fn add(
    requests: &mut Requests,
    name: &str,
    len: usize,
    lifespan: Lifespan,
    steps: &[usize],
) -> Result<Handle<u8>> {
    let tensor = requests.tensor(name, [len], lifespan)?;
    requests.write(tensor, steps[0])?;
    steps[1..].iter().try_for_each(|&step| requests.read(tensor, step))?;
    Ok(tensor)
}

/// An arena with room for one of two tensors: `a`, used at steps 0, 4 and 5, and `b`, at step 2.
fn crowded(len: usize, lifespan: Lifespan) -> Result<(Plan, Handle<u8>, Handle<u8>)> {
    let mut requests = Requests::new();
    let a = add(&mut requests, "a", len, lifespan, &[0, 4, 5])?;
    let b = add(&mut requests, "b", len, Lifespan::Transient, &[2])?;
    Ok((requests.plan_within(len.next_multiple_of(Plan::ALIGN), &Greedy)?, a, b))
}
