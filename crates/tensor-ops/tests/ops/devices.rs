//! A backend from outside the crate, whose memory is the host's.

use std::ptr::NonNull;

use tensor_core::backend::{Backend, Kernels, RawView};
use tensor_core::{Cpu, Device, ErrorKind, Result, Tensor, View};
use tensor_ops::backend::*;
use tensor_ops::{Attention, add, add_assign, gather, gelu, layer_norm, mean, softmax};

#[derive(Clone)]
struct Relay {
    host: Device,
    has_kernels: bool,
}

impl Relay {
    fn device(has_kernels: bool) -> Device {
        Device::from_backend(Relay { host: Device::cpu(), has_kernels }, None)
    }

    fn cpu(&self) -> &Cpu {
        self.host.as_cpu().unwrap()
    }
}

macro_rules! relay {
    ($($method:ident($($argument:ident: $type:ty),*) -> $result:ty;)+) => {$(
        unsafe fn $method(&self, $($argument: $type),*) -> $result {
            // SAFETY: the same contract, and the memory is the host's.
            unsafe { self.cpu().$method($($argument),*) }
        }
    )+};
}

// SAFETY: the CPU does everything.
unsafe impl Backend for Relay {
    fn name(&self) -> String {
        "relay".into()
    }

    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        self.cpu().allocate(bytes)
    }

    fn synchronize(&self) -> Result<()> {
        self.cpu().synchronize()
    }

    fn kernels(&self, kernels: &mut Kernels) {
        if self.has_kernels {
            kernels.insert::<dyn OpKernels>(Box::new(self.clone()));
        }
    }

    relay! {
        free(memory: NonNull<u8>, bytes: usize) -> ();
        copy(from: RawView<'_>, to: RawView<'_>) -> Result<()>;
        upload(from: *const u8, to: *mut u8, bytes: usize) -> Result<()>;
        download(from: *const u8, to: *mut u8, bytes: usize) -> Result<()>;
    }
}

// SAFETY: the CPU does everything.
unsafe impl OpKernels for Relay {
    relay! {
        add(args: &BinaryArgs<'_>) -> Result<()>;
        gelu(args: &UnaryArgs<'_>) -> Result<()>;
        find_bad_index(args: &IndexArgs<'_>) -> Result<Option<i64>>;
        gather(args: &GatherArgs<'_>) -> Result<()>;
        layer_norm(args: &LayerNormArgs<'_>) -> Result<()>;
        softmax(args: &AxisArgs<'_>) -> Result<()>;
        mean(args: &AxisArgs<'_>) -> Result<()>;
        attention(args: &AttentionArgs<'_>) -> Result<()>;
    }
}

fn matrix(device: &Device) -> Tensor<f32> {
    Tensor::from_fn(device, [4, 6], |i| (i[0] * i[1]) as f32 / 5.0 - 1.0).unwrap()
}

fn every_op(device: &Device) -> Result<Tensor<f32>> {
    let table = matrix(device);
    let mut x = gather(&table, 0, Tensor::from_slice(device, [3], &[3, 1, 2])?)?;
    add_assign(&mut x, table.select(0, 1)?)?;
    let x = layer_norm(gelu(x)?, table.select(0, 2)?, table.select(0, 3)?, 1e-5)?;
    mean(softmax(add(Attention::new(&x, &x, &x).run()?, &x)?, 1)?, 0)
}

#[test]
fn another_backend_can_pass_every_op_to_the_cpu_without_a_transfer() {
    let device = Relay::device(true);
    let result = every_op(&device).unwrap();
    assert_eq!((result.device(), device.stats().transfers_out), (&device, 0));
    assert_eq!(result.to_vec().unwrap(), every_op(&Device::cpu()).unwrap().to_vec().unwrap());
}

#[test]
fn a_missing_kernel_names_the_op_and_the_device() {
    let error = gelu(matrix(&Relay::device(false))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().starts_with("gelu: no kernel for relay"), "{error}");
}

#[test]
fn an_operand_in_another_memory_space_is_refused() {
    let (there, here) = (&matrix(&Relay::device(true)), &matrix(&Device::cpu()));
    let (index, flag) =
        (View::from_slice([], &[0]).unwrap(), View::from_slice([], &[true]).unwrap());
    let rows = [there, here].map(|x| x.select(0, 0).unwrap());
    for (result, op, operand) in [
        (add(there, here), "add", "b"),
        (gather(there, 0, index), "gather", "the index tensor"),
        (layer_norm(there, rows[0], rows[1], 0.0), "layer_norm", "the bias"),
        (Attention::new(there, there, here).run(), "attention", "v"),
        (Attention::new(there, there, there).mask(flag).run(), "attention", "the mask"),
    ] {
        let message = format!("{op}: runs on relay, but {operand} is on another device, cpu");
        assert_eq!(result.unwrap_err().to_string(), message);
    }
}
