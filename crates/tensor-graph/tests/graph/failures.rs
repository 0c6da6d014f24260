//! A device that fails, or lacks something. The sweeps of every failure are in `tensor-testkit`.

use tensor_core::ErrorKind::*;
use tensor_core::{Result, View};
use tensor_fixtures::random_graph::Model;
use tensor_graph::{Compiler, Offload};
use tensor_testkit::{Call, TestDevice, fails};

use crate::{call, cpu, module_of};

#[test]
fn a_context_that_offloads_is_usable_after_a_failure() -> Result<()> {
    let (host, device, mut failures) = (cpu(1), TestDevice::new(), 0);
    for seed in 0..30 {
        let model = Model::random(seed, &host, false)?;
        let program = model.squeeze(Compiler::new(), &device)?;
        let mut context = program.context_with_offload(Offload::Device(host.clone()))?;
        for (number, request) in model.requests(&device, 6)?.iter().enumerate() {
            let call = [Call::Kernel, Call::Upload, Call::Download][number % 3];
            device.probe().fail_after(call, seed * number as u64 % 11);
            failures += usize::from(request.run(&mut context).is_err());
            device.probe().cancel_failures();
        }
        context.reset()?;
        model.check(context, 3)?;
    }
    assert!(failures > 60, "only {failures} runs failed");
    Ok(())
}

#[test]
fn a_binding_whose_transfer_fails_is_unbound() -> Result<()> {
    let (device, (module, x)) = (TestDevice::new(), module_of([2], |f, x| f.neg(x))?);
    let mut context = module.compile(&device)?.context()?;
    call(&mut context, "f", x, &[1.0, 2.0])?;
    device.probe().fail_next(Call::Upload);
    assert_eq!(context.bind(x, View::from_slice([2], &[0.0f32; 2])?).unwrap_err().kind(), Backend);
    fails(context.run("f"), Unwritten, r#"run "f": node %0 (placeholder "x") is not bound"#);
    assert_eq!(call(&mut context, "f", x, &[3.0, 4.0])?, [-3.0, -4.0]);
    Ok(())
}

#[test]
fn a_missing_kernel_is_found_when_compiling() -> Result<()> {
    let (module, _) = module_of([2], |f, x| f.softmax(x, 0))?;
    let bare = TestDevice::builder().without_kernels().build();
    fails(
        module.compile(&bare),
        Unsupported,
        r#"compile: node %1 (softmax) of "f": no kernel for test: its backend does not supply `dyn tensor_ops::backend::OpKernels`"#,
    );
    fails(
        module.compile(&cpu(1))?.to_device(&bare),
        Unsupported,
        r#"compile: node %1 (softmax) of "f": no kernel for test: its backend does not supply `dyn tensor_ops::backend::OpKernels`"#,
    );
    Ok(())
}

#[test]
fn a_budget_that_is_too_small_says_what_would_do() -> Result<()> {
    let (module, _) =
        module_of([1024], |f, x| f.add(f.flip(f.neg(f.flip(f.neg(x)?, 0)?)?, 0)?, 1.0))?;
    fails(
        Compiler::new().budget(8191).compile(&module, &cpu(1)),
        OutOfMemory,
        r#"plan: the budget is 8191 bytes, and the least that would work is 8192: step 0 needs that much, of which "1: node %0 (placeholder \"x\")" takes 4096"#,
    );
    let program = Compiler::new().budget(8192).compile(&module, &cpu(1))?;
    let error = program.context().unwrap_err();
    assert!(
        error.kind() == InvalidArgument && error.to_string().contains("`context_with_offload`")
    );
    Ok(())
}
