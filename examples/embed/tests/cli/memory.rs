//! The memory of a worker, at MiniLM's sizes.

use anyhow::Result;
use embed::{Config, Model};
use tensor_core::Cpu;
use tensor_testkit::{CountingHeap, in_own_process};

use crate::tiny;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

#[test]
fn a_worker_holds_at_most_3_mib_and_no_run_allocates() -> Result<()> {
    in_own_process("memory::a_worker_holds_at_most_3_mib_and_no_run_allocates", count_allocations)
}

fn count_allocations() -> Result<()> {
    let new_cpu = |threads| Cpu::builder().threads(threads).build();
    // Made first, because a device's threads allocate as they start.
    let devices = [(new_cpu(1)?, new_cpu(1)?), (new_cpu(2)?, new_cpu(2)?)];
    let folder = tiny::Model::sized(384, 12, 1536).save();
    let config = Config::read(&folder.path().join("config.json"))?;
    let (ids, mut embedding) = ([5; 256], [0.0; 384]);
    for (shared, own) in devices {
        let model = Model::read(&folder.path().join("model.safetensors"), config, &shared)?;
        let loaded = shared.stats();
        let (encoder, heap) = CountingHeap::measure(|| model.encoder(&own));
        let (mut encoder, made) = (encoder?, own.stats());
        assert_eq!(made.peak_bytes, model.context_bytes());
        assert!(made.peak_bytes <= 3 << 20, "a context has {} bytes", made.peak_bytes);
        assert!(heap.peak_bytes >= made.peak_bytes);

        let allocations = CountingHeap::allocations();
        for tokens in [2, 256, 17, 3, 100, 209, 17] {
            encoder.embed(&ids[..tokens], &mut embedding)?;
        }
        assert_eq!(CountingHeap::allocations(), allocations);
        assert_eq!((own.stats(), shared.stats()), (made, loaded));
    }
    Ok(())
}
