//! A pool whose arena is on the device, against separate tensors on the host.

use tensor_core::Result;
use tensor_fixtures::pool_program;
use tensor_pool::Offload;

use crate::target::{Target, host};

cases! {
    Nothing => [random_programs_agree_when_offloaded_to for ["the_host", "a_file", "a_twin"]];
}

fn random_programs_agree_when_offloaded_to(target: Target, place: &str) -> Result<()> {
    let (folder, mut offloaded) = (tempfile::tempdir().unwrap(), 0);
    for seed in 0..12 {
        let to = match place {
            "the_host" => Offload::Device(host()),
            "a_twin" => Offload::Device(target.open()?),
            _ => Offload::Folder(folder.path().into()),
        };
        offloaded += usize::from(pool_program::check(seed, &target.open()?, &host(), to)?);
    }
    assert!(offloaded >= 4, "only {offloaded} programs offloaded");
    Ok(())
}
