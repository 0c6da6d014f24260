//! Quantised weights, against a plain reading of GGUF's blocks, and gathering rows from any packed weights.

use rand::RngExt;
use tensor_blas::{Activation, Matmul, PackedWeights, matmul};
use tensor_core::{DType, Device, ErrorKind, Result, Scratch, Tensor, View, with_float};
use tensor_ops::gather_packed;
use tensor_quant::{Format, dequantize, from_blocks, quantize};
use tensor_testkit::blocks;

use crate::Target;
use crate::compare::{FLOATS, Near, assert_near, assert_same, bits, doubles, fails_saying};
use crate::placed::{Form, Placer, UNIT, UNWRITTEN, pick};
use crate::target::host;

const MADE: [Format; 2] = [Format::Q8_0, Format::Q4_0];

cases! {
    Quantised => [
        values_have_the_bits_of_their_blocks for Format::ALL.iter().copied(),
        products_with_any_epilogue_match_f64 for Format::ALL.iter().copied(),
        the_largest_integers_overflow_no_sum for Format::ALL.iter().copied(),
        rounding_the_rows_stays_within_half_a_step for Format::ALL.iter().copied(),
        any_view_is_quantised_to_its_nearest_blocks for MADE,
        zeros_and_tiny_blocks_get_finite_scales for MADE,
        bad_weights_are_refused,
        a_tile_of_columns_at_a_time_covers_a_wide_matrix,
    ];
    Nothing => [rows_are_gathered_from_packed_floats for FLOATS];
}

/// The cases that only the CPU runs.
pub(crate) mod cpu {
    use super::a_row_has_the_same_bits_in_any_batch_on_any_threads as same_bits_in_any_batch;

    cases! {
        EachIsa => [same_bits_in_any_batch for super::Format::ALL.iter().copied()];
    }
}

/// Random weights, and their columns' values.
fn weights(
    device: &Device,
    format: Format,
    [k, n]: [usize; 2],
    fill: Option<u8>,
) -> Result<(PackedWeights, Vec<f32>)> {
    let bytes = blocks::random(format.name(), k * n, 0.02, fill, (k + n) as u64);
    Ok((from_blocks(device, format, [k, n], &bytes)?, blocks::values(format.name(), &bytes)))
}

/// Each row times each column in f64, with the error that f32 sums may have. An offset and its integers may cancel,
/// so that is in proportion to the column's largest value.
fn product(rows: &[f64], columns: &[f32], k: usize, [m, n]: [usize; 2]) -> Vec<Near> {
    let one = |at: usize| {
        let (row, column) = (&rows[at / n * k..][..k], &columns[at % n * k..][..k]);
        let top = column.iter().fold(0.0, |top: f64, &w| top.max(w.abs().into()));
        let value = row.iter().zip(column).map(|(x, &w)| x * f64::from(w)).sum();
        Near { value, slack: 1e-6 * top * row.iter().map(|x| x.abs()).sum::<f64>() }
    };
    (0..m * n).map(one).collect()
}

fn values_have_the_bits_of_their_blocks(target: Target, format: Format) -> Result<()> {
    let device = target.open()?;
    for [blocks, n] in [[1, 1], [3, 17], [9, 32], [0, 5], [2, 0]] {
        let k = blocks * format.block_len();
        let (packed, columns) = weights(&device, format, [k, n], None)?;
        assert_eq!(packed.bytes(), n.next_multiple_of(16) * blocks * format.block_bytes());
        let (all, case) = (View::from_slice([n, k], &columns)?, format!("{k} x {n}"));
        assert_same(&bits(dequantize(&packed)?.t())?, &bits(all)?, &case);
        assert_same(&bits(dequantize(&packed.to_device(&host())?)?.t())?, &bits(all)?, &case);
        if n > 0 {
            let indices = Tensor::from_slice(&host(), [2, 2], &[-1, 0, n as i64 / 2, 0])?;
            let rows = gather_packed::<f32>(&packed, indices.to_device(&device)?.t())?;
            assert_same(&bits(&rows)?, &bits(&tensor_ops::gather(all, 0, indices.t())?)?, &case);
        }
        let outside = Tensor::from_slice(&device, [1], &[n as u32])?;
        fails_saying(
            gather_packed::<f32>(&packed, &outside),
            ErrorKind::OutOfBounds,
            &[&format!("index {n}")],
        );
    }
    Ok(())
}

