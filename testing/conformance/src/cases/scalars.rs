//! Scalars that an element type cannot hold, in eager ops and in graphs.

use tensor_core::{DType, Device, Element, Float, Operand, Result, Tensor, bf16, f16, match_dtype};
use tensor_graph::{Compiler, Dim, Function, Module, Value};
use tensor_ops::{Eval, add, div, eq, ge, lt, mul, mul_assign, pow, sub};

use crate::Target;
use crate::compare::{Near, assert_near, doubles, rounded};

cases! {
    Nothing => [
        arithmetic_rounds_only_its_result for [DType::F16, DType::Bf16],
        a_comparison_rounds_a_scalar_but_keeps_it_in_range,
        a_graph_keeps_scalars_and_sizes_wide,
        a_scaled_half_product_is_one_step,
    ];
}

/// The true result for an element and a scalar.
type Exact = fn(f64, f64) -> f64;

fn arithmetic_rounds_only_its_result(target: Target, dtype: DType) -> Result<()> {
    fn each<T: Float>(device: &Device) -> Result<()>
    where
        f64: Operand<T>,
    {
        let values = [0.01, 3388.0, -1.5, 0.0, 1e-7, 60_000.0, 1e-30, 3e30, 0.7];
        let x =
            Tensor::<T>::from_fn(device, [5, 9], |i| (values[i[1]] / (1 + i[0]) as f64).cast())?;
        for scalar in [65536.0, 524_288.0, 0.1, -1.0 / 3.0, 257.0, 1e-9, 0.5, 1e50, -1e-50] {
            let mut in_place = x.try_clone()?;
            mul_assign(&mut in_place, scalar)?;
            let results: [(_, _, Exact); _] = [
                ("x + s", add(&x, scalar)?, |x, s| x + s),
                ("x - s", sub(&x, scalar)?, |x, s| x - s),
                ("s - x", (scalar - &x).eval()?, |x, s| s - x),
                ("x * s", mul(&x, scalar)?, |x, s| x * s),
                ("x *= s", in_place, |x, s| x * s),
                ("x / s", div(&x, scalar)?, |x, s| x / s),
                ("s / x", (scalar / &x).eval()?, |x, s| s / x),
            ];
            for (name, got, exact) in results {
                let near = |x: f64| {
                    let value = exact(x, scalar);
                    let added = if name.contains(['+', '-']) { scalar.abs() } else { 0.0 };
                    Near { value, slack: f64::from(f32::EPSILON) * (value.abs() + added) }
                };
                let want = Vec::from_iter(doubles(&x)?.into_iter().map(near));
                assert_near(T::DTYPE, &doubles(got)?, &want, &format!("{name} for {scalar}"));
            }
        }
        // Rounding the exponent would make it even.
        let minus_one = Tensor::<T>::from_slice(device, [], &[(-1).cast()])?;
        assert_eq!(doubles(pow(minus_one, 2049.0)?)?, [-1.0]);
        Ok(())
    }
    match_dtype!(dtype, T => each::<T>(&target.open()?); F16 f16, Bf16 bf16)
}

fn a_comparison_rounds_a_scalar_but_keeps_it_in_range(target: Target) -> Result<()> {
    let x =
        Tensor::from_slice(&target.open()?, [3], &[0.0, 0.1, f64::INFINITY].map(f16::from_f64))?;
    assert_eq!(eq(&x, 0.1)?.to_vec()?, [false, true, false]);
    assert_eq!(eq(&x, 1e5)?.to_vec()?, [false; 3]);
    assert_eq!(lt(&x, 1e-10)?.to_vec()?, [true, false, false]);
    assert_eq!(ge(&x, 1e-300)?.to_vec()?, [false, true, true]);
    Ok(())
}

/// An element with its type, the nodes that use it and a size, and their true result.
type Problem = (DType, f64, fn(&Function<'_>, Value, Dim) -> Result<Value>, fn(f64) -> f64);

fn a_graph_keeps_scalars_and_sizes_wide(target: Target) -> Result<()> {
    const LEN: usize = 70_001;
    let device = target.open()?;
    let problems: [Problem; _] = [
        (DType::F16, 0.01, |f, x, _| f.mul(x, 65536.0), |x| x * 65536.0),
        (DType::F16, 3388.0, |f, x, _| f.div(x, 524_288), |x| x / 524_288.0),
        (DType::F16, 3388.0, |f, x, len| f.div(x, len), |x| x / LEN as f64),
        (DType::Bf16, 256.0, |f, x, _| f.sub(257.0, x), |x| 257.0 - x),
        (DType::F32, 1e-30, |f, x, _| f.mul(x, 1e50), |x| x * 1e50),
        (DType::F32, 0.0, |f, x, _| f.lt(x, 1e-50), |_| 1.0),
    ];
    for (number, (dtype, element, build, exact)) in problems.into_iter().enumerate() {
        let (mut module, len) = (Module::new(), Dim::symbol("len", LEN)?);
        let f = module.function("f")?;
        let x = f.placeholder::<f64>("x", [len])?;
        let y = build(&f, f.cast(f.slice(x, 0, 0, 1)?, dtype)?, len)?;
        assert!([dtype, DType::Bool].contains(&f.dtype(y)?), "problem {number}");
        f.output("y", f.cast(y, DType::F64)?)?;
        for compiler in [Compiler::new(), Compiler::new().passes(&[])] {
            let mut context = compiler.compile(&module, &device)?.context()?;
            context.bind(x, tensor_fill::full(&device, [LEN], element)?)?;
            let got: Vec<f64> = context.run("f")?.get("y")?.to_vec()?;
            assert_eq!(got, [rounded(dtype, exact(rounded(dtype, element)))], "problem {number}");
        }
    }
    Ok(())
}

fn a_scaled_half_product_is_one_step(target: Target) -> Result<()> {
    let (device, mut module) = (target.open()?, Module::new());
    let f = module.function("f")?;
    let x = f.placeholder::<f16>("x", [2, 2])?;
    f.output("y", f.mul(f.matmul(x, x)?, 1e-6)?)?;
    let mut context = module.compile(&device)?.context()?;
    context.bind(x, tensor_fill::full(&device, [2, 2], f16::from_f32(100.0))?)?;
    assert_eq!(context.profile("f")?.steps().count(), 1);
    assert_eq!(context.run("f")?.get::<f16>("y")?.to_vec()?, [f16::from_f32(0.02); 4]);
    Ok(())
}
