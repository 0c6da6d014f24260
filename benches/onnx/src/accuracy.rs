//! Comparing one compiled program with ONNX Runtime, at several sizes.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tensor_core::Device;
use tensor_io::Npz;
use tensor_onnx::{AxisSize, Model};

/// The largest difference in each case, as a share of the largest output. A case is a file of inputs and one of outputs.
pub fn errors(model: &Path, cases: &[[PathBuf; 2]]) -> Result<Vec<f32>> {
    let (cpu, mut model) = (Device::cpu(), Model::open(model)?);
    let open = |[inputs, outputs]: &[PathBuf; 2]| Ok([Npz::open(inputs)?, Npz::open(outputs)?]);
    let (cases, mut sizes) = (cases.iter().map(open).collect::<Result<Vec<_>>>()?, Vec::new());
    for array in cases.iter().flat_map(|[inputs, _]| inputs.entries()) {
        let ports = model.inputs().iter().filter(|port| port.name() == array.name());
        for (size, &given) in
            ports.flat_map(|port| port.shape().unwrap_or_default()).zip(array.shape())
        {
            if let AxisSize::Named(axis) = size {
                sizes.push((given, axis.clone()));
            }
        }
    }
    // The last bound of an axis is the one that counts.
    sizes.sort_unstable();
    sizes.iter().try_for_each(|(size, axis)| model.bound(axis, *size).map(drop))?;
    let module = model.import()?;
    let mut context = module.compile(&cpu)?.context()?;

    let error = |[inputs, expected]: &[Npz; 2]| {
        for name in inputs.entries().map(|array| array.name()) {
            context.bind_any(module.find(name)?, &inputs.load_any(name, &cpu)?)?;
        }
        let (outputs, mut worst) = (context.run("forward")?, Vec::new());
        for name in expected.entries().map(|array| array.name()) {
            let (ours, theirs) = (outputs.get::<f32>(name)?, expected.load::<f32>(name, &cpu)?);
            ensure!(
                ours.shape() == theirs.shape(),
                "{name} is {:?}, and not {:?}",
                ours.shape(),
                theirs.shape()
            );
            let scale = largest(theirs.iter()?.map(|x| x.abs()));
            worst.push(
                largest(ours.iter()?.zip(theirs.iter()?).map(|(a, b)| (a - b).abs())) / scale,
            );
        }
        Ok(largest(worst.into_iter()))
    };
    cases.iter().map(error).collect()
}

/// NaN counts as largest.
fn largest(values: impl Iterator<Item = f32>) -> f32 {
    values.map(f32::abs).max_by(f32::total_cmp).unwrap_or(0.0)
}
