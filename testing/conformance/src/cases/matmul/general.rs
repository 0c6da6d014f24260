//! Products of every kind against f64, since a backend chooses its kernel by shape, strides,
//! alignment and epilogue.

use rand::RngExt;
use tensor_blas::Activation::{Gelu, Relu};
use tensor_blas::{Matmul, axpy, matmul};
use tensor_core::DType::F32;
use tensor_core::{Device, Result, Tensor, bf16, f16};

use super::product::Addend::{self, Column, Row, Scalar, Whole};
use super::product::{ACTIVATIONS, PAIRS, Pair, Product};
use crate::compare::{assert_same, assert_same_on, bits};
use crate::placed::Form::{self, Columns, Flipped, Rows, Stepped};
use crate::placed::{Placer, Rng, UNIT, Values, any_size, pick};
use crate::target::{Target, host};

cases! {
    Nothing => [
        operands_of_every_form for PAIRS,
        vectors_and_empty_operands for PAIRS,
        batches for PAIRS,
        every_epilogue for PAIRS,
        nan_and_infinity_spread for PAIRS,
        random_products for PAIRS,
        big_products for PAIRS,
        long_sums_are_exact_in_f32 for PAIRS,
        a_half_product_with_more_sums_than_its_scratch_holds,
        f32_keeps_all_its_digits,
        a_scale_need_not_fit_in_f32,
        f32_times_a_half_type_survives_an_overflow,
        tf32_is_allowed_and_not_required for PAIRS,
    ];
}

const ADDENDS: [Option<Addend>; 5] = [None, Some(Row), Some(Whole), Some(Scalar), Some(Column)];

/// Checks the products that `list` makes. Some are planned, and some have packed weights.
#[track_caller]
fn check(target: Target, pair: Pair, list: &dyn Fn(&mut Rng) -> Vec<Product>) -> Result<()> {
    let mut placer = Placer::new(target.open()?, pair.0);
    for mut product in list(&mut placer.rng) {
        product.planned = placer.rng.random_ratio(1, 3);
        product.packed = product.shapes[1].len() == 2 && placer.rng.random_ratio(1, 6);
        product.check(&mut placer, pair.1, None)?;
    }
    Ok(())
}

fn any_forms(rng: &mut Rng) -> [Form; 4] {
    [(); 4].map(|()| Form::any(rng))
}

fn any_epilogue(rng: &mut Rng, plain: Product) -> Product {
    Product {
        scale: pick(rng, &[1.0, 1.0, 0.37, -2.0]),
        bias: pick(rng, &ADDENDS),
        activation: pick(rng, &ACTIVATIONS).filter(|_| rng.random()),
        residual: pick(rng, &ADDENDS).filter(|_| rng.random()),
        accumulate: rng.random_ratio(1, 4),
        ..plain
    }
}

/// The product as it is, with its right operand transposed, and `more` times with any forms, of
/// which every other one has an epilogue.
fn variants(rng: &mut Rng, plain: Product, more: usize) -> Vec<Product> {
    let mut all =
        vec![plain.clone(), Product { forms: [Rows, Columns, Rows, Rows], ..plain.clone() }];
    for round in 0..more {
        let product = Product { forms: any_forms(rng), ..plain.clone() };
        all.push(if round % 2 == 0 { any_epilogue(rng, product) } else { product });
    }
    all
}

pub fn operands_of_every_form(target: Target, pair: Pair) -> Result<()> {
    check(target, pair, &|rng| {
        let mut forms = Vec::new();
        for first in Form::ALL {
            forms.extend(Form::ALL.map(|second| [first, second, Rows, Rows]));
            let usual = [[Rows, Rows], [Rows, Columns], [Columns, Rows], [Columns, Columns]];
            forms.extend(usual.map(|[a, b]| [a, b, first, Rows]));
        }
        let sized =
            |forms| Product { forms, ..Product::sized(pick(rng, &[[24, 40, 16], [19, 33, 21]])) };
        forms.into_iter().map(sized).collect()
    })
}

fn check_shapes(target: Target, pair: Pair, shapes: &[[&[usize]; 2]], more: usize) -> Result<()> {
    check(target, pair, &|rng| {
        shapes.iter().flat_map(|[a, b]| variants(rng, Product::new(a, b), more)).collect()
    })
}

pub fn vectors_and_empty_operands(target: Target, pair: Pair) -> Result<()> {
    let shapes: &[[&[usize]; 2]] = &[
        [&[37], &[37]],
        [&[40], &[40, 24]],
        [&[24, 40], &[40]],
        [&[1, 70], &[70, 33]],
        [&[33, 70], &[70, 1]],
        [&[1, 1], &[1, 1]],
        [&[16, 1], &[1, 24]],
        [&[9], &[3, 9, 5]],
        [&[3, 5, 9], &[9]],
        [&[16, 0], &[0, 8]],
        [&[2, 1, 0], &[2, 0, 3]],
        [&[0], &[0]],
        [&[0, 4], &[4, 3]],
        [&[3, 4], &[4, 0]],
        [&[0, 3, 4], &[4, 2]],
    ];
    check_shapes(target, pair, shapes, 5)
}

