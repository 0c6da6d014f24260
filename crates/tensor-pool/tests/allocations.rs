//! After its first iteration a pool leaves the heap alone. The count covers the thread that
//! offloads too, so this file has no harness.

use tensor_core::{Cpu, Device, Result};
use tensor_fixtures::pool_program::Program;
use tensor_pool::{Offload, Pool};
use tensor_testkit::{CountingHeap, TestDevice};

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

fn main() -> Result<()> {
    let (cpu, folder) = (Cpu::builder().threads(1).build()?, tempfile::tempdir().unwrap());
    let places =
        [Offload::Folder(folder.path().into()), Offload::Device(Device::clone(&TestDevice::new()))];
    let mut offloaded = 0;
    for (seed, to) in (0..200).zip(places.iter().cycle()) {
        let mut program = Program::random(seed)?;
        let (plan, mut memory) = (program.plan()?, program.values(&cpu)?);
        let start = CountingHeap::allocations();
        let mut pool = Pool::with_offload(&cpu, &plan, to.clone())?;
        program.initialise(&mut pool, &memory)?;
        program.iterate(&mut pool, &mut memory)?;
        let warm = CountingHeap::allocations();
        assert!(warm > start, "making a pool is counted");
        (0..3).try_for_each(|_| program.iterate(&mut pool, &mut memory))?;
        assert_eq!(CountingHeap::allocations(), warm, "seed {seed}");
        offloaded += usize::from(plan.bytes_in() > 0);
    }
    assert!(offloaded > 50, "only {offloaded} programs offloaded");
    println!("test iterations_after_the_first_allocate_nothing ... ok");
    Ok(())
}
