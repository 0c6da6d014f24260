//! Ops from outside the crate.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tensor_core::ErrorKind::*;
use tensor_core::{Device, Result, bail};
use tensor_graph::{Call, Compiler, CustomOp, Dim, Offload, Type};
use tensor_testkit::{TestDevice, fails};

use crate::{call, counting, cpu, module_of};

/// Takes one vector, and has scratch for two copies of it.
pub struct Op<F>(pub &'static str, pub F);

pub fn op<F: Fn(&Call<'_>) -> Result<()>>(run: F) -> Op<F> {
    Op("mine", run)
}

impl<F: Fn(&Call<'_>) -> Result<()> + Send + Sync + 'static> CustomOp for Op<F> {
    fn name(&self) -> &str {
        self.0
    }

    fn output(&self, inputs: &[Type]) -> Result<Type> {
        match inputs {
            [x] if x.shape().len() == 1 => Ok(x.clone()),
            _ => bail!(Shape, "it takes one vector"),
        }
    }

    fn scratch_bytes(&self, _: &Device, largest: &[&[usize]]) -> usize {
        2 * (4 * largest[0][0]).next_multiple_of(64)
    }

    fn run(&self, call: &Call<'_>) -> Result<()> {
        self.1(call)
    }
}

/// `x^2 - 2x`.
pub fn parabola(call: &Call<'_>) -> Result<()> {
    let x = call.input::<f32>(0)?;
    let square = tensor_ops::mul_into(x, x, call.scratch(x.shape())?)?;
    let double = tensor_ops::add_into(x, x, call.scratch(x.shape())?)?;
    tensor_ops::sub_into(square.view(), double.view(), call.output()?).map(drop)
}

#[test]
fn one_runs_in_the_arena_at_every_size_on_any_device() -> Result<()> {
    let len = Dim::symbol("len", 40)?;
    let (module, x) = module_of([len], |f, x| f.neg(f.custom(op(parabola), &[f.flip(x, 0)?])?))?;
    for device in [cpu(1), Device::clone(&TestDevice::new())] {
        let mut context = module.compile(&device)?.context()?;
        for len in [3, 40, 0, 1] {
            let elements = Vec::from_iter((0..len).map(|i| i as f32));
            let want = Vec::from_iter(elements.iter().rev().map(|x| 2.0 * x - x * x));
            assert_eq!(call(&mut context, "f", x, &elements)?, want);
        }
        assert_eq!(device.stats().allocations, 1);
    }
    Ok(())
}

#[test]
fn one_is_folded_or_dropped_but_never_taken_for_another() -> Result<()> {
    let runs = Arc::new(AtomicUsize::new(0));
    let adding = |amount: f32| {
        let runs = runs.clone();
        op(move |call| {
            runs.fetch_add(1, SeqCst);
            tensor_ops::add_into(call.input::<f32>(0)?, amount, call.output()?).map(drop)
        })
    };
    let device = TestDevice::new();
    let (module, x) = module_of([1], |f, x| {
        let w = f.constant("w", counting(&device, &[1], 5)?)?;
        f.custom(adding(0.0), &[x])?;
        let parts =
            [(1.0, w), (2.0, w), (3.0, x), (4.0, x)].map(|(n, x)| f.custom(adding(n), &[x]));
        f.concat(&parts.into_iter().collect::<Result<Vec<_>>>()?, 0)
    })?;
    let mut context = module.compile(&device)?.context()?;
    assert_eq!(runs.load(SeqCst), 2);
    assert_eq!(call(&mut context, "f", x, &[10.0])?, [6.0, 7.0, 13.0, 14.0]);
    assert_eq!(runs.load(SeqCst), 4);
    Ok(())
}

#[test]
fn one_refuses_its_inputs_as_it_is_added() -> Result<()> {
    let refused = module_of([2, 2], |f, x| f.custom(op(parabola), &[x]));
    fails(refused, Shape, r#"node %1 (mine) of "f", on f32 [2, 2]: it takes one vector"#);
    let error = module_of([2], |f, x| f.custom(op(parabola), &[x; 17])).unwrap_err();
    assert!(error.to_string().ends_with("it has 17 inputs, and the most is 16"), "{error}");
    Ok(())
}

#[test]
fn its_panic_leaves_a_context_that_offloads_usable() -> Result<()> {
    let panicking = op(|call| {
        parabola(call)?;
        assert!(call.input::<f32>(0)?.get([0])? > 0.0);
        Ok(())
    });
    let (module, x) = module_of([64], |f, x| {
        let (last, y) = (f.state::<f32>("last", [64])?, f.custom(panicking, &[f.neg(x)?])?);
        f.assign(last, y).and(f.add(y, x))
    })?;
    let program = Compiler::new().budget(1024).compile(&module, &TestDevice::new())?;
    assert!(program.memory_plan().offload_bytes() > 0);
    let mut context = program.context_with_offload(Offload::Device(cpu(1)))?;
    assert!(catch_unwind(AssertUnwindSafe(|| call(&mut context, "f", x, &[1.0; 64]))).is_err());
    assert_eq!(context.state::<f32>(module.find("last")?)?.to_vec()?, [0.0; 64]);
    assert_eq!(call(&mut context, "f", x, &[-10.0; 64])?, [70.0; 64]);
    Ok(())
}

#[test]
fn its_mistakes_are_errors_that_leave_the_context_usable() -> Result<()> {
    let mistaken = op(|call| match call.input::<f32>(0)?.get([0])? as u8 {
        0 => bail!(Unsupported, "not today"),
        1 => Ok(()),
        2 => call.output::<f32>().map(drop),
        3 => call.output::<f32>().and(call.output::<f32>()).map(drop),
        4 => call.output::<u8>().map(drop),
        5 => call.input::<i64>(0).map(drop),
        6 => call.input::<f32>(1).map(drop),
        7 => (0..3).try_for_each(|_| call.scratch::<u8>([1]).map(drop)),
        _ => parabola(call),
    });
    let (module, x) = module_of([1], |f, x| f.custom(mistaken, &[x]))?;
    let mut context = module.compile(&TestDevice::new())?.context()?;
    let mistakes = [
        (Unsupported, "not today"),
        (Unwritten, "the op returned without writing its output"),
        (Unwritten, "the op returned without writing its output"),
        (InvalidArgument, "the output has been taken already"),
        (DType, "the output holds f32, not u8"),
        (DType, "input 0 holds f32, not i64"),
        (OutOfBounds, "there is no input 1: the op has 1"),
        (OutOfMemory, "a kernel needs 1 bytes of work memory, and 0 were lent"),
    ];
    for (number, (kind, message)) in mistakes.into_iter().enumerate() {
        let outcome = call(&mut context, "f", x, &[number as f32]);
        fails(outcome, kind, &format!(r#"run "f": node %1 (mine): {message}"#));
        assert_eq!(call(&mut context, "f", x, &[10.0])?, [80.0]);
    }
    Ok(())
}
