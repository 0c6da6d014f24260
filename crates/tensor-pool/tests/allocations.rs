//! After its first iteration a pool leaves the heap alone. The count covers the thread that
//! offloads too, so this file has no harness.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tensor_core::{Cpu, Device, Result};
use tensor_pool::{Offload, Pool};
use tensor_testkit::TestDevice;

#[allow(dead_code, reason = "the comparison with separate tensors allocates")]
mod program;

struct Tally(AtomicU64);

#[global_allocator]
static HEAP: Tally = Tally(AtomicU64::new(0));

// SAFETY: each call goes to the system's allocator, under the same contract.
unsafe impl GlobalAlloc for Tally {
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(1, SeqCst);
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }
}

fn main() -> Result<()> {
    let (cpu, folder) = (Cpu::builder().threads(1).build()?, tempfile::tempdir().unwrap());
    let places =
        [Offload::Folder(folder.path().into()), Offload::Device(Device::clone(&TestDevice::new()))];
    let mut offloaded = 0;
    for (seed, to) in (0..200).zip(places.iter().cycle()) {
        let mut program = program::Program::random(seed)?;
        let (plan, mut memory) = (program.plan()?, program.values(&cpu)?);
        let start = HEAP.0.load(SeqCst);
        let mut pool = Pool::with_offload(&cpu, &plan, to.clone())?;
        program.initialise(&mut pool, &memory)?;
        program.iterate(&mut pool, &mut memory)?;
        let warm = HEAP.0.load(SeqCst);
        assert!(warm > start, "making a pool is counted");
        (0..3).try_for_each(|_| program.iterate(&mut pool, &mut memory))?;
        assert_eq!(HEAP.0.load(SeqCst), warm, "seed {seed}");
        offloaded += usize::from(plan.bytes_in() > 0);
    }
    assert!(offloaded > 50, "only {offloaded} programs offloaded");
    println!("test iterations_after_the_first_allocate_nothing ... ok");
    Ok(())
}
