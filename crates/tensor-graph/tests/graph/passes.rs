//! That each pass does its job, beside a program that has every other.

use tensor_core::{DType, Result, Tensor, View};
use tensor_graph::{Attention, Compiler, Dim, Module, Offload, Pass, Program, Value};

use crate::{call, counting, cpu, module_of};

/// With the pass, and without it.
pub fn programs(module: &Module, pass: Pass) -> Result<[Program; 2]> {
    let others = Vec::from_iter(Pass::ALL.iter().copied().filter(|&other| other != pass));
    Ok([module.compile(&cpu(1))?, Compiler::new().passes(&others).compile(module, &cpu(1))?])
}

/// The op of each step of `f`, whose `x` is `shape`.
fn steps(program: &Program, x: Value, shape: &[usize]) -> Result<String> {
    let mut context = program.context()?;
    context.bind(x, counting(program.device(), shape, 0)?)?;
    let profile = context.profile("f")?;
    Ok(Vec::from_iter(profile.steps().map(|step| step.0.split(['(', ')']).nth(1).unwrap()))
        .join(" "))
}

#[track_caller]
fn assert_steps(programs: &[Program; 2], x: Value, shape: &[usize], want: [&str; 2]) -> Result<()> {
    assert_eq!([steps(&programs[0], x, shape)?, steps(&programs[1], x, shape)?], want);
    Ok(())
}

#[test]
fn dead_nodes_need_no_step_constant_or_binding() -> Result<()> {
    let (module, x) = module_of([4], |f, x| {
        f.matmul(f.softmax(x, 0)?, f.constant("w", counting(&cpu(1), &[4], 0)?)?)?;
        f.neg(x)
    })?;
    let both = programs(&module, Pass::DeadNodes)?;
    assert_eq!(both.each_ref().map(Program::constant_bytes), [0, 16]);
    assert_steps(&both, x, &[4], ["neg", "softmax matmul neg"])?;
    let (module, x) = module_of([1], |f, x| f.neg(f.placeholder::<f32>("z", [1])?).and(f.neg(x)))?;
    assert_eq!(call(&mut module.compile(&cpu(1))?.context()?, "f", x, &[2.0])?, [-2.0]);
    Ok(())
}

#[test]
fn common_subexpressions_run_once_and_different_ones_stay_apart() -> Result<()> {
    let (module, x) = module_of([2, 2], |f, x| {
        let twice = || f.softmax(f.t(x)?, 0);
        f.concat(&[twice()?, twice()?, f.softmax(f.t(x)?, 1)?], 0)
    })?;
    let want = ["softmax softmax concat", "softmax softmax softmax concat"];
    assert_steps(&programs(&module, Pass::CommonSubexpressions)?, x, &[2, 2], want)?;
    let (module, x) = module_of([1], |f, x| f.concat(&[f.div(x, 0.0)?, f.div(x, -0.0)?], 0))?;
    let got = call(&mut module.compile(&cpu(1))?.context()?, "f", x, &[1.0])?;
    assert_eq!(got, [f32::INFINITY, f32::NEG_INFINITY]);
    Ok(())
}

#[test]
fn nodes_that_only_print_alike_stay_apart() -> Result<()> {
    let (short, long) = (Dim::symbol("n", 2)?, Dim::symbol("n", 3)?);
    let (module, x) = module_of([1], |f, _| {
        let counted = [short, long].map(|n| f.cast(f.positions(n, 1)?, DType::F32));
        let scalars = [short, long].map(|n| f.full([1], DType::F32, n));
        let nans = [f32::NAN, -f32::NAN].map(|nan| f.full([1], DType::F32, nan));
        f.concat(&[counted, scalars, nans].into_iter().flatten().collect::<Result<Vec<_>>>()?, 0)
    })?;
    for program in programs(&module, Pass::CommonSubexpressions)? {
        let mut context = program.context()?;
        context.set_size(short, 1)?;
        context.set_size(long, 3)?;
        let got = call(&mut context, "f", x, &[0.0])?;
        assert_eq!(got[..4], [1.0, 3.0, 1.0, 3.0]);
        assert_ne!(got[4].is_sign_negative(), got[5].is_sign_negative());
    }
    Ok(())
}

