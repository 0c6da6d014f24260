//! Every allocation, transfer and kernel of a scenario fails in turn. These tests watch the whole
//! process, so they have a program of their own, and take turns.

mod driver;
mod eager;
mod graph;
mod model;
mod training;

use tensor_core::{AsView, Device, Result, Tensor};
use tensor_testkit::{Failures, HostHeap};

#[global_allocator]
static HEAP: HostHeap = HostHeap;

/// Values from -1 to 1 that do not repeat.
fn wave(device: &Device, shape: &[usize]) -> Result<Tensor<f32>> {
    let len = shape.iter().product::<usize>();
    Tensor::from_iter(device, shape, (0..len).map(|i| ((i + len) as f32).sin()))
}

fn bits(x: impl AsView<Elem = f32>) -> Result<Vec<u32>> {
    Ok(x.as_view().to_vec()?.into_iter().map(f32::to_bits).collect())
}

/// Checks that each of the listed stages gave errors, for each device and kind of call.
#[track_caller]
fn expect(failures: &Failures, stages: &[(&str, &str)]) {
    for (source, stages) in stages {
        for stage in stages.split(' ') {
            assert!(failures.errors(source, stage) > 0, "{source} never failed in {stage}");
        }
    }
}
