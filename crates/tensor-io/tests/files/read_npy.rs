//! `.npy` files that `npyz` wrote, and headers that other writers leave.

use npyz::{Order, Serialize, WriteOptions, WriterBuilder};
use tensor_core::{Element, ErrorKind, Tensor, Uninit, f16};
use tensor_io::{Npy, load_npy};
use tensor_testkit::TestDevice;

use crate::forge::{npy, npy_with};
use crate::{assert_fails, cpu, file_of};

const BUFFER: usize = 256 << 10;

fn written<T: Serialize>(descr: &str, order: Order, shape: &[u64], elements: Vec<T>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let options = WriteOptions::new().dtype(npyz::DType::Plain(descr.parse().unwrap()));
    let mut writer = options.order(order).shape(shape).writer(&mut bytes).begin_nd().unwrap();
    writer.extend(elements).unwrap();
    writer.finish().unwrap();
    bytes
}

fn check_type<T: Element + Serialize>(code: &str, name: &str) {
    let values = [0.0, 1.0, -2.5, 100.0, 0.375, 7.0].map(f64::cast::<T>);
    let want = Tensor::from_slice(&cpu(), [2, 3], &values).unwrap();
    for descr in ["<", ">"].map(|order| format!("{order}{code}")) {
        for (order, stored) in [(Order::C, want.view()), (Order::Fortran, want.t())] {
            let file = file_of(&written(&descr, order, &[2, 3], stored.to_vec().unwrap()));
            let open = || Npy::open(&file).unwrap();
            let entry = open().entry().clone();
            assert_eq!((entry.dtype(), entry.dtype_name()), (Some(T::DTYPE), name));
            assert_eq!(load_npy::<T>(&file, &cpu()).unwrap(), want, "{descr} {order:?}");
            assert_eq!(open().load_any(&TestDevice::new()).unwrap().view::<T>().unwrap(), want);
            assert_eq!(open().convert::<f64>(&cpu()).unwrap(), want.convert::<f64>().unwrap());
        }
    }
}

#[test]
fn every_type_loads_in_either_byte_order_and_either_memory_order() {
    check_type::<f16>("f2", "float16");
    check_type::<f32>("f4", "float32");
    check_type::<f64>("f8", "float64");
    check_type::<i8>("i1", "int8");
    check_type::<i32>("i4", "int32");
    check_type::<i64>("i8", "int64");
    check_type::<u8>("u1", "uint8");
    check_type::<u32>("u4", "uint32");
    check_type::<bool>("b1", "bool");
}

#[test]
fn a_large_array_needs_a_buffer_only_for_another_order_or_type() {
    let shape = [3, 201, 301];
    for (order, buffer) in [(Order::C, 0), (Order::Fortran, BUFFER)] {
        let file = file_of(&written(">i4", order, &shape, (0..3 * 201 * 301).collect()));
        let steps = if order == Order::C { [201 * 301, 301, 1] } else { [1, 3, 3 * 201] };
        let position = |index: &[usize]| index.iter().zip(steps).map(|(&i, s)| i as i32 * s).sum();
        let want = Tensor::<i32>::from_fn(&cpu(), [3, 201, 301], position).unwrap();
        let device = cpu();
        assert!(load_npy::<i32>(&file, &device).unwrap() == want);
        assert_eq!(device.stats().peak_bytes, 4 * want.len() + buffer);

        let mut whole = Tensor::from_fn(&cpu(), [3, 302, 201], |_| -1i64).unwrap();
        let mut window = whole.view_mut().slice(1, 1..).unwrap().t().flip(0).unwrap();
        Npy::open(&file).unwrap().convert_into(&mut window).unwrap();
        assert!(window == want.convert::<i64>().unwrap());
        assert!(whole.select(1, 0).unwrap().iter().unwrap().all(|x| x == -1));
    }
}

