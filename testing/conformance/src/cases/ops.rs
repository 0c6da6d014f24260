//! The cases that every entry and every call of the catalogue gets.

use tensor_blas::Matmul;
use tensor_core::ErrorKind::WrongDevice;
use tensor_core::{DType, Element, Result, Scratch, bf16, f16};
use tensor_fill::{fill, ones, zeros};
use tensor_testkit::{Call, fails};

use super::entries;
use crate::attempt::{Attempt, Outcome, SMALL, attempts, small_example};
use crate::catalogue::{
    EXACT, Inputs, N, Op, allocated, canvas, for_every_type, for_f32, for_floats, for_integers,
    window,
};
use crate::checker::Checker;
use crate::compare::{
    Near, TYPES, assert_near, assert_same, bits, doubles, epsilon, fails_saying, traffic,
    working_epsilon,
};
use crate::placed::{any_shape, large};
use crate::spec::Entry;
use crate::target::{Target, host};

cases! {
    EachIsa => [match_their_references_in_any_layout for entries()];
    Nothing => [
        match_their_references_in_a_graph_and_in_its_gradients for entries(),
        give_the_cpus_result_with_no_transfer for TYPES,
        allocating_forms_stay_on_the_device,
    ];
    OwnMemory => [
        an_input_in_another_memory_space_is_refused_before_the_destination_is_touched,
        a_plan_refuses_a_destination_in_another_memory_space,
    ];
}

fn match_their_references_in_any_layout(target: Target, entry: Entry) -> Result<()> {
    for &dtype in entry.types {
        let mut checker = Checker::new(target, dtype)?;
        let mut shapes = vec![vec![], vec![2, 1, 3, 2, 2, 1, 2, 3]];
        shapes.extend((0..tensor_testkit::cases(24)).map(|_| any_shape(&mut checker.rng)));
        // The way in which threads share the work does not depend on the element type.
        shapes.extend(large((target.is_cpu() && dtype == entry.types[0]).then(|| vec![101, 1031])));
        for mut shape in shapes {
            shape.resize(shape.len().max(entry.least_rank), 1);
            let example = (entry.example)(&mut checker, &shape)?;
            checker.check_example(example)?;
        }
        checker.device.trim();
        assert_eq!(checker.device.stats().live_bytes, 0, "bytes left after {dtype}");
    }
    Ok(())
}

/// The size of the main operand's first axis is symbolic, wherever else it occurs too.
fn match_their_references_in_a_graph_and_in_its_gradients(
    target: Target,
    entry: Entry,
) -> Result<()> {
    for &dtype in entry.types {
        let mut checker = Checker::new(target, dtype)?;
        for _ in 0..if dtype == DType::F64 { 8 } else { 1 } {
            let example = small_example(&entry, &mut checker)?;
            checker.check_in_graph(&*example.op, &example.operands(), SMALL[0])?;
            if dtype == DType::F64 {
                checker.check_gradients(example, SMALL[0])?;
            }
        }
    }
    Ok(())
}

fn give_the_cpus_result_with_no_transfer(target: Target, dtype: DType) -> Result<()> {
    match dtype {
        DType::F32 => agree(target, for_f32()),
        DType::F64 => agree(target, for_floats::<f64>()),
        DType::F16 => agree(target, for_floats::<f16>()),
        DType::Bf16 => agree(target, for_floats::<bf16>()),
        DType::I8 => agree(target, for_integers::<i8>()),
        DType::I32 => agree(target, for_integers::<i32>()),
        DType::I64 => agree(target, for_integers::<i64>()),
        DType::U8 => agree(target, for_integers::<u8>()),
        DType::U32 => agree(target, for_integers::<u32>()),
        _ => agree(target, for_every_type::<bool>()),
    }
}

/// What another order of summation may give in place of the CPU's `value`, among results of up to
/// `largest`. Either side may have been rounded the other way.
fn like(dtype: DType, value: f64, largest: f64) -> Near {
    let summing = 16.0 * working_epsilon(dtype) * largest.max(1.0);
    Near { value, slack: summing + 0.6 * epsilon(dtype) * value.abs() }
}

fn largest(values: impl Iterator<Item = f64>) -> f64 {
    values.map(f64::abs).fold(0.0, f64::max)
}

