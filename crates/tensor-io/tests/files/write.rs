//! Files that the `safetensors` crate reads.

use std::fs;

use safetensors::{Dtype, SafeTensors};
use tempfile::{NamedTempFile, tempdir};
use tensor_core::{DType, Element, ErrorKind, Result, Tensor, View, bf16, f16, with_element};
use tensor_io::{Safetensors, SafetensorsWriter};
use tensor_testkit::TestDevice;

use crate::{assert_fails, cpu};

const VALUES: [f64; 3] = [0.0, 1.0, 100.5];

fn encoded<T: Element, const N: usize>(encode: fn(T) -> [u8; N]) -> Vec<u8> {
    VALUES.map(|x| encode(x.cast())).concat()
}

#[test]
fn every_element_type_is_written_aligned_and_in_any_order_of_declaring() -> Result<()> {
    let mut all = [
        (DType::Bool, Dtype::BOOL, encoded(|x: bool| [u8::from(x)])),
        (DType::I8, Dtype::I8, encoded(i8::to_le_bytes)),
        (DType::U8, Dtype::U8, encoded(u8::to_le_bytes)),
        (DType::F16, Dtype::F16, encoded(f16::to_le_bytes)),
        (DType::Bf16, Dtype::BF16, encoded(bf16::to_le_bytes)),
        (DType::F32, Dtype::F32, encoded(f32::to_le_bytes)),
        (DType::I32, Dtype::I32, encoded(i32::to_le_bytes)),
        (DType::U32, Dtype::U32, encoded(u32::to_le_bytes)),
        (DType::F64, Dtype::F64, encoded(f64::to_le_bytes)),
        (DType::I64, Dtype::I64, encoded(i64::to_le_bytes)),
    ];
    let (file, mut files) = (NamedTempFile::new().unwrap(), Vec::new());
    for _ in 0..2 {
        all.reverse();
        let mut writer = SafetensorsWriter::new();
        for (dtype, ..) in &all {
            writer.declare(&dtype.to_string(), *dtype, [3])?;
        }
        writer.save_with(&file, |name, slot| {
            let dtype = all.iter().map(|x| x.0).find(|dtype| dtype.to_string() == name).unwrap();
            with_element!(dtype, T => slot.write(View::from_slice([3], &VALUES.map(f64::cast::<T>))?))
        })?;
        files.push(fs::read(&file).unwrap());
    }
    assert_eq!(files[0], files[1]);
    let peer = SafeTensors::deserialize(&files[0]).unwrap();
    assert_eq!(peer.len(), all.len());
    for (dtype, spelling, bytes) in all {
        let tensor = peer.tensor(&dtype.to_string()).unwrap();
        assert_eq!((tensor.dtype(), tensor.shape(), tensor.data()), (spelling, &[3][..], &*bytes));
        let offset = tensor.data().as_ptr().addr() - files[0].as_ptr().addr();
        assert_eq!(offset % dtype.size(), 0, "{dtype}");
    }
    Ok(())
}

#[test]
fn views_of_any_strides_and_device_keep_their_names_and_metadata() -> Result<()> {
    for device in [cpu(), (*TestDevice::new()).clone()] {
        // More than one buffer's worth.
        let x = Tensor::from_iter(&device, [300, 301], 0..300 * 301i32)?;
        let views = [
            ("", x.view()),
            ("\"turned\"\n\\ é", x.t().flip(0)?),
            ("scalar", x.select(0, 2)?.select(0, 5)?),
            ("empty", x.slice(1, ..0)?),
        ];
        let (file, mut writer) = (NamedTempFile::new().unwrap(), SafetensorsWriter::new());
        for (name, view) in views {
            writer.declare(name, DType::I32, view.shape())?;
        }
        writer.metadata("note", "old").metadata("note", "a \"b\"\n");
        writer.save_with(&file, |name, slot| {
            slot.write(views.iter().find(|x| x.0 == name).unwrap().1)
        })?;

        let bytes = fs::read(&file).unwrap();
        let (peer, ours) = (SafeTensors::deserialize(&bytes).unwrap(), Safetensors::open(&file)?);
        for (name, view) in views {
            let (tensor, want) = (peer.tensor(name).unwrap(), view.to_vec()?);
            assert_eq!(tensor.shape(), view.shape());
            assert!(tensor.data().iter().copied().eq(want.iter().flat_map(|x| x.to_le_bytes())));
            assert!(ours.load::<i32>(name, &cpu())?.as_slice()? == want, "{name:?}");
        }
        let (_, header) = SafeTensors::read_metadata(&bytes).unwrap();
        assert_eq!(header.metadata().as_ref().unwrap()["note"], "a \"b\"\n");
    }
    Ok(())
}

