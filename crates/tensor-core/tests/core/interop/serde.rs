//! The stored form. The texts and bytes that are spelled out here must be read for ever.

use ciborium::Value;
use rand::RngExt;
use serde::de::DeserializeSeed;
use serde::{Deserialize, Serialize};
use tensor_core::backend::DeviceKind;
use tensor_core::{AnyTensor, DType, Device, Element, Result, Tensor, View, bf16, f16};
use tensor_testkit::mutants;

use super::{calls, card};
use crate::{cpu, limited, seeded};

fn json(value: impl Serialize) -> String {
    serde_json::to_string(&value).unwrap()
}

fn compact(value: impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(&value).unwrap()
}

fn cbor(value: impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(&value, &mut bytes).unwrap();
    bytes
}

fn text(dtype: &str, shape: &str, data: &str) -> String {
    format!(r#"{{"version":1,"dtype":"{dtype}","shape":{shape},"data":{data}}}"#)
}

/// With the keys in alphabetical order, which puts the data before its header.
fn sorted(dtype: &str, shape: &str, data: &str) -> String {
    format!(r#"{{"data":{data},"dtype":"{dtype}","shape":{shape},"version":1}}"#)
}

fn read_on(device: &Device, text: &str) -> Result<AnyTensor, String> {
    let mut text = serde_json::Deserializer::from_str(text);
    AnyTensor::deserialize_seed(device).deserialize(&mut text).map_err(|error| error.to_string())
}

#[track_caller]
fn says<T>(outcome: Result<T, impl ToString>, part: &str) {
    let message = outcome.map(drop).map_err(|error| error.to_string()).expect_err(part);
    assert!(message.contains(part), "{message}");
}

fn pinned<T: Element>(name: &str, values: [T; 2], listed: &str, bytes: &[u8]) -> Result<()> {
    let tensor = Tensor::from_slice(&cpu(1), [1, 2], &values)?;
    let as_text = text(name, "[1,2]", listed);
    let header = [&[1, name.len() as u8], name.as_bytes(), &[2, 1, 2, bytes.len() as u8]];
    let as_bytes = [&header.concat(), bytes].concat();
    assert_eq!((&json(&tensor), &compact(&tensor)), (&as_text, &as_bytes));
    for as_text in [&as_text, &sorted(name, "[1,2]", listed)] {
        assert_eq!(serde_json::from_str::<Tensor<T>>(as_text).unwrap(), tensor);
        assert_eq!(compact(serde_json::from_str::<AnyTensor>(as_text).unwrap()), as_bytes);
    }
    let read: Tensor<T> = postcard::from_bytes(&as_bytes).unwrap();
    assert_eq!((&read, read.device()), (&tensor, &Device::cpu()));
    assert_eq!(json(postcard::from_bytes::<AnyTensor>(&as_bytes).unwrap()), as_text);
    assert_eq!(serde_json::from_str::<DType>(&json(name)).unwrap(), T::DTYPE);
    assert_eq!(compact(T::DTYPE), compact(name));
    Ok(())
}

#[test]
fn version_1_is_written_and_read_for_every_type() -> Result<()> {
    pinned("f32", [0.1f32, -2.0], "[0.1,-2.0]", &[0xcd, 0xcc, 0xcc, 0x3d, 0, 0, 0, 0xc0])?;
    let bytes = [0, 0, 0, 0, 0, 0, 0xf8, 0x3f, 0, 0, 0, 0, 0, 0, 0xf0, 0xff];
    pinned("f64", [1.5, f64::NEG_INFINITY], r#"[1.5,"-inf"]"#, &bytes)?;
    pinned("f16", [f16::ONE, f16::INFINITY], r#"[1.0,"inf"]"#, &[0, 0x3c, 0, 0x7c])?;
    pinned("bf16", [bf16::ONE, bf16::NEG_ZERO], "[1.0,-0.0]", &[0x80, 0x3f, 0, 0x80])?;
    pinned("i8", [-128i8, 127], "[-128,127]", &[128, 127])?;
    pinned("i32", [258, -1], "[258,-1]", &[2, 1, 0, 0, 255, 255, 255, 255])?;
    let bytes = [1, 0, 0, 0, 0, 0, 0x20, 0, 0, 0, 0, 0, 0, 0, 0, 0x80];
    pinned("i64", [(1 << 53) + 1, i64::MIN], "[9007199254740993,-9223372036854775808]", &bytes)?;
    pinned("u8", [0u8, 255], "[0,255]", &[0, 255])?;
    pinned("u32", [1, u32::MAX], "[1,4294967295]", &[1, 0, 0, 0, 255, 255, 255, 255])?;
    pinned("bool", [true, false], "[true,false]", &[1, 0])
}

/// Release `c26c4c4` wrote one list, with a tensor of each type, in three formats.
#[test]
fn what_an_earlier_release_stored_is_read() {
    fn of<T: Element>(values: [f64; 6]) -> AnyTensor {
        Tensor::from_slice(&cpu(1), [2, 3], &values.map(Element::cast::<T>)).unwrap().into()
    }
    let floats = [0.1, -2.5, -0.0, 60000.0, f64::INFINITY, f64::NAN];
    let whole = [0.0, 1.0, 2.0, 100.0, 127.0, 255.0];
    let mut want = Vec::from([of::<f32>, of::<f64>, of::<f16>, of::<bf16>].map(|of| of(floats)));
    want.extend([of::<i32>, of::<i64>, of::<u8>, of::<u32>, of::<bool>].map(|of| of(whole)));
    let lists: [Vec<AnyTensor>; 3] = [
        serde_json::from_slice(include_bytes!("../../fixtures/c26c4c4/tensors.json")).unwrap(),
        postcard::from_bytes(include_bytes!("../../fixtures/c26c4c4/tensors.postcard")).unwrap(),
        ciborium::from_reader(&include_bytes!("../../fixtures/c26c4c4/tensors.cbor")[..]).unwrap(),
    ];
    for list in lists {
        // As text, NaN equals itself and the zeros differ.
        assert_eq!(json(list), json(&want));
    }
}

#[test]
fn nan_survives_json_and_keeps_its_bits_in_a_compact_format() -> Result<()> {
    let nan = Tensor::from_slice(&cpu(1), [], &[f32::from_bits(0xffc0_1234)])?;
    assert_eq!(json(&nan), text("f32", "[]", r#"["NaN"]"#));
    assert!(serde_json::from_str::<Tensor<f32>>(&json(&nan)).unwrap()[[]].is_nan());
    let read: Tensor<f32> = postcard::from_bytes(&compact(&nan)).unwrap();
    assert_eq!(read[[]].to_bits(), 0xffc0_1234);
    Ok(())
}

fn exact_in_json<T: Element>(values: impl Iterator<Item = T>) -> Result<()> {
    let values = Vec::from_iter(values.filter(|x| !x.cast::<f64>().is_nan()));
    let view = View::from_slice([values.len()], &values)?;
    let read: Tensor<T> = serde_json::from_str(&json(view)).unwrap();
    assert!(compact(read) == compact(view), "{}", T::DTYPE);
    Ok(())
}

#[test]
fn json_keeps_every_bit_of_an_f32_or_a_half() -> Result<()> {
    let rng = &mut seeded(6);
    let singles = (0..20_000).map(|_| f32::from_bits(rng.random()));
    exact_in_json(singles.chain([7.038531e-26, f32::MAX, f32::from_bits(1)]))?;
    exact_in_json((0..=u16::MAX).map(f16::from_bits))?;
    exact_in_json((0..=u16::MAX).map(bf16::from_bits))
}

#[test]
fn a_view_is_stored_as_the_tensor_that_it_shows() -> Result<()> {
    for device in [cpu(1), card(DeviceKind::Other, None)] {
        let mut tensor = Tensor::from_iter(&device, [2, 3], 0..6)?;
        assert_eq!(json(tensor.view_mut().t().flip(0)?), text("i32", "[3,2]", "[2,5,1,4,0,3]"));
        let (row, empty) = (tensor.select(0, 1)?, tensor.slice(1, ..0)?);
        for view in [tensor.t(), row.broadcast_to([2, 3])?, row.select(0, 1)?, empty] {
            assert_eq!(serde_json::from_str::<Tensor<i32>>(&json(view)).unwrap(), view);
            assert_eq!(postcard::from_bytes::<Tensor<i32>>(&compact(view)).unwrap(), view);
        }
        assert_eq!(device.stats().live_bytes, 24);
    }
    let full = Tensor::from_iter(&limited(24), [2, 3], 0..6)?;
    says(ciborium::into_writer(&full.t(), Vec::new()), "out of memory on cpu");
    Ok(())
}

#[test]
fn a_tensor_can_be_a_field_of_a_tagged_enum_in_any_self_describing_format() -> Result<()> {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "layer")]
    enum Layer {
        Linear { weight: Tensor<f32> },
    }
    let weight = Tensor::from_fn(&cpu(1), [50, 40], |i| i[0] as f32 / i[1].max(1) as f32)?;
    assert_eq!(ciborium::from_reader::<Tensor<f32>, _>(&cbor(&weight)[..]).unwrap(), weight);
    let mut fields = Value::serialized(&weight).unwrap();
    fields.as_map_mut().unwrap().reverse();
    let read: AnyTensor = ciborium::from_reader(&cbor(fields)[..]).unwrap();
    assert_eq!(read.view()?, weight);
    let layer = Layer::Linear { weight };
    assert_eq!(serde_json::from_value::<Layer>(serde_json::json!(layer)).unwrap(), layer);
    assert_eq!(ciborium::from_reader::<Layer, _>(&cbor(&layer)[..]).unwrap(), layer);
    Ok(())
}

#[test]
fn what_other_tools_do_to_json_changes_nothing() -> Result<()> {
    let edited = r#"{ "shape": [3], "note": {"by": ["x"]}, "data": [1, 25e-2, 18446744073709551615],
        "version": 1, "dtype": "f64" }"#;
    let read = read_on(&cpu(1), edited).unwrap();
    assert_eq!(read.view::<f64>()?.as_slice()?, [1.0, 0.25, u64::MAX as f64]);
    Ok(())
}

#[test]
fn data_that_does_not_fit_its_header_is_an_error() {
    let device = cpu(1);
    for (dtype, shape, data, part) in [
        ("f32", "[2,2]", "[1,2,3]", "[2, 2] needs 4 elements, and there are 3"),
        ("f32", "[2]", "[1,2,3]", "needs 2 elements, and there are "),
        ("f32", "[]", "[]", "[] needs 1 elements, and there are 0"),
        // No machine has the memory that this claims.
        ("u8", "[1152921504606846976]", "[1]", "1152921504606846976 elements, and there are 1"),
        ("u8", "[4294967296,4294967296]", "[]", "more elements than can be addressed"),
        ("u8", "[1,1,1,1,1,1,1,1,1]", "[1]", "the shape has more than 8 axes"),
        ("u8", "[-1]", "[1]", "invalid value: integer `-1`"),
        ("i16", "[1]", "[1]", r#"the element type "i16" is not one of f32, f64, f16"#),
        ("i8", "[1]", "[128]", "i8 cannot hold 128"),
        ("i8", "[1]", "[-129]", "i8 cannot hold -129"),
        ("u8", "[1]", "[256]", "u8 cannot hold 256"),
        ("u32", "[1]", "[-1]", "u32 cannot hold -1"),
        ("i32", "[1]", "[1.5]", "i32 cannot hold 1.5"),
        ("i64", "[1]", "[9223372036854775808]", "i64 cannot hold 9.2"),
        ("i32", "[1]", r#"["NaN"]"#, "i32 cannot hold NaN"),
        ("f16", "[1]", "[70000]", "f16 cannot hold 70000"),
        ("f32", "[1]", "[1e39]", "f32 cannot hold 1e39"),
        ("f32", "[1]", "[true]", "f32 cannot hold true"),
        ("bool", "[1]", "[1]", "bool cannot hold 1"),
        ("f32", "[1]", "[null]", "invalid type: null, expected an element"),
        ("f32", "[1]", r#"["1"]"#, r#"invalid value: string "1", expected an element"#),
        ("f32", "[1,1]", "[[1]]", "invalid type: sequence, expected an element"),
    ] {
        says(read_on(&device, &text(dtype, shape, data)), part);
        says(read_on(&device, &sorted(dtype, shape, data)), part);
    }
    let good = text("f64", "[1]", "[1]");
    for (from, to, part) in [
        (":1,", ":2,", "the tensor has version 2, and this release reads version 1"),
        ("version", "v", "missing field `version`"),
        ("data", "values", "missing field `data`"),
        ("}", r#","dtype":"u8"}"#, "duplicate field `dtype`"),
    ] {
        says(read_on(&device, &good.replace(from, to)), part);
    }
    says(serde_json::from_str::<Tensor<f32>>(&good), "the tensor holds f64, not f32");
    says(serde_json::from_str::<Tensor<f32>>(&sorted("f64", "[1]", "[1]")), "holds f64, not f32");
    assert_eq!(device.stats().live_bytes, 0);
}

#[test]
fn bytes_that_do_not_fit_their_header_are_an_error() {
    let read = |dtype: &str, shape: &[u64], bytes: &[u8]| {
        let shape = Value::serialized(shape).unwrap();
        let fields = [1.into(), dtype.into(), shape, bytes.into()];
        let names = ["version", "dtype", "shape", "data"].map(Value::from);
        Value::Map(names.into_iter().zip(fields).collect()).deserialized::<AnyTensor>()
    };
    says(read("f32", &[1], &[0; 5]), "5 bytes are not a whole number of f32");
    says(read("f16", &[1 << 60], &[0; 4]), "needs 1152921504606846976 elements, and there are 2");
    says(read("f64", &[1 << 60], &[]), "more bytes than can be addressed");
    says(read("bool", &[2], &[1, 2]), "a bool is the byte 2, and must be 0 or 1");
}

#[test]
fn damaged_input_gives_an_error_or_a_whole_tensor_within_the_limit() -> Result<()> {
    let device = limited(64);
    let tensor = Tensor::from_fn(&cpu(1), [2, 3], |i| i[1] > 0)?;
    let (originals, mut read) = ([compact(&tensor), json(&tensor).into_bytes()], [0; 2]);
    let words: [&[u8]; 7] = [b"0", b"\x01", b",", b"]", b"true", &[b'9'; 19], &[0xff; 9]];
    let variants = |format: usize| {
        mutants(&originals[format], &words).take(5000).map(move |bytes| (format, bytes))
    };
    for (format, bytes) in variants(0).chain(variants(1)) {
        let seed = AnyTensor::deserialize_seed(&device);
        let outcome = match format {
            0 => seed.deserialize(&mut postcard::Deserializer::from_bytes(&bytes)).ok(),
            _ => seed.deserialize(&mut serde_json::Deserializer::from_slice(&bytes)).ok(),
        };
        if let Some(found) = outcome {
            assert_eq!(device.stats().live_bytes, found.view::<bool>()?.len());
            read[format] += 1;
        }
    }
    assert!(read[0] > 0 && read[1] > 0 && device.stats().live_bytes == 0, "{read:?}");
    Ok(())
}

#[test]
fn a_seed_fills_a_device_to_its_limit_and_no_further() -> Result<()> {
    let tensor = Tensor::from_iter(&cpu(1), [100], 0..100)?;
    let data = json(tensor.to_vec()?);
    for limit in [400, 399] {
        for device in [limited(limit), card(DeviceKind::Other, Some(limit))] {
            let check = |outcome: Option<Tensor<i32>>| {
                assert_eq!(outcome.is_some(), limit == 400);
                assert!(outcome.is_none_or(|read| read == tensor && read.device() == &device));
            };
            let seed = Tensor::<i32>::deserialize_seed(&device);
            let texts = [text("i32", "[100]", &data), sorted("i32", "[100]", &data)];
            let bytes = compact(&tensor);
            check(seed.deserialize(&mut postcard::Deserializer::from_bytes(&bytes)).ok());
            for text in &texts {
                check(seed.deserialize(&mut serde_json::Deserializer::from_str(text)).ok());
                check(read_on(&device, text).ok().map(|any| any.downcast().unwrap()));
            }
            assert_eq!(device.stats().peak_bytes, if limit == 400 { 400 } else { 0 });
        }
    }
    Ok(())
}

#[test]
fn reading_stops_as_soon_as_the_data_cannot_fit() {
    let device = card(DeviceKind::Other, Some(1024));
    let message = "out of memory on card: asked for 4.0 KiB, 0 B of 1.0 KiB in use";
    says(read_on(&device, &text("f32", "[1024]", "unread")), message);
    let endless = format!(r#"{{"data":[{}unread"#, "0,".repeat(1025));
    says(read_on(&device, &endless), "out of memory on card");
    assert_eq!(calls(&device), [""; 0]);
}

#[test]
fn data_before_its_type_keeps_every_value() -> Result<()> {
    let edges = [i64::MIN, -1, 0, 251, 252, 253, 254, 255, 256, i64::MAX];
    let read = read_on(&cpu(1), &sorted("i64", "[10]", &json(edges))).unwrap();
    assert_eq!(read.view::<i64>()?.to_vec()?, edges);
    let read = read_on(&cpu(1), &sorted("f64", "[4]", r#"[7,-0.5,"inf",-3]"#)).unwrap();
    assert_eq!(read.view::<f64>()?.to_vec()?, [7.0, -0.5, f64::INFINITY, -3.0]);
    Ok(())
}