fn agree<T: Element>(target: Target, ops: Vec<Op<T>>) -> Result<()> {
    let (host, (device, probe)) = (target.host_with(1)?, target.open_probed(None)?);
    let untouched = doubles(canvas::<T>(&host))?;
    let crossings = || {
        let [uploads, _, downloads, _] = traffic(&device);
        if let Some(probe) = &probe {
            assert_eq!(
                [Call::Upload, Call::Download].map(|c| probe.calls(c)),
                [uploads, downloads]
            );
        }
        [uploads, downloads]
    };
    for layout in 0..3 {
        let mut inside = zeros(&host, [2 * N, N])?;
        fill(window(&mut inside, layout)?, true)?;
        for (index, (name, op)) in ops.iter().enumerate() {
            let case = &format!("{name} (op {index}) on {}, layout {layout}", T::DTYPE);
            let (mut here, mut there) = (canvas(&host), canvas(&device));
            op(&Inputs::new(&host, None), window(&mut here, layout)?).expect(case);
            let (inputs, [uploads, downloads]) = (Inputs::new(&device, None), crossings());
            op(&inputs, window(&mut there, layout)?).expect(case);
            let asked = if target.is_cpu() { 0 } else { inputs.uploaded.get() };
            assert_eq!(crossings(), [uploads + asked, downloads], "{case}: transfers");

            let want = doubles(&here)?;
            assert!(want != untouched && !want.iter().any(|x| x.is_nan()), "{case}: unwritten");
            if target.has_the_cpus_kernels() || EXACT.contains(name) || !T::DTYPE.is_float() {
                assert_same(&bits(&there)?, &bits(&here)?, case);
            } else {
                let written = want.iter().zip(&untouched).filter(|(new, old)| new != old);
                let largest = largest(written.map(|(&new, _)| new));
                let near = |(&value, &inside)| match inside {
                    true => like(T::DTYPE, value, largest),
                    false => Near::exactly(value),
                };
                let want = Vec::from_iter(want.iter().zip(inside.as_slice()?).map(near));
                assert_near(T::DTYPE, &doubles(&there)?, &want, case);
            }
            drop(there);
            device.trim();
            let held = probe.as_ref().map_or(0, |probe| probe.held_bytes());
            assert_eq!((device.stats().live_bytes, held), (0, 0), "{case}: bytes left");
        }
    }
    Ok(())
}

fn allocating_forms_stay_on_the_device(target: Target) -> Result<()> {
    let device = target.open()?;
    let results = allocated(&device)?;
    assert_eq!(traffic(&device), [0; 4]);
    for (index, (got, want)) in results.iter().zip(allocated(&host())?).enumerate() {
        let case = &format!("result {index}");
        assert_eq!((got.device(), got.shape()), (&device, want.shape()), "{case}");
        if target.has_the_cpus_kernels() {
            assert_same(&bits(got)?, &bits(want)?, case);
            continue;
        }
        let want = doubles(want)?;
        let largest = largest(want.iter().copied());
        let want = Vec::from_iter(want.iter().map(|&value| like(DType::F32, value, largest)));
        assert_near(DType::F32, &doubles(got)?, &want, case);
    }
    Ok(())
}

fn an_input_in_another_memory_space_is_refused_before_the_destination_is_touched(
    target: Target,
) -> Result<()> {
    let (host, first) = (host(), target.open()?);
    let second = target.neighbour().unwrap_or(target).open()?;
    for Attempt { name, run } in attempts(&entries())? {
        let counting = Inputs::new(&host, None);
        run(&counting)?.result?;
        for stray in 0..counting.made.get() {
            for (home, away) in [(&first, &host), (&host, &first), (&first, &second)] {
                let case = format!("{name} on {home}, with input {stray} on {away}");
                let Outcome { result, is_untouched } =
                    run(&Inputs::new(home, Some((stray, away))))?;
                assert!(result.is_err() && is_untouched, "{case}");
                fails_saying(result, WrongDevice, &[&home.to_string(), &away.to_string()]);
            }
        }
    }
    Ok(())
}

fn a_plan_refuses_a_destination_in_another_memory_space(target: Target) -> Result<()> {
    let (host, device) = (host(), target.open()?);
    let (a, mut to) = (ones::<f32>(&device, [2, 2])?, zeros(&host, [2, 2])?);
    let plan = Matmul::new(&a, &a).plan()?;
    let mut scratch = Scratch::new(&device, plan.scratch_bytes())?;
    let message =
        format!("matmul: runs on {device}, but the destination is on another device, cpu");
    fails(plan.run(&a, &a, &mut to, &mut scratch), WrongDevice, &message);
    assert_eq!(to.as_slice()?, [0.0; 4]);
    Ok(())
}
