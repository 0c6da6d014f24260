//! What modules, clones, programs and contexts share, and the memory that each takes.

use std::sync::Barrier;

use tensor_core::{Device, Result, Tensor};
use tensor_fixtures::random_graph::Model;
use tensor_graph::{Compiler, Context, CustomOp, Dim, Module, Pass, Profile, Program, Type, Value};
use tensor_testkit::TestDevice;

use crate::{call, counting, cpu, module_of};

/// `x * w`, where `w` is `[1, 2]`.
fn scaling() -> Result<(Module, Value)> {
    module_of([2], |f, x| f.mul(x, f.constant("w", counting(&cpu(1), &[2], 1)?)?))
}

const SIDE: usize = 128;
const MATRIX: usize = 4 * SIDE * SIDE;

/// Products with distinct weights, of which every other has to be folded first.
fn layers(home: &Device, count: usize) -> Result<Module> {
    let (module, _) = module_of([SIDE], |f, x| {
        (0..count).try_fold(x, |y, layer| {
            let w = f.constant(&format!("w{layer}"), counting(home, &[SIDE, SIDE], layer)?)?;
            f.linear(y, if layer % 2 == 0 { w } else { f.neg(f.mul(w, 0.5)?)? }, None)
        })
    })?;
    Ok(module)
}

#[test]
fn the_public_types_cross_threads() {
    fn shared<T: Send + Sync + 'static + ?Sized>() {}
    shared::<(Module, Program, Context, Compiler, Value, Dim, Type, Pass, Profile)>();
    shared::<dyn CustomOp>();
}

#[test]
fn a_module_and_its_clone_run_at_once_from_the_same_handles() -> Result<()> {
    let (module, x) = scaling()?;
    let mut clone = module.clone();
    clone.replace_constant(module.find("w")?, counting(&cpu(1), &[2], 10)?)?;
    let (device, barrier) = (cpu(2), Barrier::new(3));
    let (first, second) = (module.compile(&device)?, clone.into_program(&device)?);
    drop(module);
    let jobs = [
        (first.context()?, 1.0, 1.0),
        (first.context()?, 1.0, -3.0),
        (second.context()?, 10.0, 5.0),
    ];
    std::thread::scope(|scope| {
        for (mut context, w, start) in jobs {
            let barrier = &barrier;
            scope.spawn(move || {
                barrier.wait();
                for input in (0..2000).map(|i| start * i as f32) {
                    let got = call(&mut context, "f", x, &[input; 2]).unwrap();
                    assert_eq!(got, [input * w, input * (w + 1.0)]);
                }
            });
        }
    });
    Ok(())
}

#[test]
fn changing_a_clone_leaves_the_original_alone() -> Result<()> {
    let (module, x) = scaling()?;
    let (listing, w) = (module.to_string(), module.find("w")?);
    type Edit<'a> = &'a dyn Fn(&mut Module) -> Result<()>;
    let edits: [Edit<'_>; 5] = [
        &|clone| clone.replace_constant(w, counting(&cpu(1), &[2], 7)?),
        &|clone| clone.edit_function("f")?.output("y", x),
        &|clone| clone.edit_function("f")?.replace(w, x),
        &|clone| clone.placeholder::<u8>("z", ()).map(drop),
        &|clone| clone.remove_function("f"),
    ];
    for edit in edits {
        let mut clone = module.clone();
        assert_eq!(clone, module);
        edit(&mut clone)?;
        assert_ne!(clone, module);
        assert_eq!(module.to_string(), listing);
        assert_eq!(call(&mut module.compile(&cpu(1))?.context()?, "f", x, &[3.0; 2])?, [3.0, 6.0]);
    }
    Ok(())
}

#[test]
fn a_cloned_function_is_edited_by_itself() -> Result<()> {
    let (mut module, x) = scaling()?;
    let (w, sum) = (module.find("w")?, module.state::<f32>("sum", [2])?);
    let f = module.edit_function("f")?;
    f.assign(sum, f.add(sum, w)?)?;
    let g = module.clone_function("f", "g")?;
    g.replace(w, g.mul(w, 10.0)?)?;
    let h = module.clone_function("g", "h")?;
    h.replace(x, w)?;
    module.function("gone")?;
    module.function("last")?.output("y", x)?;
    module.remove_function("gone")?;
    module.edit_function("last")?.output("y", sum)?;
    let mut context = module.compile(&cpu(1))?.context()?;
    assert_eq!(context.run("h")?.get::<f32>("y")?.to_vec()?, [10.0, 40.0], "it needs no binding");
    assert_eq!(call(&mut context, "f", x, &[3.0; 2])?, [3.0, 6.0]);
    assert_eq!(call(&mut context, "g", x, &[3.0; 2])?, [30.0, 60.0]);
    assert_eq!(call(&mut context, "last", x, &[3.0; 2])?, [21.0, 42.0]);
    Ok(())
}

