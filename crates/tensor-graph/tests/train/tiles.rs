//! Tables and attention, which a step takes a part at a time.

use tensor_core::{DType, Result, View};
use tensor_graph::{AdamW, Attention, Compiler, Module, Offload, Parameters, Training};
use tensor_rand::Normal;

use crate::{assert_close, cpu, saved, values};

const TABLE: [usize; 2] = [150_000, 16];
const BYTES: usize = TABLE[0] * TABLE[1] * 4;

/// The checkpoint and the values after three steps. `is_dense` hides the gather behind an op on the whole table.
fn train(is_dense: bool, budget: Option<usize>, accumulates: bool) -> Result<(Vec<u8>, Vec<f64>)> {
    let (mut module, mut store) = (Module::new(), Parameters::new(&cpu(2), 1));
    store.scope("").random::<f32>("table", TABLE, Normal::new(0.0, 1.0)?)?;
    let f = module.function("f")?;
    let (ids, table) = (f.placeholder::<i64>("ids", [2, 3])?, f.parameter(&store, "table")?);
    let rows = f.gather(if is_dense { f.neg(f.neg(table)?)? } else { table }, 0, ids)?;
    let loss = f.sum(
        f.exp(f.mul(rows, f.cast(f.positions(0, 16)?, DType::F32)?)?).and_then(|x| f.log1p(x))?,
        ..,
    )?;
    let training = Training::new("f", loss, AdamW::new(0.1))
        .clip_norm(1.0)
        .compiler(budget.map_or(Compiler::new(), |bytes| Compiler::new().budget(bytes)));
    let program = if accumulates { training.accumulating() } else { training }.compile(
        &module,
        &store,
        &cpu(2),
    )?;
    let most = budget
        .unwrap_or(BYTES * (3 + usize::from(is_dense) + usize::from(accumulates)) + BYTES / 4);
    assert!(
        is_dense || program.program().context_bytes() <= most,
        "{}",
        program.program().context_bytes()
    );
    let mut trainer = program.start_with_offload(store, Offload::Device(cpu(1)))?;
    // Some rows come twice or count from the end, and some are at the edges of tiles.
    for list in [
        [0, 32_767, 32_768, -1, 149_999, 0],
        [5, 5, 5, 5, 5, 5],
        [70_000, 1, 0, 131_072, 9, 32_768i64],
    ] {
        trainer.bind(ids, View::from_slice([2, 3], &[0, 0, 150_000, 0, 0, 0i64])?)?;
        assert!(trainer.step().unwrap_err().to_string().contains("150000"));
        trainer.bind(ids, View::from_slice([2, 3], &list)?)?;
        if accumulates {
            (0..2).try_for_each(|_| trainer.accumulate(1.0).map(drop))?;
            trainer.apply()?;
        } else {
            trainer.step()?;
        }
    }
    let bytes = saved(&mut trainer)?;
    crate::load(&mut trainer, &bytes)?;
    Ok((bytes, values(&mut trainer)?))
}

#[test]
fn a_table_trains_as_with_a_dense_gradient_and_with_the_same_bytes_in_a_budget_below_its_size()
-> Result<()> {
    let dense = train(true, None, false)?.1;
    for accumulates in [false, true] {
        let free = train(false, None, accumulates)?;
        assert_close(&free.1, &dense, 1e-6, "the table");
        assert!(
            train(false, Some(BYTES - (1 << 20)), accumulates)?.0 == free.0,
            "accumulating: {accumulates}"
        );
    }
    Ok(())
}

/// The gradients of causal attention, as the op or written out, and the bytes that they take.
fn attend(length: usize, is_op: bool, runs: bool) -> Result<(Vec<f64>, usize)> {
    let mut module = Module::new();
    let f = module.function("f")?;
    let x = f.placeholder::<f64>("x", [3, 2, length, 4])?;
    let [q, k, v] = [f.select(x, 0, 0)?, f.select(x, 0, 1)?, f.select(x, 0, 2)?];
    let y = if is_op {
        f.attention(q, k, v, Attention::new().causal())?
    } else {
        let places = f.positions(0, length)?;
        let scores = f.mul(f.matmul(q, f.permute(k, [0, 2, 1])?)?, 0.5)?;
        let seen = f.if_else(f.ge(f.unsqueeze(places, 1)?, places)?, scores, f64::NEG_INFINITY)?;
        f.matmul(f.softmax(seen, -1)?, v)?
    };
    f.output("slopes", f.gradients(f.sum(f.exp(y)?, ..)?, &[x])?[0])?;
    let program = module.compile(&cpu(1))?;
    if !runs {
        return Ok((Vec::new(), program.context_bytes()));
    }
    let mut context = program.context()?;
    context.bind(
        x,
        &tensor_rand::Generator::new(1).tensor::<f64>(
            &cpu(1),
            [3, 2, length, 4],
            Normal::new(0.0, 1.0)?,
        )?,
    )?;
    Ok((context.run("f")?.get("slopes")?.to_vec()?, program.context_bytes()))
}

#[test]
fn attentions_gradient_is_right_across_tiles_in_memory_that_is_linear_in_the_length() -> Result<()>
{
    assert_close(&attend(300, true, true)?.0, &attend(300, false, true)?.0, 1e-11, "the gradient");
    let [short, long] = [attend(1024, true, false)?.1, attend(4096, true, false)?.1];
    assert!(long < 5 * short, "{short} and {long} bytes");
    Ok(())
}