#[cfg(feature = "train")]
#[test]
fn a_dropout_that_nothing_needs_never_moves_the_generator() -> Result<()> {
    let (mut module, x) = module_of([64], |f, x| f.dropout(x, 0.5).map(|_| x))?;
    let f = module.function("noisy")?;
    f.output("y", f.dropout(x, 0.5)?)?;
    let [with, without] = programs(&module, Pass::DeadNodes)?.map(|program| {
        let mut context = program.context()?;
        call(&mut context, "f", x, &[1.0; 64])?;
        call(&mut context, "noisy", x, &[1.0; 64])
    });
    assert_eq!(with?, without?);
    Ok(())
}

#[test]
fn weights_that_no_size_puts_in_bounds_fail_the_run_whether_or_not_they_are_packed() -> Result<()> {
    let rows = Dim::symbol("rows", 8)?;
    let (module, x) = module_of([2], |f, x| {
        let w = f.constant("w", counting(&cpu(1), &[4, 2], 0)?)?;
        f.matmul(x, f.slice(f.slice(w, 0, 0, rows)?, 0, 5, 7)?)
    })?;
    let [with, without] = programs(&module, Pass::PackWeights)?.map(|program| {
        let mut context = program.context()?;
        context.set_size(rows, 8)?;
        call(&mut context, "f", x, &[1.0; 2])
    });
    assert_eq!(with.unwrap_err().to_string(), without.unwrap_err().to_string());
    Ok(())
}

#[test]
fn constants_are_folded_unless_that_takes_more_memory() -> Result<()> {
    let (module, x) = module_of([4], |f, x| {
        let w = f.constant("w", counting(&cpu(1), &[64, 4], 0)?)?;
        f.add(x, f.sum(f.neg(w)?, 0)?)
    })?;
    let both = programs(&module, Pass::FoldConstants)?;
    assert_eq!(both.each_ref().map(Program::constant_bytes), [16, 1024]);
    assert_steps(&both, x, &[4], ["add", "neg sum add"])?;
    let (module, _) = module_of([1], |f, x| {
        let w = f.constant("w", counting(&cpu(1), &[100], 0)?)?;
        f.add(x, f.sum(f.mul(f.unsqueeze(w, 1)?, w)?, 0)?)
    })?;
    assert_eq!(module.compile(&cpu(1))?.constant_bytes(), 400);
    Ok(())
}

#[test]
fn an_activation_is_computed_again_for_a_distant_use() -> Result<()> {
    let (module, x) = module_of([1 << 15], |f, x| {
        let early = f.relu(x)?;
        let far = (0..40).try_fold(f.sum(early, 0)?, |y, _| f.neg(y))?;
        f.sum(f.mul(early, f.sum(f.softmax(f.add(x, far)?, 0)?, 0)?)?, 0)
    })?;
    let [with, without] = programs(&module, Pass::Recompute)?;
    assert!(with.context_bytes() + (4 << 15) <= without.context_bytes() + 1024, "{with}");
    let elements = Vec::from_iter((0..1 << 15).map(|i| (i % 7 - 3) as f32));
    assert_eq!(
        call(&mut with.context()?, "f", x, &elements)?,
        call(&mut without.context()?, "f", x, &elements)?
    );
    Ok(())
}

#[test]
fn an_epilogue_joins_its_product() -> Result<()> {
    let (module, x) = module_of([4, 4], |f, x| {
        let bias = f.constant("b", counting(&cpu(1), &[4], 0)?)?;
        f.add(x, f.gelu(f.add(f.mul(f.matmul(x, x)?, 0.5)?, bias)?)?)
    })?;
    let both = programs(&module, Pass::FuseEpilogues)?;
    assert!(both[0].to_string().contains("= gelu(matmul(%0, %0) * 0.5 + %1) + %0"), "{}", both[0]);
    assert_steps(&both, x, &[4, 4], ["matmul", "matmul fused"])
}