pub fn batches(target: Target, pair: Pair) -> Result<()> {
    let shapes: &[[&[usize]; 2]] = &[
        [&[3, 16, 8], &[3, 8, 24]],
        [&[3, 16, 8], &[8, 24]],
        [&[16, 8], &[3, 8, 24]],
        [&[2, 3, 9, 7], &[2, 3, 7, 11]],
        [&[2, 1, 16, 8], &[3, 8, 16]],
        [&[2, 3, 8, 8], &[2, 1, 8, 16]],
        [&[4, 1, 12], &[4, 12, 10]],
        [&[4, 1, 12], &[12, 10]],
        [&[258, 1, 2, 3], &[2, 3, 2]],
        [&[2, 1, 2, 1, 1, 2, 3, 4], &[1, 2, 2, 1, 2, 1, 4, 3]],
    ];
    check_shapes(target, pair, shapes, 6)
}

pub fn every_epilogue(target: Target, pair: Pair) -> Result<()> {
    check(target, pair, &|rng| {
        let (matrix, batch) = (Product::sized([16, 24, 24]), Product::new(&[2, 9, 8], &[2, 8, 16]));
        let plains = [matrix.clone(), matrix, batch, Product::sized([1, 40, 9])];
        let mut all = Vec::new();
        for (bias, activation) in ADDENDS.into_iter().flat_map(|b| ACTIVATIONS.map(|a| (b, a))) {
            for (scale, ending) in
                [1.0, -0.3].into_iter().flat_map(|s| [0, 1, 2, 3].map(|e| (s, e)))
            {
                let usual =
                    [Rows, pick(rng, &[Rows, Columns]), pick(rng, &[Rows, Rows, Columns]), Rows];
                all.push(Product {
                    forms: if rng.random_ratio(1, 4) { any_forms(rng) } else { usual },
                    residual: (ending & 1 != 0).then(|| pick(rng, &[Whole, Whole, Row, Column])),
                    accumulate: ending & 2 != 0,
                    scale,
                    bias,
                    activation,
                    ..pick(rng, &plains)
                });
            }
        }
        all
    })
}

fn nan_and_infinity_spread(target: Target, pair: Pair) -> Result<()> {
    let left: Values = |rng, i| match i {
        3 => f64::NAN,
        20 => f64::INFINITY,
        _ => UNIT(rng, i),
    };
    let right: Values = |rng, i| if i == 37 { f64::NEG_INFINITY } else { UNIT(rng, i) };
    check(target, pair, &|rng| {
        let mut all = Vec::new();
        for (scale, activation) in
            [1.0, 0.0, -0.5].into_iter().flat_map(|s| ACTIVATIONS.map(|a| (s, a)))
        {
            for (m, form) in [(16, Rows), (16, Stepped), (1, Rows)] {
                let (forms, values) =
                    ([form, Rows, Rows, Rows], [if m == 1 { UNIT } else { left }, right]);
                let (bias, plain) = (pick(rng, &ADDENDS[..2]), Product::sized([m, 16, 24]));
                all.push(Product { scale, activation, bias, forms, values, ..plain });
            }
        }
        all
    })
}

fn random_products(target: Target, pair: Pair) -> Result<()> {
    let product = |rng: &mut Rng| {
        let [m, k, n] = [(); 3].map(|()| any_size(rng));
        let [a, b] = [(); 2].map(|()| pick::<&[usize]>(rng, &[&[], &[], &[], &[1], &[2], &[2, 1]]));
        let plain = Product::new(&[a, &[m, k]].concat(), &[b, &[k, n]].concat());
        Product { forms: any_forms(rng), ..any_epilogue(rng, plain) }
    };
    check(target, pair, &|rng| (0..40).map(|_| product(rng)).collect())
}

fn big_products(target: Target, pair: Pair) -> Result<()> {
    let blocks = target.many_blocks();
    check(target, pair, &|rng| {
        let sizes = [[131, 70, 137], [2, 1100, 70], [300, 40, 3]];
        let mut plains = Vec::from(sizes.map(Product::sized));
        if pair.1 == F32 {
            // More tiles, results and matrices than a grid has blocks.
            plains.extend([[64 * blocks, 3, 9], [1, 3, 256 * blocks]].map(Product::sized));
            plains.push(Product::new(&[blocks, 9, 2], &[blocks, 2, 9]));
        }
        if pair.1 == F32 && !target.is_simulator() {
            // A grid's y and z end at 65,535.
            plains.push(Product::new(&[66_000, 2, 2], &[66_000, 2, 2]));
        }
        let mut all = Vec::new();
        for plain in plains {
            all.push(Product { forms: [Stepped, Flipped, Columns, Rows], ..plain.clone() });
            all.push(Product { bias: Some(Row), activation: Some(Gelu), ..plain.clone() });
            all.extend(variants(rng, plain, 0));
        }
        all
    })
}