#[test]
fn compiling_twice_leaves_the_module_and_gives_the_same_program() -> Result<()> {
    for seed in 0..10 {
        let module = Model::random(seed, &cpu(1), false)?.module;
        let (before, listing) = (module.clone(), module.to_string());
        let [a, b] = [module.compile(&cpu(1))?, module.compile(&cpu(1))?];
        assert_eq!((&module, module.to_string()), (&before, listing));
        assert_eq!((a.to_string(), a.context_bytes()), (b.to_string(), b.context_bytes()));
    }
    Ok(())
}

#[test]
fn a_second_program_adds_no_bytes() -> Result<()> {
    let (host, test) = (cpu(1), TestDevice::new());
    for (home, device) in [(&host, &host), (&host, &*test), (&*test, &*test)] {
        let live = || [home, device].map(|x| x.stats().live_bytes - x.stats().kept_scratch_bytes);
        let mut module = layers(home, 4)?;
        let first = module.compile(device)?;
        let before = live();
        assert!(first.constant_bytes() >= 4 * MATRIX && before[1] >= first.constant_bytes());
        let mut others = vec![module.compile(device)?, module.clone().into_program(device)?];
        module.clone_function("f", "g")?;
        others.extend([module.compile(device)?, first.to_device(device)?, first.clone()]);
        assert_eq!(live(), before, "from {home} to {device}");
        assert!(others.iter().all(|other| other.constant_bytes() == first.constant_bytes()));
        drop((module, first, others));
        assert_eq!(live(), [0, 0]);
    }
    Ok(())
}

#[test]
fn a_move_between_cpus_copies_no_weights() -> Result<()> {
    let (program, worker) = (layers(&cpu(1), 2)?.into_program(&cpu(1))?, cpu(2));
    let moved = program.to_device(&worker)?;
    assert_eq!((worker.stats().allocations, moved.device()), (0, &worker));
    Ok(())
}

#[test]
fn equal_constants_are_stored_once() -> Result<()> {
    let (device, mut module) = (cpu(1), Module::new());
    for name in ["a", "b"] {
        module.constant(name, counting(&device, &[8, 8], 0)?)?;
    }
    assert_eq!(device.stats().live_bytes, 256);
    let x = module.placeholder::<f32>("x", [8])?;
    let mut sizes = Vec::new();
    for name in ["a", "b"] {
        let w = module.find(name)?;
        let f = module.function(name)?;
        f.output("y", f.matmul(x, w)?)?;
        sizes.push(module.compile(&device)?.constant_bytes());
    }
    assert_eq!(sizes[0], sizes[1]);

    // The same bytes in another shape or type are another constant.
    let f = module.function("zeros")?;
    f.output("flat", f.constant("flat", Tensor::from_slice(&device, [2], &[0.0f32; 2])?)?)?;
    f.output("tall", f.constant("tall", Tensor::from_slice(&device, [2, 1], &[0.0f32; 2])?)?)?;
    f.output("whole", f.constant("whole", Tensor::from_slice(&device, [2], &[0i32; 2])?)?)?;
    let mut context = module.compile(&device)?.context()?;
    let outputs = context.run("zeros")?;
    assert_eq!(outputs.get::<f32>("tall")?.shape(), [2, 1]);
    assert_eq!(outputs.get::<i32>("whole")?.to_vec()?, [0, 0]);
    Ok(())
}

#[test]
fn consuming_a_module_never_holds_much_more_than_one_copy() -> Result<()> {
    let (host, test, count) = (cpu(1), TestDevice::new(), 20);
    for (home, device) in [(&host, &host), (&host, &*test), (&*test, &*test)] {
        let module = layers(home, count)?;
        [home, device].into_iter().for_each(Device::reset_peak);
        let program = module.into_program(device)?;
        for side in [home, device] {
            let peak = side.stats().peak_bytes;
            assert!(
                peak <= (count + 2) * MATRIX + 4096,
                "{peak} on {side}, from {home} to {device}"
            );
        }
        assert_eq!(device.stats().live_bytes, program.constant_bytes());
        assert!(home == device || home.stats().live_bytes == 0);
    }
    Ok(())
}

#[test]
fn a_context_takes_exactly_its_bytes_in_one_allocation() -> Result<()> {
    let host = cpu(1);
    for seed in 0..24 {
        let device = if seed % 2 == 0 { cpu(2) } else { Device::clone(&TestDevice::new()) };
        let model = Model::random(seed, &host, seed < 4)?;
        let (program, requests) = (model.module.compile(&device)?, model.requests(&host, 4)?);
        device.trim();
        device.reset_peak();
        let before = device.stats();
        let mut context = program.context()?;
        requests.iter().try_for_each(|request| request.run(&mut context).map(drop))?;
        let after = device.stats();
        assert_eq!(after.peak_bytes - before.live_bytes, program.context_bytes(), "seed {seed}");
        assert_eq!(after.allocations, before.allocations + 1, "seed {seed}");
    }
    Ok(())
}