#[test]
fn a_scale_of_zero_keeps_a_products_nan() -> Result<()> {
    let (module, x) = module_of([2], |f, x| f.mul(f.matmul(x, x)?, 0.0))?;
    assert!(call(&mut module.compile(&cpu(1))?.context()?, "f", x, &[f32::NAN, 1.0])?[0].is_nan());
    Ok(())
}

#[test]
fn a_chain_with_a_diamond_and_two_outputs_is_one_step() -> Result<()> {
    let (module, x) = module_of([1024], |f, x| {
        let top = f.exp(x)?;
        f.output("top", top)?;
        f.if_else(f.gt(top, 1.0)?, f.sin(top)?, f.cast(f.cast(top, DType::I32)?, DType::F32)?)
    })?;
    let both = programs(&module, Pass::FuseChains)?;
    assert_eq!(both[0].context_bytes(), 3 * 4096);
    assert!(both[1].context_bytes() > 4 * 4096);
    assert_steps(&both, x, &[1024], ["fused", "exp scalar gt sin cast cast if_else"])
}

#[test]
fn views_need_no_step_unless_a_reshape_must_copy() -> Result<()> {
    let len = Dim::symbol("len", 64)?;
    let (module, x) = module_of((len, 16), |f, x| {
        let part = f.slice(f.reshape(x, (len, 4, 4))?, 2, 1, 3)?;
        f.sum(f.broadcast_to(f.permute(part, [1, 0, 2])?, (8, 4, len, 2))?, 0)
    })?;
    let both = programs(&module, Pass::Views)?;
    assert!(2 * both[0].context_bytes() < both[1].context_bytes());
    assert_steps(&both, x, &[3, 16], ["sum", "copy copy copy copy sum"])?;
    let (module, x) = module_of((len, 16), |f, x| f.softmax(f.reshape(f.t(x)?, [len * 16])?, 0))?;
    assert_eq!(steps(&module.compile(&cpu(1))?, x, &[3, 16])?, "copy softmax");
    Ok(())
}

#[test]
fn attention_writes_its_heads_already_merged() -> Result<()> {
    let len = Dim::symbol("len", 8)?;
    let (module, x) = module_of((len, 2, 4), |f, x| {
        let heads = f.permute(x, [1, 0, 2])?;
        let mixed = f.attention(heads, heads, heads, Attention::new())?;
        f.reshape(f.permute(mixed, [1, 0, 2])?, (len, 8))
    })?;
    assert_eq!(steps(&module.compile(&cpu(1))?, x, &[3, 2, 4])?, "attention");
    Ok(())
}

#[test]
fn a_spent_operand_is_overwritten_but_never_a_binding() -> Result<()> {
    let (module, x) = module_of([4096], |f, x| f.neg(f.softmax(f.softmax(f.neg(x)?, 0)?, 0)?))?;
    let [with, without] = programs(&module, Pass::InPlace)?;
    assert_eq!(with.to_string().matches("(over %1)").count(), 3, "{with}");
    assert_eq!(with.context_bytes() + 4 * 4096, without.context_bytes());
    let mut context = with.context()?;
    let first = call(&mut context, "f", x, &counting(&cpu(1), &[4096], 0)?.to_vec()?)?;
    assert_eq!(context.run("f")?.get::<f32>("y")?.to_vec()?, first);
    Ok(())
}

#[test]
fn an_offloaded_operand_comes_back_before_it_is_overwritten() -> Result<()> {
    let (module, x) = module_of([1024], |f, x| {
        let early = f.neg(x)?;
        let largest = f.max(f.abs(f.flip(x, 0)?)?, 0)?;
        f.add(early, largest)
    })?;
    let compiler = Compiler::new().passes(&[Pass::DeadNodes, Pass::Views, Pass::InPlace]);
    let program = compiler.budget(2 * 4096 + 64).compile(&module, &cpu(1))?;
    assert!(program.to_string().contains("(over %1)") && program.memory_plan().bytes_in() > 0);
    let mut context = program.context_with_offload(Offload::Device(cpu(1)))?;
    assert_eq!(call(&mut context, "f", x, &[3.0; 1024])?, [0.0; 1024]);
    Ok(())
}