#[test]
fn a_file_may_hold_nothing() -> Result<()> {
    let file = NamedTempFile::new().unwrap();
    SafetensorsWriter::new().save_with(&file, |_, _| unreachable!())?;
    assert!(SafeTensors::deserialize(&fs::read(&file).unwrap()).unwrap().is_empty());
    Ok(())
}

#[test]
fn a_tensor_that_is_not_as_declared_leaves_the_old_file() -> Result<()> {
    let (folder, mut writer) = (tempdir().unwrap(), SafetensorsWriter::new());
    let path = folder.path().join("out.safetensors");
    fs::write(&path, "old").unwrap();
    writer.declare("x", DType::F32, [2])?;
    for name in ["x", "__metadata__"] {
        assert_fails(writer.declare(name, DType::U8, []), ErrorKind::InvalidArgument, &[name]);
    }
    assert_fails(writer.declare("huge", DType::F64, [usize::MAX / 4]), ErrorKind::Overflow, &[]);

    let (integers, column) =
        (View::from_slice([2], &[1, 2])?, View::from_slice([2, 1], &[0f32; 2])?);
    let all = [
        (
            writer.save_with(&path, |_, slot| slot.write(integers)),
            ErrorKind::Shape,
            "f32 [2], and is i32 [2]",
        ),
        (
            writer.save_with(&path, |_, slot| slot.write(column)),
            ErrorKind::Shape,
            "f32 [2], and is f32 [2, 1]",
        ),
        (writer.save_with(&path, |_, _| Ok(())), ErrorKind::Unwritten, "was not written"),
        (
            writer.save_with(&path, |_, slot| slot.write(column).or(Ok(()))),
            ErrorKind::Unwritten,
            "was not written",
        ),
    ];
    for (result, kind, part) in all {
        assert_fails(result, kind, &["out.safetensors", "tensor \"x\"", part]);
    }
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    Ok(())
}

#[test]
fn added_tensors_of_several_types_are_saved_without_being_asked_for() -> Result<()> {
    let x = Tensor::from_iter(&cpu(), [2, 3], 0..6i32)?;
    let (any, file) = (x.convert::<u8>()?.into(), NamedTempFile::new().unwrap());
    let mut writer = SafetensorsWriter::new();
    writer.add("x", &x)?.add("turned", x.t())?.add_any("any", &any)?.save(&file)?;
    assert_fails(writer.add("x", &x), ErrorKind::InvalidArgument, &["\"x\" is taken"]);
    writer.declare("late", DType::U8, [2, 3])?;
    assert_fails(writer.save(&file), ErrorKind::Unwritten, &["\"late\"", "save_with"]);
    writer.save_with(&file, |name, slot| {
        assert_eq!(name, "late");
        slot.write_any(&any)
    })?;

    let bytes = fs::read(&file).unwrap();
    let peer = SafeTensors::deserialize(&bytes).unwrap();
    let data = |name| peer.tensor(name).unwrap().data();
    assert_eq!(data("x"), [0, 1, 2, 3, 4, 5].map(i32::to_le_bytes).concat());
    assert_eq!(data("turned"), [0, 3, 1, 4, 2, 5].map(i32::to_le_bytes).concat());
    assert_eq!([data("any"), data("late")], [[0, 1, 2, 3, 4, 5]; 2]);
    Ok(())
}

#[test]
fn the_format_is_pt_unless_it_is_set() -> Result<()> {
    let (file, mut writer) = (NamedTempFile::new().unwrap(), SafetensorsWriter::new());
    let format = |writer: &SafetensorsWriter<'_>| {
        writer.save(&file).unwrap();
        let (_, header) = SafeTensors::read_metadata(&fs::read(&file).unwrap()).unwrap();
        header.metadata().as_ref().unwrap()["format"].clone()
    };
    assert_eq!(format(&writer), "pt");
    assert_eq!(format(writer.metadata("steps", "3")), "pt");
    assert_eq!(format(writer.metadata("format", "mlx")), "mlx");
    Ok(())
}

#[test]
fn metadata_that_would_not_open_is_not_saved() -> Result<()> {
    let (file, mut writer) = (NamedTempFile::new().unwrap(), SafetensorsWriter::new());
    (0..65_534).for_each(|key| _ = writer.metadata(&key.to_string(), ""));
    writer.save(&file)?;
    assert_fails(writer.metadata("more", "").save(&file), ErrorKind::Format, &["65535 keys"]);
    assert_eq!(Safetensors::open(&file)?.metadata().len(), 65_535);
    Ok(())
}
