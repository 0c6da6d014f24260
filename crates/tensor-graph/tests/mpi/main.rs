//! Training on real ranks. Each rank also trains alone, with `accumulate` and `apply`, and expects the same bytes.

mod failures;
mod model;
mod results;

use std::fs;

use tensor_core::{Result, View};
use tensor_dist::World;
use tensor_graph::Trainer;

/// The bytes of a checkpoint, on every rank. Only rank 0's path is written to.
fn saved(world: &World, trainer: &mut Trainer) -> Result<Vec<u8>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    trainer.save(&file)?;
    let own = fs::read(&file).unwrap();
    assert_eq!(own.is_empty(), world.rank() > 0);
    world.all_gather(View::from_slice([own.len()], &own)?)?.to_vec()
}

fn load(trainer: &mut Trainer, bytes: &[u8]) -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    trainer.load(&file)
}