#[test]
fn scalars_and_empty_arrays_are_ordinary() {
    for order in [Order::C, Order::Fortran] {
        for (shape, elements) in [(&[][..], vec![2.5f32]), (&[0], vec![]), (&[3, 0, 2], vec![])] {
            let bytes = written(">f4", order, shape, elements.clone());
            let tensor = Npy::from_reader(&bytes[..]).unwrap().load::<f32>(&cpu()).unwrap();
            assert!(tensor.shape().iter().map(|&size| size as u64).eq(shape.iter().copied()));
            assert_eq!(tensor.to_vec().unwrap(), elements);
        }
    }
}

#[test]
fn every_version_and_spelling_of_a_header_means_the_same() {
    let usual = "{'descr': '<u4', 'fortran_order': False, 'shape': (1, 2), }";
    let headers = [
        usual,
        "{'descr': '<u4', 'fortran_order': False, 'shape': (1L, 2L), }    \n",
        "{u'descr': u'<u4', u'fortran_order': False, u'shape': (1, 2,)}\r\n",
        r#"{"shape":(1,2),"fortran_order":True,"descr":"=u4"}"#,
        " {\n\t'descr' : 'u4' ,\n\t'fortran_order' : False ,\n\t'shape' : ( 1 , 2 )\n}",
    ];
    let long = usual.to_string() + &" ".repeat(70_000);
    let all = headers.iter().flat_map(|&header| [1, 2, 3].map(|version| (version, header)));
    for (version, header) in all.chain([(2, &*long)]) {
        let file = file_of(&npy_with(version, header, &[5, 0, 0, 0, 0, 1, 0, 0]));
        let tensor = load_npy::<u32>(&file, &cpu()).unwrap();
        assert_eq!((tensor.shape(), tensor.as_slice().unwrap()), (&[1, 2][..], &[5, 256][..]));
    }
}

#[test]
fn arrays_that_follow_one_another_are_read_in_turn() {
    let bytes = [npy("'|u1'", "(2,)", &[1, 2]), npy("'|u1'", "()", &[3])].concat();
    let mut reader = &bytes[..];
    for want in [&[1, 2][..], &[3]] {
        let tensor = Npy::from_reader(&mut reader).unwrap().load::<u8>(&cpu()).unwrap();
        assert_eq!(tensor.as_slice().unwrap(), want);
    }
    assert_fails(Npy::from_reader(reader), ErrorKind::Format, &["empty"]);
    assert_eq!(load_npy::<u8>(file_of(&bytes), &cpu()).unwrap().to_vec().unwrap(), [1, 2]);
}

#[test]
fn a_large_stream_costs_a_sixteenth_more_and_a_file_nothing() {
    let data = Vec::from_iter((0..251).cycle().take(8 << 20));
    let (bytes, device) = (npy("'|u1'", "(8388608,)", &data), cpu());
    assert!(load_npy::<u8>(file_of(&bytes), &device).unwrap().as_slice().unwrap() == data);
    assert_eq!(device.stats().peak_bytes, data.len());
    let tensor = Npy::from_reader(&bytes[..]).unwrap().load::<u8>(&device).unwrap();
    assert!(tensor.as_slice().unwrap() == data);
    let stats = device.stats();
    assert_eq!((stats.peak_bytes, stats.live_bytes), (data.len() / 16 * 17, data.len()));
}

#[cfg(unix)]
#[test]
fn a_pipe_is_read_as_a_stream() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    std::io::Write::write_all(&mut writer, &npy("'|u1'", "(2,)", &[1, 2])).unwrap();
    let path = format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&reader));
    assert_eq!(load_npy::<u8>(&path, &cpu()).unwrap().to_vec().unwrap(), [1, 2]);
    assert_fails(tensor_io::Safetensors::open(&path), ErrorKind::Io, &["not a regular file"]);
}

