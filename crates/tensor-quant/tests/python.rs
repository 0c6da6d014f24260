//! Values and blocks against Python's `gguf`.

use std::fs;
use std::process::Command;

use tensor_core::{Device, Result, Tensor};
use tensor_quant::{Format, dequantize, from_blocks, quantize};
use tensor_testkit::blocks;

/// Reads blocks, or floats that it quantises, and writes what the blocks stand for.
const PEER: &str = "
import sys, gguf, numpy as np
kind, path = gguf.GGMLQuantizationType[sys.argv[1]], sys.argv[3]
data = np.fromfile(path, np.uint8)
if sys.argv[2] == 'floats':
    data = gguf.quants.quantize(data.view(np.float32), kind)
gguf.quants.dequantize(data, kind).tofile(path)
";
const SHAPE: [usize; 2] = [768, 37];

fn theirs(format: Format, what: &str, bytes: &[u8]) -> Vec<u32> {
    let python = std::env::var_os("TENSOR_TEST_PYTHON").expect("TENSOR_TEST_PYTHON is not set");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    assert!(
        Command::new(python)
            .args(["-c", PEER, format.name(), what])
            .arg(file.path())
            .status()
            .unwrap()
            .success()
    );
    fs::read(&file).unwrap().as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)).collect()
}

fn by_column(matrix: Tensor<f32>) -> Result<Vec<u32>> {
    Ok(matrix.t().to_vec()?.into_iter().map(f32::to_bits).collect())
}

#[test]
#[ignore = "needs Python: cargo xtask test --python"]
fn dequantised_values_have_the_bits_of_python() -> Result<()> {
    for &format in Format::ALL {
        // The second scales are denormal in f16.
        let halves =
            [0.3, 1e-6].map(|scale| blocks::random(format.name(), 768 * 37, scale, None, 3));
        for bytes in halves {
            let ours =
                by_column(dequantize(&from_blocks(&Device::cpu(), format, SHAPE, &bytes)?)?)?;
            assert!(ours == theirs(format, "blocks", &bytes), "{format}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs Python: cargo xtask test --python"]
fn quantising_gives_the_blocks_of_python() -> Result<()> {
    let value = |at: &[usize]| match at[0] % 3 {
        0 => ((at[0] * 768 + at[1]) as f32).sin() * at[0] as f32,
        // Many of these are ties.
        _ => (at[1] * 37 % 509) as f32 / 2.0 - 127.0,
    };
    let columns = Tensor::from_fn(&Device::cpu(), [SHAPE[1], SHAPE[0]], value)?;
    // ggml takes -0 as 0, but Python gives a block of zeros a scale whose sign follows the first. So only we get -0.
    let bytes = Vec::from_iter(columns.as_slice()?.iter().flat_map(|x| (x + 0.0).to_le_bytes()));
    for format in [Format::Q8_0, Format::Q4_0] {
        let ours = by_column(dequantize(&quantize(columns.t(), format)?)?)?;
        assert!(ours == theirs(format, "floats", &bytes), "{format}");
    }
    Ok(())
}
