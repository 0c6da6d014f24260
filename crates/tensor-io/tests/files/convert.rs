//! Conversions on loading: the types that tensors lack, and the values that a type cannot hold.

use serde_json::json;
use tensor_core::{DType, Element, ErrorKind, Result, bf16, f16, with_element};
use tensor_io::{Npy, Safetensors};

use crate::forge::{npy, npy_with, safetensors};
use crate::{assert_fails, cpu, file_of};

fn convert<T: Element>(dtype: &str, len: usize, bytes: &[u8]) -> Result<Vec<T>> {
    let header = json!({"x": {"dtype": dtype, "shape": [len], "data_offsets": [0, bytes.len()]}});
    Safetensors::open(file_of(&safetensors(header, bytes)))?.convert("x", &cpu())?.to_vec()
}

fn from_npy<T: Element>(descr: &str, len: usize, bytes: &[u8]) -> Result<Vec<T>> {
    let file = npy(&format!("'{descr}'"), &format!("({len},)"), bytes);
    Npy::from_reader(&file[..])?.convert(&cpu())?.to_vec()
}

const INTEGERS: [(DType, i128, i128); 5] = [
    (DType::I8, -128, 127),
    (DType::U8, 0, 255),
    (DType::I32, -(1 << 31), (1 << 31) - 1),
    (DType::U32, 0, (1 << 32) - 1),
    (DType::I64, -(1 << 63), (1 << 63) - 1),
];

#[test]
fn every_integer_type_converts_exactly_or_is_refused_with_the_value() {
    let edges = [0, 7, 8, 15, 16, 31, 32, 63, 64].map(|bits| 1i128 << bits);
    let edges = edges.into_iter().chain([65520]).flat_map(|x| [x, x - 1, -x, -x - 1, 1 - x]);
    for (kind, size) in
        ["i", "u"].into_iter().flat_map(|kind| [1, 2, 4, 8].map(|size| (kind, size)))
    {
        let least = if kind == "i" { -(1i128 << (8 * size - 1)) } else { 0 };
        for value in edges.clone().filter(|x| (least..least + (1 << (8 * size))).contains(x)) {
            let big = &value.to_be_bytes()[16 - size..];
            let descr = format!(">{kind}{size}");
            for (wanted, least, most) in INTEGERS {
                let got = with_element!(wanted, T => from_npy::<T>(&descr, 1, big).map(|x| x[0].cast::<i64>()));
                if (least..=most).contains(&value) {
                    assert_eq!(i128::from(got.unwrap()), value);
                } else {
                    assert_fails(
                        got,
                        ErrorKind::DType,
                        &[&format!("is {value},"), &wanted.to_string()],
                    );
                }
            }
            let (name, little) =
                (format!("{}{}", kind.to_uppercase(), 8 * size), &value.to_le_bytes()[..size]);
            assert_eq!(convert::<f64>(&name, 1, little).unwrap(), [value as f64]);
            assert_eq!(from_npy::<f32>(&descr, 1, big).unwrap(), [value as f32]);
            assert_eq!(from_npy::<bool>(&descr, 1, big).unwrap(), [value != 0]);
            let half = Some(f16::from_f32(value as f32)).filter(|x| x.is_finite());
            assert_eq!(from_npy::<f16>(&descr, 1, big).ok().map(|x| x[0]), half);
        }
    }
}

#[test]
fn a_u64_is_rounded_once() {
    // Just past the middle between two f32, by less than an f64 can show.
    let value = (1u64 << 63) + (1 << 39) + 1;
    assert_ne!(value as f32, value as f64 as f32);
    assert_eq!(from_npy::<f32>("<u8", 1, &value.to_le_bytes()).unwrap(), [value as f32]);
}

