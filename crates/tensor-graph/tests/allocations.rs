//! Binding and running leave the heap and the device alone, from the first run on. The count covers
//! every thread, so this file has no harness.

use tensor_core::{Cpu, Device, Result, Tensor};
use tensor_fixtures::decoder::Decoder;
use tensor_fixtures::random_graph::Model;
use tensor_graph::{Context, Module, Program};
use tensor_testkit::CountingHeap;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

/// `work` gets a new context, on a device that has run nothing.
fn assert_quiet(
    case: &str,
    program: &Program,
    work: impl Fn(&mut Context) -> Result<()>,
) -> Result<()> {
    for threads in [1, 2] {
        let device = Cpu::builder().threads(threads).build()?;
        let count = || (CountingHeap::allocations(), device.stats().allocations);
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
        let model = Model::random(seed, host, seed % 8 == 0)?;
        let requests = model.requests(host, 6)?;
        assert_quiet(&format!("seed {seed}"), &model.module.compile(host)?, |context| {
            requests.iter().try_for_each(|request| request.run(context).map(drop))
        })
    })
}

fn a_decoder(host: &Device) -> Result<()> {
    let (decoder, module) = Decoder::new(host)?;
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