#[test]
fn a_result_that_is_assigned_keeps_its_order_when_its_heads_are_merged() -> Result<()> {
    let (module, x) = module_of([4], |f, x| {
        let (state, next) = (f.state::<f32>("s", [2, 2, 1])?, f.neg(f.reshape(x, [2, 2, 1])?)?);
        f.assign(state, next)?;
        f.reshape(f.permute(next, [1, 0, 2])?, [4])
    })?;
    let mut context = module.compile(&cpu(1))?.context()?;
    assert_eq!(call(&mut context, "f", x, &[-1.0, -2.0, -3.0, -4.0])?, [1.0, 3.0, 2.0, 4.0]);
    assert_eq!(context.state::<f32>(module.find("s")?)?.to_vec()?, [1.0, 2.0, 3.0, 4.0]);
    Ok(())
}

#[test]
fn a_transposed_weight_is_packed_and_a_broadcast_one_is_not() -> Result<()> {
    let (module, _) = module_of([64, 256], |f, x| {
        f.linear(x, f.constant("w", counting(&cpu(1), &[256, 256], 0)?)?, None)
    })?;
    let [with, without] = programs(&module, Pass::PackWeights)?;
    assert_eq!([&with, &without].map(|x| x.to_string().contains("(packed)")), [true, false]);
    let added = [&with, &without].map(|program| program.device().stats().live_bytes);
    assert_eq!(added, [with.constant_bytes(), 0], "only a packed form is new");
    let (module, x) = module_of([2], |f, x| {
        let w = f.constant("w", Tensor::from_slice(&cpu(1), [1], &[3.0f32])?)?;
        f.matmul(x, f.broadcast_to(w, [2, 500])?)
    })?;
    let program = module.compile(&cpu(1))?;
    assert_eq!(program.constant_bytes(), 4);
    let mut context = program.context()?;
    context.bind(x, View::from_slice([2], &[1.0f32, 2.0])?)?;
    assert_eq!(context.run("f")?.get::<f32>("y")?.to_vec()?, [9.0; 500]);
    Ok(())
}

#[test]
fn only_the_row_that_is_kept_is_computed_after_the_keys() -> Result<()> {
    let len = Dim::symbol("len", 64)?;
    for row in [Dim::of(0), len - 1] {
        let (module, x) = module_of((2, len, 4), |f, x| {
            let (w, bias) = (counting(&cpu(1), &[4, 4], 0)?, counting(&cpu(1), &[4], 1)?);
            let (x, w, bias) =
                (f.trace(x).sin()?, f.trace(f.constant("w", w)?).cos()?, f.constant("bias", bias)?);
            let heads = x.matmul(w)?.reshape((2, len, 2, 2))?.permute([0, 2, 1, 3])?;
            let places = f.trace(f.positions(0, len)?);
            let options = Attention::new().mask(places.le(places.unsqueeze(1)?)?.value());
            let mixed = (heads * 0.5)?
                .attention(heads, heads, options)?
                .permute([0, 2, 1, 3])?
                .reshape((2, len, 4))?;
            let h = (mixed + x)?.layer_norm(bias, bias, 1e-5)?;
            f.select((h.linear(w, bias)?.gelu()? + h)?.value(), 1, row)
        })?;
        let [with, without] = programs(&module, Pass::NarrowRows)?;
        let attends = |program: &Program| {
            program
                .to_string()
                .lines()
                .any(|x| x.contains("attention") && x.contains("[2, 2, 1, 2]"))
        };
        assert!(attends(&with) && !attends(&without), "{with}");
        for size in [0, 1, 9] {
            let [got, expected] = [&with, &without].map(|program| {
                let mut context = program.context()?;
                context.bind(x, counting(&cpu(1), &[2, size, 4], 0)?)?;
                context.run("f")?.get::<f32>("y")?.to_vec()
            });
            match (got, expected) {
                (Ok(a), Ok(b)) => assert!(
                    a.len() == 8 && a.iter().zip(&b).all(|(a, b)| (a - b).abs() < 1e-4),
                    "{a:?} {b:?}"
                ),
                (a, b) => {
                    assert_eq!((size, a.unwrap_err().to_string()), (0, b.unwrap_err().to_string()))
                }
            }
        }
    }
    Ok(())
}
