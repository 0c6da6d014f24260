//! What a product refuses, and that it leaves the destination alone when it does.

use tensor_blas::{Activation, Matmul, PackedWeights, matmul, matmul_into};
use tensor_core::{Cpu, Device, Element, ErrorKind, Result, Scratch, Tensor, View, bf16, f16};

fn ones<T: Element>(device: &Device, shape: &[usize]) -> Tensor<T> {
    Tensor::from_fn(device, shape, |_| 1.cast()).unwrap()
}

#[track_caller]
fn refused<T>(result: Result<T>, kind: ErrorKind, message: &str) {
    let error = result.err().expect("the call succeeded");
    assert_eq!((error.kind(), error.to_string().as_str()), (kind, message));
}

#[test]
fn shapes_that_do_not_fit_are_named() {
    let cpu = Device::cpu();
    let product = |a: &[usize], b: &[usize]| matmul(ones::<f32>(&cpu, a), ones::<f32>(&cpu, b));
    let shape = ErrorKind::Shape;
    refused(product(&[2, 3], &[4, 5]), shape, "matmul: inner sizes differ: [2, 3] x [4, 5]");
    refused(product(&[3], &[4]), shape, "matmul: inner sizes differ: [3] x [4]");
    refused(product(&[], &[1]), shape, "matmul: an operand has no axes: [] x [1]");
    refused(
        product(&[2, 1, 1], &[3, 1, 1]),
        shape,
        "matmul: batch sizes do not broadcast: [2, 1, 1] x [3, 1, 1]",
    );
}

#[test]
fn a_refused_product_leaves_its_destination() {
    let cpu = Device::cpu();
    let (a, short) = (ones::<f32>(&cpu, &[8, 8]), ones::<f32>(&cpu, &[7]));
    let (mut square, mut wide) = (a.clone(), ones::<f32>(&cpu, &[8, 16]));
    refused(
        matmul_into(&a, &a, &mut wide),
        ErrorKind::Shape,
        "matmul: [8, 8] x [8, 8] gives [8, 8], but the destination is [8, 16]",
    );
    refused(
        Matmul::new(&a, &a).bias(&short).run_into(&mut square),
        ErrorKind::Shape,
        "matmul's bias: cannot broadcast [7] to [8, 8]",
    );
    refused(
        Matmul::new(&a, &a).residual(&wide).accumulate_into(&mut square),
        ErrorKind::Shape,
        "matmul's residual: cannot broadcast [8, 16] to [8, 8]",
    );
    assert!(square.iter().unwrap().chain(wide.iter().unwrap()).all(|x| x == 1.0));
}

#[test]
fn element_types_that_do_not_fit_are_named() {
    fn check<A: tensor_core::Float, B: Element>(types: &str) {
        let cpu = Device::cpu();
        let message = format!(
            "matmul: cannot multiply {types}: it takes one float type, or f32 by f16 or bf16"
        );
        refused(matmul(ones::<A>(&cpu, &[1]), ones::<B>(&cpu, &[1])), ErrorKind::DType, &message);
    }
    check::<f32, i32>("f32 [1] by i32 [1]");
    check::<f32, f64>("f32 [1] by f64 [1]");
    check::<f16, f32>("f16 [1] by f32 [1]");
    check::<f16, bf16>("f16 [1] by bf16 [1]");
}

#[test]
fn only_float_matrices_are_packed() {
    let cpu = Device::cpu();
    let message = "pack: weights have two axes, and these are [3]";
    refused(PackedWeights::new(ones::<f32>(&cpu, &[3])), ErrorKind::Shape, message);
    let message = "pack: weights are floats, and these are u8";
    refused(PackedWeights::new(ones::<u8>(&cpu, &[1, 1])), ErrorKind::DType, message);
}

#[test]
fn sizes_that_overflow_are_errors() {
    let one = View::from_slice([1, 1], &[1.0f32]).unwrap();
    let (tall, wide) =
        (one.broadcast_to([1 << 40, 1]).unwrap(), one.broadcast_to([1, 1 << 40]).unwrap());
    assert_eq!(matmul(tall, wide).unwrap_err().kind(), ErrorKind::Overflow);
    assert_eq!(Matmul::new(tall, wide).plan().unwrap_err().kind(), ErrorKind::Overflow);
    let huge = one.broadcast_to([1 << 62, 1]).unwrap();
    assert_eq!(PackedWeights::new(huge).unwrap_err().kind(), ErrorKind::Overflow);
}

#[test]
fn scratch_past_the_limit_is_an_error() {
    let cpu = Device::cpu();
    let tight = Cpu::builder().threads(1).memory_limit(1000).build().unwrap();
    let (a, mut c) = (ones::<f16>(&cpu, &[200, 200]), ones::<f16>(&cpu, &[200, 200]));
    let error = Matmul::new(&a, &a).device(&tight).run_into(&mut c).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert_eq!(c, a);
}

#[test]
fn a_plan_refuses_what_differs_from_it() {
    let cpu = Cpu::builder().threads(1).build().unwrap();
    let (a, mut c) = (ones::<f16>(&cpu, &[200, 200]), ones::<f16>(&cpu, &[200, 200]));
    let plan = Matmul::new(&a, &a).plan().unwrap();
    let needed = plan.scratch_bytes();
    let mut scratch = Scratch::new(&cpu, needed).unwrap();
    refused(
        plan.run(&a, a.t(), &mut c, &mut scratch),
        ErrorKind::Shape,
        "matmul: the plan's right operand is f16 [200, 200] with strides [200, 1], \
         and this one is f16 [200, 200] with strides [1, 200]",
    );
    let packed = PackedWeights::new(&a).unwrap();
    assert_eq!(plan.run(&a, &packed, &mut c, &mut scratch).unwrap_err().kind(), ErrorKind::Shape);
    refused(
        plan.bind(&a, &a).bias(&a).activation(Activation::Relu).run_into(&mut c),
        ErrorKind::InvalidArgument,
        "matmul: the plan computes 1 a b, and this call Relu(1 a b + bias)",
    );
    refused(
        plan.run(&a, &a, &mut c, &mut Scratch::new(&cpu, needed - 1).unwrap()),
        ErrorKind::InvalidArgument,
        &format!("matmul: the plan needs {needed} bytes of scratch, and got {}", needed - 1),
    );
    let mut none = Scratch::new(&cpu, 0).unwrap();
    let error = Matmul::new(&a, &a).scratch(&mut none).run_into(&mut c).unwrap_err();
    assert!(error.to_string().ends_with("bytes of scratch, and got 0"), "{error}");
    assert_eq!(c, a);
}

#[test]
fn empty_weights_of_any_size_are_packed() {
    for shape in [[1 << 62, 0], [0, 1 << 62]] {
        assert_eq!(PackedWeights::new(ones::<f32>(&Device::cpu(), &shape)).unwrap().bytes(), 0);
    }
}

#[test]
fn dot_and_axpy_name_what_does_not_fit() {
    use tensor_blas::{axpy, dot};
    let cpu = Device::cpu();
    let (three, mut four) = (ones::<f32>(&cpu, &[3]), ones::<f32>(&cpu, &[4]));
    let message = "dot: it takes two vectors of one length, not [3] and [4]";
    refused(dot(&three, &four), ErrorKind::Shape, message);
    refused(axpy(2.0, &three, &mut four), ErrorKind::Shape, "axpy: cannot broadcast [3] to [4]");
    assert_eq!(four.as_slice().unwrap(), [1.0; 4]);
}
