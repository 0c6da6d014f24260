//! Files go to and from a device.

use tensor_core::{Result, Tensor};
use tensor_io::{Npy, Safetensors, write_npy};

use crate::target::{Target, host};

cases! {
    Nothing => [
        a_file_loads_and_converts_onto_the_device,
        a_value_that_the_type_cannot_hold_never_reaches_the_device,
        a_view_on_the_device_is_saved_as_one_on_the_host_is,
    ];
}

fn a_file_loads_and_converts_onto_the_device(target: Target) -> Result<()> {
    let header = br#"{"w":{"dtype":"I32","shape":[2,2],"data_offsets":[0,16]}}"#;
    let data = [1i32, 2, 3, 4].map(i32::to_le_bytes).concat();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("w.safetensors");
    std::fs::write(&path, [&(header.len() as u64).to_le_bytes()[..], header, &data].concat())
        .unwrap();

    let (file, device) = (Safetensors::open(&path)?, target.open()?);
    let mut w = file.load::<i32>("w", &device)?;
    assert_eq!(w.to_vec()?, [1, 2, 3, 4]);
    file.load_into("w", w.view_mut().t())?;
    assert_eq!(w.to_vec()?, [1, 3, 2, 4]);
    assert_eq!(file.convert::<f32>("w", &device)?.to_vec()?, [1.0, 2.0, 3.0, 4.0]);
    Ok(())
}

fn a_value_that_the_type_cannot_hold_never_reaches_the_device(target: Target) -> Result<()> {
    let mut file = Vec::new();
    write_npy(&mut file, &Tensor::from_slice(&host(), [2], &[1i64, 256])?)?;
    let mut bytes = Tensor::from_slice(&target.open()?, [2], &[7u8; 2])?;
    let refused = Npy::from_reader(&file[..])?.convert_into(&mut bytes).unwrap_err();
    assert!(refused.to_string().contains("[1] is 256"), "{refused}");
    assert_eq!(bytes.get([1])?, 7);
    Ok(())
}

fn a_view_on_the_device_is_saved_as_one_on_the_host_is(target: Target) -> Result<()> {
    let here = Tensor::from_iter(&host(), [3, 5], 0..15)?;
    let there = here.to_device(&target.open()?)?;
    let (mut want, mut got) = (Vec::new(), Vec::new());
    write_npy(&mut want, here.t().flip(0)?)?;
    write_npy(&mut got, there.t().flip(0)?)?;
    assert_eq!(got, want);
    Ok(())
}