/// A sum in a half type would lose these terms, even a partial one that is stored between passes.
fn long_sums_are_exact_in_f32(target: Target, pair: Pair) -> Result<()> {
    let eighths: Values = |rng, _| f64::from(rng.random_range(1..=8)) / 8.0;
    check(target, pair, &|_| {
        let mut all = Vec::new();
        for (sizes, form) in
            [([16, 8192, 16], Rows), ([9, 4099, 10], Stepped), ([1, 8192, 8], Rows)]
        {
            let forms = [form, Columns, Rows, Rows];
            all.push(Product { forms, values: [eighths; 2], exact: true, ..Product::sized(sizes) });
        }
        all
    })
}

/// CUDA keeps at most 32 MiB of f32 sums for an activation. Every step here is exact until the last.
fn a_half_product_with_more_sums_than_its_scratch_holds(target: Target) -> Result<()> {
    let layer = |device: &Device| {
        let numbers = |shape: [usize; 2]| {
            let number = |i: &[usize]| f16::from_f32(((3 * i[0] + i[1]) % 61) as f32 - 30.0);
            Tensor::from_fn(device, shape, number)
        };
        let (a, b, addend) = (numbers([4111, 2])?, numbers([2, 2048])?, numbers([4111, 1])?);
        Matmul::new(&a, &b).bias(&addend).activation(Relu).residual(addend.flip(0)?).run()
    };
    assert_same_on([&target.open()?, &host()], "the layer", &layer)
}

/// Each result is one factor with 24 significant bits, of which TF32 would keep 11.
fn f32_keeps_all_its_digits(target: Target) -> Result<()> {
    const SIDE: usize = 128;
    let dense: Values = |rng, _| rng.random_range(1.0..2.0);
    let identity: Values = |_, i| (i / SIDE == i % SIDE).into();
    check(target, Pair(F32, F32), &|_| {
        let plain = Product { exact: true, ..Product::sized([SIDE; 3]) };
        let product =
            |values, form| Product { values, forms: [Rows, form, Rows, Rows], ..plain.clone() };
        vec![product([dense, identity], Rows), product([identity, dense], Columns)]
    })?;

    // A plan that allows TF32 is not found by a product that does not.
    let device = target.open()?;
    let a =
        Tensor::from_fn(&device, [SIDE; 2], |i| 1.0 + (i[0] * SIDE + i[1]) as f32 * f32::EPSILON)?;
    let identity = tensor_fill::eye::<f32>(&device, SIDE, SIDE)?;
    let loose = Matmul::new(&a, &identity).tf32(true).run()?;
    assert_same(&bits(Matmul::new(&a, &identity).run()?)?, &bits(&a)?, "after a product in TF32");
    if target.ordinal().is_none() {
        assert_same(&bits(loose)?, &bits(&a)?, "the CPU has no TF32");
    }
    Ok(())
}

fn a_scale_need_not_fit_in_f32(target: Target) -> Result<()> {
    let device = target.open()?;
    for (power, rows) in [(100, 1), (100, 9), (-100, 1), (-100, 9)] {
        let x = tensor_fill::full(&device, [rows, 16], 2f32.powi(power))?;
        let scale = 2f64.powi(-2 * power);
        let product = Matmul::new(&x, x.t()).scale(scale).run()?;
        assert_eq!(product.to_vec()?, vec![16.0; rows * rows]);
        let mut y = tensor_fill::zeros::<f32>(&device, x.shape())?;
        axpy(scale, &x, &mut y)?;
        assert_eq!(y.to_vec()?, vec![2f32.powi(-power); x.len()]);
    }
    Ok(())
}

/// On CUDA, these types are multiplied by our own kernels.
fn f32_times_a_half_type_survives_an_overflow(target: Target) -> Result<()> {
    let device = target.open()?;
    let a = Tensor::from_fn(&device, [9, 3], |i| [f32::MAX, f32::MAX, -f32::MAX][i[1]])?;
    let b = tensor_fill::full(&device, [3, 9], bf16::ONE)?;
    assert_eq!(matmul(&a, &b)?.to_vec()?, [f32::MAX; 81]);
    Ok(())
}

/// It changes nothing for other types, whose tolerance stays as it was.
fn tf32_is_allowed_and_not_required(target: Target, pair: Pair) -> Result<()> {
    check(target, pair, &|rng| {
        variants(rng, Product { tf32: true, ..Product::sized([32, 64, 48]) }, 8)
    })
}
