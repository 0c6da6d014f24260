//! Multiplies the arrays in two `.npy` files, as `numpy.matmul` does.
//!
//! ```sh
//! cargo run --release -p tensor-blas --example matmul -- A.npy B.npy OUT.npy
//! ```

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use tensor_blas::matmul;
use tensor_core::{DType, Device, Error, ErrorKind, Float, Result, f16};
use tensor_io::{Npy, save_npy};

#[cfg(test)]
#[path = "../tests/matmul_example/mod.rs"]
mod tests;

const USAGE: &str = "usage: matmul A.npy B.npy OUT.npy

Saves A @ B, by NumPy's rules for shapes. A and B hold float16, float32 or float64,
and OUT gets the wider of their types.";

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    ExitCode::from(run(&arguments, &mut io::stdout(), &mut io::stderr()))
}

/// The exit status: 1 if the product fails, and 2 if the arguments are wrong.
fn run(arguments: &[OsString], out: &mut dyn Write, errors: &mut dyn Write) -> u8 {
    if arguments.iter().any(|argument| argument == "--help" || argument == "-h") {
        _ = writeln!(out, "{USAGE}");
        return 0;
    }
    let [a, b, product] = arguments else {
        _ = writeln!(errors, "error: expected 3 paths, and got {}\n\n{USAGE}", arguments.len());
        return 2;
    };
    let Err(error) = multiply_files(a.as_ref(), b.as_ref(), product.as_ref()) else { return 0 };
    _ = writeln!(errors, "error: {error}");
    1
}

fn multiply_files(a: &Path, b: &Path, product: &Path) -> Result<()> {
    let ((a_file, a_type), (b_file, b_type)) = (open_floats(a)?, open_floats(b)?);
    let (files, names) = ([a_file, b_file], format!("{} @ {}", a.display(), b.display()));
    match std::cmp::max_by_key(a_type, b_type, |dtype| dtype.size()) {
        DType::F16 => multiply::<f16>(files, &names, product),
        DType::F32 => multiply::<f32>(files, &names, product),
        _ => multiply::<f64>(files, &names, product),
    }
}

fn open_floats(path: &Path) -> Result<(Npy, DType)> {
    let file = Npy::open(path)?;
    let Some(dtype) = file.entry().dtype().filter(|dtype| dtype.is_float()) else {
        let (path, found) = (path.display(), file.entry().dtype_name());
        let message = format!("{path}: it holds {found}, not float16, float32 or float64");
        return Err(Error::new(ErrorKind::DType, message));
    };
    Ok((file, dtype))
}

fn multiply<T: Float>([a, b]: [Npy; 2], names: &str, path: &Path) -> Result<()> {
    let cpu = Device::cpu();
    let product = matmul(a.convert::<T>(&cpu)?, &b.convert::<T>(&cpu)?)
        .map_err(|error| Error::new(error.kind(), format!("{names}: {error}")))?;
    save_npy(path, &product)
}