fn products_with_any_epilogue_match_f64(target: Target, format: Format) -> Result<()> {
    let mut placer = Placer::new(target.open()?, DType::F32);
    let batches: [&[usize]; 12] =
        [&[], &[1], &[2], &[3], &[4], &[5], &[8], &[15], &[2, 1], &[2, 3, 5], &[0], &[131]];
    for (round, rows) in batches.into_iter().enumerate() {
        let rng = &mut placer.rng;
        let blocks: &[usize] =
            if format.block_len() == 32 { &[1, 3, 8, 11, 18] } else { &[1, 2, 3] };
        let (k, n) = (
            if round == 7 { 0 } else { pick(rng, blocks) * format.block_len() },
            pick(rng, &[1, 15, 16, 35, 70]),
        );
        let (packed, columns) = weights(&placer.device, format, [k, n], None)?;
        let (shape, m) = ([rows, &[n]].concat(), rows.iter().product());
        // Each group has the largest integer, and so is rounded to itself.
        let integers = |rng: &mut crate::placed::Rng, at: usize| {
            f64::from(if at % 32 == at / 32 % 32 { -127 } else { rng.random_range(-127..=127) })
                / 64.0
        };
        let x = placer.any(&[rows, &[k]].concat(), integers)?;
        let (bias, residual) = (placer.any(&[n], UNIT)?, placer.any(&shape, UNIT)?);
        let (form, accumulates) = (Form::any(&mut placer.rng), round % 3 == 1);
        let mut y = placer.destination(&shape, form, if accumulates { UNIT } else { UNWRITTEN })?;
        let mut want = product(&x.values, &columns, k, [m, n]);

        let plain = matmul(x.view::<f32>(), &packed)?;
        assert_near(DType::F32, &doubles(&plain)?, &want, &format!("{rows:?} x {k} x {n}"));
        let layer = Matmul::new(x.view::<f32>(), &packed).scale(-0.5).activation(Activation::Relu);
        let plan = layer.bias(bias.view()).residual(residual.view()).plan()?;
        let mut scratch = Scratch::new(&placer.device, plan.scratch_bytes())?;
        let bound = plan
            .bind(x.view::<f32>(), &packed)
            .bias(bias.view())
            .residual(residual.view())
            .scratch(&mut scratch);
        for (at, want) in want.iter_mut().enumerate() {
            want.value = (bias.values[at % n] - 0.5 * want.value).max(0.0) + residual.values[at];
            want.value += if accumulates { y.values[at] } else { 0.0 };
            want.slack += 1e-6;
        }
        if accumulates {
            bound.accumulate_into(y.view_mut())?
        } else {
            bound.run_into(y.view_mut())?
        }
        let case = format!("{rows:?} x {k} x {n}, with an epilogue");
        assert_near(DType::F32, &y.result(&case)?, &want, &case);
    }
    Ok(())
}

fn the_largest_integers_overflow_no_sum(target: Target, format: Format) -> Result<()> {
    let (device, [k, n]) = (target.open()?, [512, 16]);
    for fill in [0x00, 0xff, 0x80, 0x7f] {
        let (packed, columns) = weights(&device, format, [k, n], Some(fill))?;
        for m in [2, 10] {
            let x =
                Tensor::from_fn(
                    &device,
                    [m, k],
                    |at| if at[0] % 2 == 0 { 3000.0f32 } else { -3000.0 },
                )?;
            let want = product(&doubles(&x)?, &columns, k, [m, n]);
            assert_near(
                DType::F32,
                &doubles(&matmul(&x, &packed)?)?,
                &want,
                &format!("{fill:#x}, {m} rows"),
            );
        }
    }
    Ok(())
}

