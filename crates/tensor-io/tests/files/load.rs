//! Files that the `safetensors` crate wrote.

use safetensors::tensor::{Dtype, TensorView};
use tempfile::NamedTempFile;
use tensor_core::{Cpu, DType, Element, ErrorKind, Tensor, Uninit, bf16, f16};
use tensor_io::Safetensors;
use tensor_testkit::TestDevice;

use crate::{assert_fails, cpu};

const BUFFER: usize = 256 << 10;

fn write(tensors: &[(&str, Dtype, &[usize], &[u8])]) -> (NamedTempFile, Safetensors) {
    let views = tensors.iter().map(|&(name, dtype, shape, bytes)| {
        (name, TensorView::new(dtype, shape.to_vec(), bytes).unwrap())
    });
    let metadata = [("format".to_string(), "pt".to_string())].into_iter().collect();
    let path = NamedTempFile::new().unwrap();
    std::fs::write(&path, safetensors::serialize(views, Some(metadata)).unwrap()).unwrap();
    let file = Safetensors::open(&path).unwrap();
    (path, file)
}

/// A file whose tensor `x` holds 0, 1, 2 and so on.
fn counting(shape: &[usize]) -> (NamedTempFile, Safetensors) {
    let len = shape.iter().product::<usize>() as i32;
    write(&[("x", Dtype::I32, shape, &(0..len).flat_map(i32::to_le_bytes).collect::<Vec<_>>())])
}

fn check_type<T: Element, const N: usize>(dtype: Dtype, encode: fn(T) -> [u8; N]) {
    let values = [0.0, 1.0, -2.5, 100.0, 0.375, 7.0].map(f64::cast::<T>);
    let (_path, file) = write(&[("x", dtype, &[2, 3], values.map(encode).as_flattened())]);
    let tensor = file.load::<T>("x", &cpu()).unwrap();
    assert_eq!((tensor.shape(), tensor.as_slice().unwrap()), (&[2, 3][..], &values[..]));
    assert_eq!(file.load_any("x", &cpu()).unwrap().downcast::<T>().unwrap(), tensor);
    let wide = file.convert::<f64>("x", &cpu()).unwrap();
    assert_eq!(wide.as_slice().unwrap(), values.map(T::cast::<f64>));
}

#[test]
fn every_element_type_loads_and_converts() {
    check_type(Dtype::F32, f32::to_le_bytes);
    check_type(Dtype::F64, f64::to_le_bytes);
    check_type(Dtype::F16, f16::to_le_bytes);
    check_type(Dtype::BF16, bf16::to_le_bytes);
    check_type(Dtype::I8, i8::to_le_bytes);
    check_type(Dtype::I32, i32::to_le_bytes);
    check_type(Dtype::I64, i64::to_le_bytes);
    check_type(Dtype::U8, u8::to_le_bytes);
    check_type(Dtype::U32, u32::to_le_bytes);
    check_type(Dtype::BOOL, |value: bool| [u8::from(value)]);
}

#[test]
fn scalars_and_empty_tensors_are_ordinary() {
    let (_path, file) = write(&[
        ("scalar", Dtype::F32, &[], &2.5f32.to_le_bytes()),
        ("empty", Dtype::F32, &[3, 0], &[]),
        ("also empty", Dtype::BOOL, &[0], &[]),
    ]);
    assert_eq!(file.load::<f32>("scalar", &cpu()).unwrap().get([]).unwrap(), 2.5);
    assert_eq!(file.load::<f32>("empty", &cpu()).unwrap().shape(), [3, 0]);
    assert_eq!(file.convert::<f32>("also empty", &cpu()).unwrap().shape(), [0]);
    assert_eq!(write(&[]).1.entries().len(), 0);
}

#[test]
fn entries_come_in_data_order_and_unsupported_ones_fail_only_when_loaded() {
    let (_path, file) = write(&[
        ("a", Dtype::U8, &[1; 9], &[1]),
        ("b", Dtype::I16, &[2], &[0; 4]),
        ("c", Dtype::I64, &[1], &5i64.to_le_bytes()),
    ]);
    let listed: Vec<_> =
        file.entries().map(|e| (e.name(), e.dtype(), e.dtype_name(), e.shape().len())).collect();
    let expected =
        [("c", Some(DType::I64), "I64", 1), ("b", None, "I16", 1), ("a", Some(DType::U8), "U8", 9)];
    assert_eq!(listed, expected);
    assert_eq!(file.metadata()["format"], "pt");
    assert_eq!(file.load::<i64>("c", &cpu()).unwrap().to_vec().unwrap(), [5]);
    assert_fails(file.load_any("b", &cpu()), ErrorKind::DType, &["\"b\"", "I16"]);
    assert_fails(file.load_any("a", &cpu()), ErrorKind::Shape, &["\"a\"", "9 axes"]);
}

