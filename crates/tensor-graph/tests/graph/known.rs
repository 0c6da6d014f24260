//! Elements that follow from constants and sizes, beside what a run computes for them.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tensor_core::{DType, Result, Tensor, View};
use tensor_graph::{Dim, Function, Module, Value};

use crate::cpu;

/// A random formula of `[size, 3]`, as i64.
fn formula(f: &Function<'_>, size: Dim, rng: &mut SmallRng) -> Result<Value> {
    let mut x = f.stack(&[f.full((), DType::I64, size)?, f.full((), DType::I64, 3)?], 0)?;
    for _ in 0..rng.random_range(1..5) {
        let (n, real) =
            (rng.random_range(1..6i64) * if rng.random() { 1 } else { -1 }, f.cast(x, DType::F32)?);
        x = match rng.random_range(0..11) {
            0 => f.add(x, n)?,
            1 => f.mul(x, f.flip(x, 0)?)?,
            2 => f.div(x, n)?,
            3 => f.floor_div(x, n)?,
            4 => f.remainder(x, n)?,
            5 => f.maximum(f.neg(x)?, n)?,
            6 => f.if_else(f.lt(x, n)?, x, n)?,
            7 => f.cast(f.mul(real, n as f64 / 4.0)?, DType::I64)?,
            8 => f.cast(f.ceil(f.div(real, n)?)?, DType::I64)?,
            9 => f.gather(x, 0, f.sub(f.positions(0, 2)?, 1)?)?,
            _ => f.sub(f.abs(x)?, f.sum(x, 0)?)?,
        };
    }
    Ok(x)
}

#[test]
fn known_sizes_are_what_a_run_computes() -> Result<()> {
    let (len, mut followed) = (Dim::symbol("len", 9)?, 0);
    for seed in 0..300 {
        let mut module = Module::new();
        let f = module.function("f")?;
        let x = formula(&f, len, &mut SmallRng::seed_from_u64(seed))?;
        let Some(sizes) = f.known_sizes(x)? else { continue };
        f.output("computed", x)?;
        f.output(
            "known",
            f.stack(&[f.full((), DType::I64, sizes[0])?, f.full((), DType::I64, sizes[1])?], 0)?,
        )?;
        let mut context = module.compile(&cpu(1))?.context()?;
        for size in 0..=9 {
            context.set_size(len, size)?;
            let outputs = context.run("f")?;
            assert_eq!(
                outputs.get::<i64>("known")?,
                outputs.get::<i64>("computed")?,
                "seed {seed}: {sizes:?} at {size}"
            );
        }
        followed += 1;
    }
    assert!(followed > 150, "{followed}");
    Ok(())
}

#[test]
fn nothing_is_known_of_an_input_or_of_a_float_with_a_symbol() -> Result<()> {
    let mut module = Module::new();
    let f = module.function("f")?;
    let (x, len) = (f.placeholder::<i64>("x", [1])?, Dim::symbol("len", 9)?);
    let squares: Tensor<f32> = View::from_slice([2], &[4.0, 9.0])?.to_tensor()?;
    let roots =
        f.sqrt(f.concat(&[f.full([1], DType::F32, len)?, f.constant("squares", squares)?], 0)?)?;
    assert_eq!((f.known_sizes(f.add(x, 1)?)?, f.known_numbers(roots)?), (None, None));
    assert_eq!(f.known_numbers(f.slice(roots, 0, 1, 3)?)?, Some(vec![2.0, 3.0]));
    Ok(())
}