fn rounding_the_rows_stays_within_half_a_step(target: Target, format: Format) -> Result<()> {
    let (device, [k, n]) = (target.open()?, [512, 19]);
    let (packed, columns) = weights(&device, format, [k, n], None)?;
    let sizes = [1.0, 0.0, 1e-25, 3000.0, 1e30, 1.0, 1.0, 1.0, 1.0];
    let mut x = Tensor::from_fn(&host(), [sizes.len(), k], |at| {
        sizes[at[0]] * ((at[0] + 3 * at[1]) as f32).sin()
    })?;
    let mut want = product(&doubles(&x)?, &columns, k, [sizes.len(), n]);
    for (at, want) in want.iter_mut().enumerate() {
        let all: f32 = columns[at % n * k..][..k].iter().map(|w| w.abs()).sum();
        want.slack += f64::from(all) * f64::from(sizes[at / n]) / 254.0;
    }
    assert_near(
        DType::F32,
        &doubles(&matmul(x.to_device(&device)?.view(), &packed)?)?,
        &want,
        "finite",
    );

    (x.as_mut_slice()?[300], x.as_mut_slice()?[7 * k]) = (f32::NAN, f32::INFINITY);
    for rows in [1, sizes.len()] {
        let y = matmul(x.to_device(&device)?.slice(0, ..rows)?, &packed)?.to_vec()?;
        for (row, y) in y.chunks(n).enumerate() {
            let holds = |y: &f32| if row == 0 { y.is_nan() } else { y.is_finite() == (row != 7) };
            assert!(y.iter().all(holds), "row {row} of {rows}: {y:?}");
        }
    }
    Ok(())
}

fn a_row_has_the_same_bits_in_any_batch_on_any_threads(
    target: Target,
    format: Format,
) -> Result<()> {
    let (alone, [m, k, n]) = (target.host_with(1)?, [143, 512, 70]);
    let (packed, _) = weights(&alone, format, [k, n], None)?;
    let x = Tensor::from_fn(&alone, [m, k], |at| ((at[0] * k + at[1]) as f32).sin())?;
    let all = matmul(&x, &packed)?;
    for (threads, rows) in [(1, 7..8), (1, 3..6), (3, 140..142), (2, 9..22), (3, 0..m)] {
        let some = Matmul::new(x.slice(0, rows.clone())?, &packed)
            .device(&target.host_with(threads)?)
            .run()?;
        assert_same(
            &bits(&some)?,
            &bits(all.slice(0, rows.clone())?)?,
            &format!("{rows:?} on {threads}"),
        );
    }
    Ok(())
}

fn any_view_is_quantised_to_its_nearest_blocks(target: Target, format: Format) -> Result<()> {
    for dtype in FLOATS {
        let mut placer = Placer::new(target.open()?, dtype);
        for shape in [[32, 1], [96, 20], [288, 33], [64, 16]] {
            let w = placer.any(&shape, UNIT)?;
            // The rest of the matrix is outside the view, and has its own blocks.
            let (rows, columns) = (shape[0] / 64 * 32.., shape[1] / 3..);
            let got = with_float!(dtype, T => quantize(w.view::<T>().slice(0, rows.clone())?.slice(1, columns.clone())?, format))?;
            let kept = View::from_slice(shape, &w.values)?.slice(0, rows)?.slice(1, columns)?;
            let (got, mut want) = (doubles(dequantize(&got)?.t())?, Vec::new());
            for block in kept.t().to_vec()?.chunks(32) {
                let extreme = block
                    .iter()
                    .fold(0.0, |top: f64, &x| if x.abs() > top.abs() { x } else { top });
                let step = extreme.abs() / if format == Format::Q8_0 { 127.0 } else { 8.0 };
                // Q4_0 reaches 8 steps towards its extreme, and 7 the other way. The scale is rounded to f16.
                let steps =
                    |x: f64| if format == Format::Q4_0 && x / extreme < -0.9 { 1.0 } else { 0.5 };
                want.extend(block.iter().map(|&value| Near {
                    value,
                    slack: step * steps(value) + extreme.abs() / 2000.0,
                }));
            }
            assert_near(DType::F32, &got, &want, &format!("{dtype} {shape:?}"));
        }
    }
    Ok(())
}

