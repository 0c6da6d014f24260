//! Convolution beside oneDNN. Each side has its operands in its own best layout, and its filters packed, before the clock
//! starts.

pub mod layers;

use std::hint::black_box;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tensor_conv::{Conv, ConvOptions, PackedFilters};
use tensor_core::{Device, Tensor};
use tensor_rand::{Generator, Normal};

use self::layers::Layer;
use crate::peers::dnnl::Dnnl;
use crate::race::{Contestant, Effort, race};
use crate::report;

/// The most that the two sides may differ, as a share of the largest result.
const TOLERANCE: f32 = 1e-5;

/// A layer's operands. The images are channels-last, and have their axes in the order of their memory.
pub struct Operands {
    pub x: Tensor<f32>,
    pub filters: Tensor<f32>,
    pub bias: Tensor<f32>,
}

pub fn run(
    layers: &[Layer],
    device: &Device,
    peers: &Path,
    effort: Effort,
    all_peers: bool,
) -> Result<()> {
    let (dnnl, threads) =
        (Dnnl::load(peers)?, device.as_cpu().context("the device is not a CPU")?.threads());
    println!("oneDNN: {}", dnnl.details()?);
    report::print_heading("case (size, channels, filter/stride), in GFLOP/s");
    for layer in layers {
        let ([x, filters, y], mut generator) = (layer.shapes(), Generator::new(1));
        let last = |shape: &[usize]| [&shape[..1], &shape[2..], &shape[1..2]].concat();
        let mut draw = |shape: &[usize], deviation: f64| {
            generator.tensor::<f32>(device, shape, Normal::new(0.0, deviation)?)
        };
        let deviation = (filters[1..].iter().product::<usize>() as f64).powf(-0.5);
        let operands = Operands {
            x: draw(&last(&x), 1.0)?,
            filters: draw(&filters, deviation)?,
            bias: draw(&y[1..2], 0.1)?,
        };
        let mut result = draw(&last(&y), 1.0)?;
        ours(layer, &operands, &mut result).and_then(|mut ours| (ours.call)(1))?;

        let mut rivals = Vec::new();
        for channels_last in [false, true] {
            let Some((rival, expected)) = dnnl.convolution(layer, &operands, channels_last)? else {
                continue;
            };
            let largest = expected.iter().fold(0.0, |most, x| x.abs().max(most));
            let wrong = result
                .iter()?
                .zip(&expected)
                .find(|&(a, b)| (a - b).abs() > TOLERANCE * largest || a.is_nan());
            ensure!(
                wrong.is_none(),
                "{layer}: ours and oneDNN's are {wrong:?}, and the largest result is {largest}"
            );
            rivals.push(rival);
        }
        let outcome = race(ours(layer, &operands, &mut result)?, rivals, threads, effort)?;
        report::publish(&layer.to_string(), threads, layer.operations(), &outcome, all_peers)?;
    }
    Ok(())
}

/// The plain public call, with its checks and its borrowing of scratch inside the timing.
fn ours<'a>(
    layer: &'a Layer,
    operands: &'a Operands,
    result: &'a mut Tensor<f32>,
) -> Result<Contestant<'a>> {
    let order = Vec::from_iter([0, layer.axes + 1].into_iter().chain(1..=layer.axes));
    let (x, mut y) = (operands.x.permute(&order)?, result.view_mut().permute(&order)?);
    let options =
        ConvOptions::new().stride(layer.stride).padding(layer.padding()).groups(layer.groups);
    let swapped = Vec::from_iter([1, 0].into_iter().chain(2..2 + layer.axes));
    let filters = match layer.transposed {
        true => PackedFilters::transposed(operands.filters.permute(&swapped)?, layer.groups)?,
        false => PackedFilters::new(&operands.filters)?,
    };
    Ok(Contestant::new("ours", move |calls| {
        for _ in 0..calls {
            let conv = if layer.transposed { Conv::transposed } else { Conv::new }(
                black_box(&x),
                &filters,
                options,
            );
            layer
                .activation
                .into_iter()
                .fold(conv.bias(&operands.bias), Conv::activation)
                .run_into(black_box(&mut y))?;
        }
        Ok(())
    }))
}
