//! Binding and running leave the heap and the device alone, from the first run on. The count covers
//! every thread, so this file has no harness.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tensor_core::{Cpu, Device, Result, Tensor};
use tensor_graph::{Context, Module, Program};

#[allow(dead_code, reason = "the comparison with eager ops allocates")]
mod decoder;
#[allow(dead_code, reason = "the comparison with eager ops allocates")]
mod program;

static BLOCKS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it only counts, and leaves the work to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BLOCKS.fetch_add(1, SeqCst);
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// `work` gets a new context, on a device that has run nothing.
fn assert_quiet(
    case: &str,
    program: &Program,
    work: impl Fn(&mut Context) -> Result<()>,
) -> Result<()> {
    for threads in [1, 2] {
        let device = Cpu::builder().threads(threads).build()?;
        let count = || (BLOCKS.load(SeqCst), device.stats().allocations);
        let (program, start) = (program.to_device(&device)?, count());
        let mut context = program.context()?;
        let ready = count();
        assert!(ready.0 > start.0, "making a context is counted");
        work(&mut context)?;
        context.reset()?;
        assert_eq!(count(), ready, "{case} on {threads} threads");
    }
    Ok(())
}

fn random_graphs(host: &Device) -> Result<()> {
    (0..tensor_testkit::cases(80) as u64).try_for_each(|seed| {
        let model = program::Model::random(seed, host, seed % 8 == 0)?;
        let requests = model.requests(host, 6)?;
        assert_quiet(&format!("seed {seed}"), &model.module.compile(host)?, |context| {
            requests.iter().try_for_each(|request| request.run(context).map(drop))
        })
    })
}

fn a_decoder(host: &Device) -> Result<()> {
    let (decoder, module) = decoder::Decoder::new(host)?;
    assert_quiet("the decoder", &module.compile(host)?, |context| {
        (0..=250).try_for_each(|past| decoder.step(context, past, &[7; 6][..past % 7]).map(drop))
    })
}

/// No op of theirs starts the device's threads when it is planned.
fn large_copies(host: &Device) -> Result<()> {
    let (mut module, elements) =
        (Module::new(), Tensor::from_fn(host, [600, 600], |i| i[0] as u32)?);
    let f = module.function("f")?;
    let x = f.placeholder::<u32>("x", [600, 600])?;
    f.output("y", f.t(x)?)?;
    assert_quiet("copies", &module.compile(host)?, |context| {
        context.bind(x, elements.t())?;
        context.run("f").map(drop)
    })
}

fn main() -> Result<()> {
    let host = Cpu::builder().threads(1).build()?;
    random_graphs(&host)?;
    a_decoder(&host)?;
    large_copies(&host)?;
    println!("test binding_and_running_allocate_nothing ... ok");
    Ok(())
}