#[test]
fn a_load_takes_only_the_tensor_and_a_conversion_one_small_buffer_more() {
    let (_path, file) = counting(&[3, 100_001]);
    let (direct, converting) = (cpu(), cpu());
    assert!(file.load::<i32>("x", &direct).unwrap().iter().unwrap().eq(0..300_003));
    assert_eq!((direct.stats().allocations, direct.stats().peak_bytes), (1, 4 * 300_003));
    assert!(file.convert::<i64>("x", &converting).unwrap().iter().unwrap().eq(0..300_003));
    assert_eq!(converting.stats().peak_bytes, 8 * 300_003 + BUFFER);
}

#[test]
fn a_strided_destination_is_filled_and_its_surroundings_are_not() {
    let (_path, file) = counting(&[2, 300, 401]);
    let mut whole = Tensor::from_fn(&cpu(), [401, 302, 2], |_| -1).unwrap();
    let window = whole.view_mut().slice(1, 1..301).unwrap().flip(0).unwrap();
    let mut window = window.permute([2, 1, 0]).unwrap();
    file.load_into("x", &mut window).unwrap();
    assert!(window.iter().unwrap().eq(0..240_600));
    assert_eq!(whole.iter().unwrap().filter(|&x| x == -1).count(), 401 * 2 * 2);
}

#[test]
fn another_memory_space_gets_one_transfer() {
    let (_path, file) = counting(&[70_000]);
    let device = TestDevice::new();
    let tensor = file.convert::<f32>("x", &device).unwrap();
    let stats = device.stats();
    assert_eq!((stats.transfers_in, stats.bytes_in, stats.peak_bytes), (1, 280_000, 280_000));
    assert!(tensor.to_vec().unwrap().into_iter().eq((0..70_000).map(|i| i as f32)));
}

#[test]
fn threads_share_one_file() {
    let (_path, file) = counting(&[500_000]);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                assert!(file.load::<i32>("x", &cpu()).unwrap().iter().unwrap().eq(0..500_000));
            });
        }
    });
}

#[test]
fn a_request_that_does_not_fit_names_the_path_and_the_tensor() {
    let (path, file) = counting(&[2, 3]);
    let path = path.path().to_str().unwrap();
    assert_fails(file.load_any("y", &cpu()), ErrorKind::InvalidArgument, &[path, "\"y\""]);
    assert_fails(file.load::<f32>("x", &cpu()), ErrorKind::DType, &[path, "\"x\"", "i32, not f32"]);
    let to = |shape| Uninit::<f32>::new(&cpu(), shape).unwrap();
    assert_fails(file.load_into("x", to([2, 3])), ErrorKind::DType, &[path, "\"x\""]);
    let parts = [path, "\"x\"", "[2, 3]", "[3, 2]"];
    assert_fails(file.convert_into("x", to([3, 2])), ErrorKind::Shape, &parts);
    let small = Cpu::builder().memory_limit(8).build().unwrap();
    assert_fails(file.load::<i32>("x", &small), ErrorKind::OutOfMemory, &[path, "\"x\"", "24 B"]);
}

#[test]
fn any_bool_byte_but_zero_is_true() {
    let (_path, file) = write(&[("mask", Dtype::BOOL, &[4], &[0, 1, 2, 255])]);
    let mask = file.load::<bool>("mask", &cpu()).unwrap();
    assert_eq!(mask.to_vec().unwrap(), [false, true, true, true]);
    assert_eq!(file.convert::<u8>("mask", &cpu()).unwrap().to_vec().unwrap(), [0, 1, 1, 1]);
}

#[test]
fn a_file_that_shrinks_after_opening_is_an_error() {
    let (path, file) = counting(&[1000]);
    path.as_file().set_len(2000).unwrap();
    let device = cpu();
    assert_fails(file.load::<i32>("x", &device), ErrorKind::Format, &["\"x\"", "truncated"]);
    assert_eq!(device.stats().live_bytes, 0);
}

#[test]
fn the_stored_bytes_of_any_type_come_in_bounded_pieces() {
    let stored = Vec::from_iter((0..BUFFER + 8).map(|i| (i % 251) as u8));
    let (_path, file) = write(&[("z", Dtype::C64, &[stored.len() / 8], &stored)]);
    let mut pieces = Vec::new();
    file.read_bytes("z", |piece| pieces.push(piece.to_vec())).unwrap();
    assert_eq!(pieces, [&stored[..BUFFER], &stored[BUFFER..]]);
    assert_fails(file.read_bytes("y", |_| ()), ErrorKind::InvalidArgument, &["\"y\""]);
}
