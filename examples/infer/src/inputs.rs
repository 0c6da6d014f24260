//! Settling a model's bounds and constants from the arrays and the options.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use tensor_core::{AnyTensor, DType, Device, bf16};
use tensor_io::Npz;
use tensor_onnx::{AxisSize, Model, Port};

/// Gives the model a size for each axis and a value for each fixed input, and returns the arrays that a run is given.
pub fn settle(
    model: &mut Model,
    file: Option<&Npz>,
    bounds: &[(String, usize)],
    fixed: &[String],
) -> Result<Vec<(String, AnyTensor)>> {
    let mut sizes = file.map_or(Ok(BTreeMap::new()), |file| sizes_in(file, model))?;
    for (axis, most) in bounds {
        let given = sizes.insert(axis.clone(), *most).unwrap_or(0);
        ensure!(
            given <= *most,
            "the inputs have {axis}={given}, which is more than --bound {axis}={most}"
        );
    }
    for (axis, &size) in &sizes {
        match fixed.contains(axis) {
            true => model.fix_axis(axis, size)?,
            false => model.bound(axis, size.max(1))?,
        };
    }
    let names = Vec::from_iter(file.into_iter().flat_map(Npz::entries).map(|entry| entry.name()));
    if let Some(name) =
        fixed.iter().find(|name| !sizes.contains_key(*name) && !names.contains(&name.as_str()))
    {
        bail!(
            "--fix {name}: that is neither one of the arrays {names:?} nor one of the axes {:?}",
            model.axes()
        );
    }

    let mut arrays = Vec::new();
    for (name, file) in names.into_iter().zip(file.into_iter().cycle()) {
        // An input that the model has a value for can only be replaced by a constant.
        let port = model.inputs().iter().find(|port| port.name() == name);
        if port.is_some_and(|port| port.dtype().is_err()) {
            continue;
        }
        let array = match port.map(Port::dtype) {
            // NumPy saves it as two plain bytes.
            Some(Ok(DType::Bf16)) => file.load::<bf16>(name, &Device::cpu())?.into(),
            _ => file.load_any(name, &Device::cpu())?,
        };
        match port.is_some() && !fixed.iter().any(|own| own == name) {
            true => arrays.push((name.into(), array)),
            false => _ = model.fix(name, array)?,
        }
    }
    Ok(arrays)
}

/// The size of each named axis. Fails unless each input has an array that fits it.
fn sizes_in(file: &Npz, model: &mut Model) -> Result<BTreeMap<String, usize>> {
    let mut sizes = BTreeMap::new();
    for place in 0..model.inputs().len() {
        let port = model.inputs()[place].clone();
        // The import lists such an input along with all else that is not supported.
        let Ok(dtype) = port.dtype() else { continue };
        let Some(array) = file.entries().find(|entry| entry.name() == port.name()) else {
            bail!(
                "the input {port} has no array among {:?}",
                Vec::from_iter(file.entries().map(|entry| entry.name()))
            );
        };
        if port.shape().is_none() {
            model.set_rank(port.name(), array.shape().len())?;
        }
        let declared = model.inputs()[place].shape().unwrap_or_default();
        let mut fits =
            array.dtype().unwrap_or(DType::Bf16) == dtype && declared.len() == array.shape().len();
        for (size, &given) in declared.iter().zip(array.shape()) {
            match size {
                AxisSize::Fixed(size) => fits &= *size == given,
                AxisSize::Named(axis) => {
                    let earlier = *sizes.entry(axis.clone()).or_insert(given);
                    ensure!(
                        earlier == given,
                        "the input {port} has {axis}={given}, and an earlier axis has {axis}={earlier}"
                    );
                }
            }
        }
        ensure!(fits, "the input {port} was given {} {:?}", array.dtype_name(), array.shape());
    }
    Ok(sizes)
}