fn zeros_and_tiny_blocks_get_finite_scales(target: Target, format: Format) -> Result<()> {
    let device = target.open()?;
    let w = Tensor::from_fn(&device, [32, 4], |at| [0.0f32, 1e-25, -1e-40, 1e-45][at[1]])?;
    let packed = quantize(&w, format)?;
    assert_eq!(dequantize(&packed)?.to_vec()?, [0.0; 128]);
    assert_eq!(matmul(w.t(), &packed)?.to_vec()?, [0.0; 16]);
    Ok(())
}

fn bad_weights_are_refused(target: Target) -> Result<()> {
    let device = target.open()?;
    let with = |shape: [usize; 2], odd: f32| {
        Tensor::from_fn(&device, shape, |at| if at == [40, 17] { odd } else { 1.0 })
    };
    for (format, odd) in MADE
        .into_iter()
        .flat_map(|format| [f32::NAN, f32::NEG_INFINITY, 1e7].map(|odd| (format, odd)))
    {
        fails_saying(
            quantize(&with([64, 20], odd)?, format),
            ErrorKind::NotFinite,
            &["column 17 of [64, 20]"],
        );
    }
    fails_saying(
        quantize(&with([48, 2], 1.0)?, Format::Q4_0),
        ErrorKind::Shape,
        &["blocks of 32", "48"],
    );
    fails_saying(quantize(&with([256, 2], 1.0)?, Format::Q4_K), ErrorKind::Unsupported, &["Q4_K"]);
    fails_saying(
        from_blocks(&device, Format::Q8_0, [32, 2], &[0; 67]),
        ErrorKind::Shape,
        &["68 bytes", "67"],
    );
    fails_saying(
        from_blocks(&device, Format::Q8_0, [1 << 40, 1 << 40], &[]),
        ErrorKind::Overflow,
        &["Q8_0"],
    );

    let (x, w) = (with([1, 32], 1.0)?, with([32, 2], 1.0)?);
    let plan = Matmul::new(&x, &quantize(&w, Format::Q8_0)?).plan()?;
    let other = plan.bind(&x, &quantize(&w, Format::Q4_0)?).run();
    fails_saying(other, ErrorKind::Shape, &["is Q8_0 [32, 2], and this one is Q4_0 [32, 2]"]);
    Ok(())
}

/// CUDA dequantises 16 MiB at a time, and the CPU quantises 2 MiB of rows.
fn a_tile_of_columns_at_a_time_covers_a_wide_matrix(target: Target) -> Result<()> {
    if !target.runs_every_case() {
        return Ok(());
    }
    let (device, [m, k, n]) = (target.open()?, [17, 1 << 17, 35]);
    let (packed, columns) = weights(&device, Format::Q4_0, [k, n], None)?;
    let x =
        Tensor::from_fn(&device, [m, k], |at| if at[1] == at[0] * 7001 { 127.0f32 } else { 0.0 })?;
    let bias = Tensor::from_fn(&device, [n], |at| at[0] as f32)?;
    let value =
        |at: usize| 127.0 * f64::from(columns[at % n * k + at / n * 7001]) + (at % n) as f64;
    let want = Vec::from_iter((0..m * n).map(|at| Near { value: value(at), slack: 1e-5 }));
    assert_near(DType::F32, &doubles(&Matmul::new(&x, &packed).bias(&bias).run()?)?, &want, "wide");
    Ok(())
}

fn rows_are_gathered_from_packed_floats(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    for [n, k] in [[1, 1], [5, 300], [70, 9], [3, 0]] {
        let (table, indices) = (placer.any(&[n, k], UNIT)?, [n as i32 - 1, 0, -1, n as i32 / 2]);
        let want =
            indices.map(|i| &table.values[i.rem_euclid(n as i32) as usize * k..][..k]).concat();
        let indices = Tensor::from_slice(&placer.device, [2, 2], &indices)?;
        let got = with_float!(dtype, T => {
            doubles(&gather_packed::<T>(&PackedWeights::new(table.view::<T>().t())?, &indices)?)
        });
        assert_same(&got?, &want, &format!("{n} x {k}"));
    }
    Ok(())
}