#[test]
fn a_float_is_refused_exactly_where_its_cast_would_saturate_or_become_infinite() {
    let past_f32 = f64::from(f32::MAX) + 2f64.powi(103);
    let past_bf16 = f64::from(bf16::MAX) + 2f64.powi(119);
    let edges =
        [0.5, 1.0, 128.0, 129.0, 256.0, 65520.0, 2f64.powi(31), 2f64.powi(31) + 1.0, 2f64.powi(32)];
    let edges = edges.into_iter().chain([
        2f64.powi(63),
        past_bf16,
        past_f32,
        1e-300,
        f64::INFINITY,
        f64::NAN,
    ]);
    let near = |x: f64| [x, x.next_down(), x.next_up(), (x as f32).next_down().into()];
    for x in edges.flat_map(near).flat_map(|x| [x, -x]) {
        let (single, half, brain) = (x as f32, x.cast::<f16>(), x.cast::<bf16>());
        for (name, value, bytes) in [
            ("F64", x, &x.to_le_bytes()[..]),
            ("F32", single.into(), &single.to_le_bytes()),
            ("F16", half.into(), &half.to_le_bytes()),
            ("BF16", brain.into(), &brain.to_le_bytes()),
        ] {
            for (wanted, least, most) in INTEGERS {
                let got = with_element!(wanted, T => convert::<T>(name, 1, bytes).map(|x| x[0].cast::<i64>()));
                let want =
                    Some(value as i128).filter(|x| !value.is_nan() && (least..=most).contains(x));
                assert_eq!(got.ok().map(i128::from), want, "{name} {value} as {wanted}");
            }
            for wanted in [DType::F16, DType::Bf16, DType::F32] {
                let (got, cast) = with_element!(wanted, T => {
                    (convert::<T>(name, 1, bytes).map(|x| x[0].cast::<f64>()), value.cast::<T>().cast::<f64>())
                });
                let want = Some(cast).filter(|x| x.is_finite() == value.is_finite());
                assert_eq!(
                    format!("{:?}", got.ok()),
                    format!("{want:?}"),
                    "{name} {value} as {wanted}"
                );
            }
        }
    }
}

#[test]
fn a_long_array_is_widened_in_pieces_and_a_misfit_is_named_by_its_index() -> Result<()> {
    let mut values = Vec::from_iter((0..300 * 400).map(|i| (i % 251) as i16));
    values[100_001] = -3;
    let bytes = Vec::from_iter(values.iter().flat_map(|x| x.to_le_bytes()));
    assert!(
        from_npy::<i64>("<i2", values.len(), &bytes)?
            .into_iter()
            .eq(values.iter().map(|&x| i64::from(x)))
    );
    for (order, index) in [("False", "[250, 1]"), ("True", "[101, 333]")] {
        let header = format!("{{'descr': '<i2', 'fortran_order': {order}, 'shape': (300, 400)}}");
        let file = npy_with(1, &header, &bytes);
        let open = || Npy::from_reader(&file[..]);
        assert_fails(open()?.convert::<u8>(&cpu()), ErrorKind::DType, &[index, "is -3,", "u8"]);
        assert_fails(open()?.load::<i32>(&cpu()), ErrorKind::DType, &["int16", "`convert`"]);
    }
    Ok(())
}

#[test]
fn each_8_bit_float_has_the_values_of_its_definition() -> Result<()> {
    let all = Vec::from_iter(0..=u8::MAX);
    // The least positive value, the byte of 1, the largest finite byte and its value, and the NaNs.
    for (name, tiny, one, top, largest, nans) in [
        ("F8_E4M3", -9, 0x38, 0x7e, 448.0, 2),
        ("F8_E5M2", -16, 0x3c, 0x7b, 57344.0, 6),
        ("F8_E4M3FNUZ", -10, 0x40, 0x7f, 240.0, 1),
        ("F8_E5M2FNUZ", -17, 0x40, 0x7f, 57344.0, 1),
    ] {
        let x = convert::<f64>(name, 256, &all)?;
        assert_eq!([x[0], x[1], x[one], x[top]], [0.0, 2f64.powi(tiny), 1.0, largest], "{name}");
        assert!(
            (1..=top).all(|byte| x[byte] > x[byte - 1] && x[byte + 0x80] == -x[byte]),
            "{name}"
        );
        assert_eq!(x.iter().filter(|x| x.is_nan()).count(), nans, "{name}");
    }
    let scales = convert::<f64>("F8_E8M0", 256, &all)?;
    assert!(
        (0..255).all(|byte| scales[byte] == 2f64.powi(byte as i32 - 127)) && scales[255].is_nan()
    );
    assert_fails(convert::<f16>("F8_E8M0", 256, &all), ErrorKind::DType, &["[143] is 65536"]);
    assert_fails(convert::<u8>("F8_E4M3", 256, &all), ErrorKind::DType, &["[120] is 256"]);
    Ok(())
}

#[test]
fn two_bytes_of_no_type_load_as_bf16() -> Result<()> {
    let values = [bf16::from_f32(1.5), bf16::MIN];
    for descr in ["'|V2'", "'<V2'"] {
        let file = npy(descr, "(2,)", values.map(bf16::to_le_bytes).as_flattened());
        assert_eq!(Npy::from_reader(&file[..])?.load::<bf16>(&cpu())?.to_vec()?, values);
        assert_fails(Npy::from_reader(&file[..])?.load::<f16>(&cpu()), ErrorKind::DType, &["bf16"]);
    }
    Ok(())
}