#[test]
fn what_a_tensor_cannot_hold_is_named_with_the_path() {
    let nine_axes = "(1, 1, 1, 1, 1, 1, 1, 1, 1)";
    let nested = "[".repeat(30_000) + &"]".repeat(30_000);
    for (descr, shape, kind, cause) in [
        ("'<c8'", "(1,)", ErrorKind::DType, "complex64"),
        ("'|V2'", "(1,)", ErrorKind::DType, "void16, which loads only as bf16"),
        ("'<f16'", "(0,)", ErrorKind::DType, "float128"),
        ("'|O'", "(99999999999999,)", ErrorKind::DType, "object"),
        ("'<M8[ns]'", "(1,)", ErrorKind::DType, "datetime64"),
        ("'<x9'", "(1,)", ErrorKind::DType, "<x9"),
        (r#"[('a]\'"', '<f4', (2,)), ("é'", '|u1')]"#, "(1,)", ErrorKind::DType, "structured"),
        (&nested, "()", ErrorKind::DType, "structured"),
        ("'|u1'", nine_axes, ErrorKind::Shape, "9 axes, and the most is 8"),
        ("'|u1'", "(0, 9999999999, 9999999999)", ErrorKind::Overflow, "addressed"),
    ] {
        let file = file_of(&npy(descr, shape, &[0, 1, 2, 3, 4, 5, 6, 7]));
        let (open, parts) = (|| Npy::open(&file).unwrap(), [cause, file.path().to_str().unwrap()]);
        assert_fails(open().load_any(&cpu()), kind, &parts);
        assert_fails(open().convert::<f32>(&cpu()), kind, &parts);
    }
}

#[test]
fn a_destination_must_have_the_shape_and_the_type() {
    let bytes = npy("'|u1'", "(2,)", &[1, 2]);
    let open = || Npy::from_reader(&bytes[..]).unwrap();
    let to = |size| Uninit::<u8>::new(&cpu(), [size]).unwrap();
    assert_eq!(open().load_into(to(2)).unwrap().to_vec().unwrap(), [1, 2]);
    assert_fails(open().load_into(to(3)), ErrorKind::Shape, &["[2]", "[3]"]);
    assert_fails(open().load::<f32>(&cpu()), ErrorKind::DType, &["u8, not f32"]);
    let floats = Uninit::<f32>::new(&cpu(), [2]).unwrap();
    assert_fails(open().load_into(floats), ErrorKind::DType, &["u8, not f32"]);
}

#[test]
fn a_malformed_header_says_what_is_wrong() {
    let (many, deep) = (format!("({})", "1,".repeat(65)), "(".repeat(60_000));
    let with_shape = |shape| npy("'<f4'", shape, &[]);
    for (bytes, cause) in [
        (npy_with(4, "{}", &[]), "version 4.0"),
        (npy_with(1, "", &[]), "it ends where `{` should be"),
        (npy_with(1, "{'shape': ()}", &[]), "must have all of"),
        (npy_with(1, "{'size': 3}", &[]), "unknown key 'size'"),
        (npy_with(1, "{'fortran_order': 0}", &[]), "expected True or False at `0}`"),
        (npy_with(1, "{'descr': '<f4\\", &[]), "a string that ends"),
        (npy_with(1, "{} {}", &[]), "only spaces"),
        (npy(&deep, "()", &[]), "a closing bracket"),
        (with_shape("(-1,)"), "a size from 0"),
        (with_shape("(1.5,)"), "expected `)` at `.5"),
        (with_shape("(99999999999999999999,)"), "a size from 0"),
        (with_shape(&deep), "a size from 0"),
        (with_shape(&many), "more than 64 axes"),
    ] {
        assert_fails(Npy::from_reader(&bytes[..]), ErrorKind::Format, &[cause]);
    }
}

#[test]
fn every_truncation_is_called_one() {
    let bytes = npy("'<f4'", "(2,)", &[0; 8]);
    for kept in (1..bytes.len()).map(|kept| &bytes[..kept]) {
        assert_fails(Npy::open(file_of(kept)), ErrorKind::Format, &["truncated"]);
        let loaded = Npy::from_reader(kept).and_then(|file| file.load_any(&cpu()));
        assert_fails(loaded, ErrorKind::Format, &["truncated"]);
    }
}
