//! Every kernel of the library crates.

use tensor_core::{DType, Result};
use tensor_cuda::__private::{Recipe, Source};
use tensor_ops::__private::Reducing;
use tensor_ops::backend::Reduction::{Argmin, Max, Product, Sum};
use tensor_ops::backend::{Formula, Pointwise};

use crate::cases::functions::taking;
use crate::compare::{FLOATS, TYPES};

/// Each `.cu` file, with the name of its crate.
pub fn sources() -> Vec<(&'static str, &'static Source)> {
    let ops = tensor_ops::backend::Kernel::cuda_sources();
    let crates = [
        ("tensor-cuda", tensor_cuda::__private::SOURCES),
        ("tensor-fill", tensor_fill::CUDA_SOURCES),
        ("tensor-rand", tensor_rand::CUDA_SOURCES),
        ("tensor-blas", tensor_blas::CUDA_SOURCES),
        ("tensor-quant", tensor_quant::CUDA_SOURCES),
        ("tensor-conv", tensor_conv::CUDA_SOURCES),
        ("tensor-ops", &ops),
    ];
    crates.iter().flat_map(|&(name, all)| all.iter().map(move |&source| (name, source))).collect()
}

/// Generated sources with their names: an add and a GELU in each float type, for every type a few long
/// formulas that hold each function between them, and each kind of reduction of a formula.
pub fn generated() -> Result<Vec<(String, Source)>> {
    let mut all = Vec::new();
    for function in [Pointwise::Add, Pointwise::Gelu] {
        for dtype in FLOATS {
            let formula = Formula::of(function, &[dtype; 2][..function.arity()])?;
            all.push((format!("{} {dtype}", function.name()), formula.source()));
        }
    }
    for dtype in TYPES {
        for (part, functions) in Vec::from_iter(taking(dtype)).chunks(40).enumerate() {
            all.push((
                format!("functions {dtype} {part}"),
                side_by_side(dtype, functions)?.source(),
            ));
        }
    }
    for (reduction, dtype) in [
        (Sum, DType::F16),
        (Product, DType::F64),
        (Max, DType::U8),
        (Argmin, DType::I8),
        (Argmin, DType::F32),
    ] {
        let recipe = Reducing::new(&Formula::of(Pointwise::Mul, &[dtype; 2])?, reduction);
        all.push((format!("{} of a product of {dtype}", reduction.name()), recipe.source()));
    }
    Ok(all)
}

/// Each function of the same inputs. Only the last is an output, so the others are checked and not optimised.
fn side_by_side(dtype: DType, functions: &[(Pointwise, Vec<DType>)]) -> Result<Formula> {
    let mut formula = Formula::EMPTY;
    let (flag, x, mut last) = (formula.input(DType::Bool)?, formula.input(dtype)?, 0);
    for (function, types) in functions {
        let operands =
            Vec::from_iter(types.iter().map(|&operand| if operand == dtype { x } else { flag }));
        last = formula.apply(*function, &operands)?;
    }
    formula.output(last).map(|()| formula)
}
