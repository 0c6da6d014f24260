//! Weights that a program or a trainer has taken over leave no resident pages with the allocator.

use std::cell::Cell;

use tensor_core::{Device, Result, Tensor};
use tensor_graph::{Module, Parameters, Sgd, Training};
use tensor_testkit::CountingHeap;

/// No other block has as many elements.
const SHAPE: [usize; 2] = [301, 303];

thread_local! {
    /// Whether the last such block was still resident as it was freed.
    static WAS_RESIDENT: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Keeps `WAS_RESIDENT` up to date on this thread.
fn watch_frees() {
    fn record(block: *mut u8, bytes: usize) {
        if bytes == 4 * SHAPE[0] * SHAPE[1] {
            // Any page size divides this.
            let page = block.wrapping_add(block.align_offset(1 << 16));
            let mut state = 0;
            // SAFETY: the call reads no page, and writes one byte of state for the one page.
            let known = unsafe { libc::mincore(page.cast(), 1, &mut state) } == 0;
            WAS_RESIDENT.set(known.then_some(state & 1 == 1));
        }
    }
    // SAFETY: `record` has nothing that can panic.
    unsafe { CountingHeap::before_each_free(record) };
}

fn weight() -> Result<Tensor<f32>> {
    Tensor::from_fn(&Device::cpu(), SHAPE, |_| 1.0)
}

#[test]
fn an_ordinary_tensor_leaves_its_pages_for_the_next() -> Result<()> {
    watch_frees();
    drop(weight()?);
    assert_eq!(WAS_RESIDENT.take(), Some(true));
    Ok(())
}

#[test]
fn a_weight_that_has_been_packed_gives_its_pages_back() -> Result<()> {
    watch_frees();
    let mut module = Module::new();
    let weight = module.constant("weight", weight()?)?;
    let f = module.function("f")?;
    f.output("y", f.matmul(f.placeholder::<f32>("x", [8, SHAPE[0]])?, weight)?)?;
    let _program = module.into_program(&Device::cpu())?;
    assert_eq!(WAS_RESIDENT.take(), Some(false));
    Ok(())
}

#[test]
fn a_store_that_a_trainer_has_taken_gives_its_pages_back() -> Result<()> {
    watch_frees();
    let (mut module, mut store) = (Module::new(), Parameters::new(&Device::cpu(), 0));
    store.scope("").full("weight", SHAPE, 1.0f32)?;
    let f = module.function("f")?;
    let loss = f.sum(f.tanh(f.parameter(&store, "weight")?)?, ..)?;
    let training = Training::new("f", loss, Sgd::new(0.1));
    let program = training.compile(&module, &store, &Device::cpu())?;
    WAS_RESIDENT.take();
    let _trainer = program.start(store)?;
    assert_eq!(WAS_RESIDENT.take(), Some(false));
    Ok(())
}
