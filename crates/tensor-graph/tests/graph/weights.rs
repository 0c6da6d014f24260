//! Constants that come packed, quantised or in a file, and that are stored once.

use std::fs;

use tempfile::TempDir;
use tensor_blas::{PackedWeights, matmul};
use tensor_core::{AsView, Device, LazyTensor, Result, Tensor, View, bf16};
use tensor_graph::{Compiler, ConstantData, Dim, Module};
use tensor_io::{Safetensors, SafetensorsWriter};
use tensor_testkit::TestDevice;

use crate::{call, counting, cpu, module_of};

/// A language model's two ends: `y` is the rows of `table` at `ids`, times the whole of it.
fn tied(table: impl Into<ConstantData>, is_transposed: bool) -> Result<Module> {
    let mut module = Module::new();
    let (ids, table) = (
        module.placeholder::<i32>("ids", [Dim::symbol("len", 4)?])?,
        module.constant("table", table)?,
    );
    // The rows are gathered by a function that is compiled before the product's.
    let f = module.function("rows")?;
    let table = if is_transposed { f.t(table)? } else { table };
    let rows = f.gather(table, 0, ids)?;
    f.output("y", rows)?;
    let f = module.function("logits")?;
    f.output("y", f.linear(rows, table, None)?)?;
    Ok(module)
}

/// Checks both functions against eager ops on `table` and `weights`, and gives the bytes of the constants.
fn check_tied(
    module: Module,
    compiler: Compiler,
    device: &Device,
    table: View<'_, f32>,
    weights: &PackedWeights,
) -> Result<usize> {
    let (input, program) = (module.find("ids")?, compiler.consume(module, device)?);
    let (mut context, ids) = (program.context()?, View::from_slice([3], &[69, 0, -3])?);
    context.bind(input, ids)?;
    let rows = tensor_ops::gather(table, 0, ids)?;
    assert_eq!(context.run("rows")?.get::<f32>("y")?.to_vec()?, rows.to_vec()?);
    assert_eq!(
        context.run("logits")?.get::<f32>("y")?.to_vec()?,
        matmul(&rows, weights)?.to_vec()?
    );
    context.bind(input, View::from_slice([1], &[70])?)?;
    let error = context.run("logits").unwrap_err().to_string();
    assert!(error.ends_with("(gather): index 70 is not in axis 0 of [70, 64]"), "{error}");
    Ok(program.constant_bytes())
}

fn saved(tensor: impl AsView) -> Result<(TempDir, LazyTensor)> {
    let folder = tempfile::tempdir().unwrap();
    SafetensorsWriter::new()
        .add("w", tensor.as_view())?
        .save(folder.path().join("w.safetensors"))?;
    let lazy = Safetensors::open(folder.path().join("w.safetensors"))?.lazy("w")?;
    Ok((folder, lazy))
}

#[test]
fn a_tied_embedding_is_held_once_whatever_it_is_made_from() -> Result<()> {
    let table = counting(&cpu(1), &[70, 64], 0)?;
    let (packed, (_folder, lazy)) = (PackedWeights::new(table.t())?, saved(&table)?);
    for device in [cpu(2), Device::clone(&TestDevice::new())] {
        for module in
            [tied(table.clone(), false)?, tied(lazy.clone(), false)?, tied(packed.clone(), true)?]
        {
            assert_eq!(
                check_tied(module, Compiler::new(), &device, table.view(), &packed)?,
                packed.bytes()
            );
        }
    }
    Ok(())
}

#[test]
fn a_matrix_is_packed_from_its_file_in_pieces_in_either_orientation() -> Result<()> {
    let [rows, columns] = [1100, 1000];
    let w = Tensor::from_fn(&cpu(1), [rows, columns], |at| {
        bf16::from_f32(((at[0] * 7 + at[1] * 3) % 11) as f32)
    })?;
    let (_folder, lazy) = saved(&w)?;
    for (range, transposes) in
        [(0..rows, true), (0..rows, false), (5..1005, true), (99..100, false), (7..9, true)]
    {
        let part = w.slice(0, range.clone())?;
        let part = if transposes { part.t() } else { part };
        let (module, x) = module_of([part.shape()[0]], |f, x| {
            let w = f.slice(f.constant("w", lazy.clone())?, 0, range.start, range.end)?;
            f.matmul(x, if transposes { f.t(w)? } else { w })
        })?;
        let (device, input) =
            (cpu(2), Vec::from_iter((0..part.shape()[0]).map(|i| (i % 5) as f32)));
        let program = module.into_program(&device)?;
        let (peak, held) = (device.stats().peak_bytes, program.constant_bytes());
        assert!(
            held <= PackedWeights::new(part)?.bytes() && peak <= held + (600 << 10),
            "{peak} for {held}"
        );
        let want = matmul(View::from_slice([input.len()], &input)?, part)?.to_vec()?;
        assert_eq!(call(&mut program.context()?, "f", x, &input)?, want, "{range:?}, {transposes}");
    }
    Ok(())
}

#[test]
fn a_tensor_in_a_file_is_folded_and_shared_and_is_refused_once_the_file_has_changed() -> Result<()>
{
    let (folder, lazy) = saved(View::from_slice([2], &[1.0f32, 2.0])?)?;
    let (module, x) = module_of([2], |f, x| {
        let (a, b) = (f.constant("a", lazy.clone())?, f.constant("b", lazy.clone())?);
        f.add(f.mul(f.add(x, a)?, b)?, f.neg(a)?)
    })?;
    let program = module.compile(&cpu(1))?;
    assert_eq!(program.constant_bytes(), 16, "the tensor once, and its negation");
    assert_eq!(call(&mut program.context()?, "f", x, &[1.0, 1.0])?, [1.0, 4.0]);
    drop(program);
    fs::write(folder.path().join("w.safetensors"), "short").unwrap();
    let error = module.compile(&cpu(1)).unwrap_err().to_string();
    assert!(error.contains("w.safetensors: tensor \"w\": the file has changed"), "{error}");
    Ok(())
}

#[cfg(feature = "quant")]
mod quantised {
    use tensor_core::ErrorKind;
    use tensor_graph::Pass;
    use tensor_io::Gguf;
    use tensor_quant::{Format, from_blocks};
    use tensor_testkit::blocks;
    use tensor_testkit::gguf::{self, GgufFile};

    use super::*;

    fn file(bytes: &[u8]) -> Result<(TempDir, Gguf)> {
        let folder = tempfile::tempdir().unwrap();
        let file = GgufFile::new().tensor("w", &[70, 64], gguf::Q5_1, bytes).tensor(
            "q2",
            &[1, 256],
            10,
            [0; 84],
        );
        file.tensor("vector", &[32], gguf::Q8_0, [0; 34]).save(folder.path().join("w.gguf"));
        let file = Gguf::open(folder.path().join("w.gguf"))?;
        Ok((folder, file))
    }

    #[test]
    fn products_and_gathers_keep_them_quantised_and_other_ops_get_their_values() -> Result<()> {
        let bytes = blocks::random("Q5_1", 70 * 64, 0.1, None, 0);
        let (values, (_folder, file)) = (blocks::values("Q5_1", &bytes), file(&bytes)?);
        let (table, packed) = (
            View::from_slice([70, 64], &values)?,
            from_blocks(&cpu(1), Format::Q5_1, [64, 70], &bytes)?,
        );
        for compiler in [Compiler::new(), Compiler::new().passes(&[Pass::Views])] {
            for module in [tied(file.lazy("w")?, false)?, tied(packed.clone(), true)?] {
                assert_eq!(
                    check_tied(module, compiler.clone(), &cpu(2), table, &packed)?,
                    packed.bytes()
                );
            }
        }
        let (module, x) = module_of([64], |f, x| {
            let (w, transposed) =
                (f.constant("w", file.lazy("w")?)?, f.constant("t", packed.clone())?);
            f.add(f.add(x, f.select(w, 0, 3)?)?, f.select(transposed, 1, 3)?)
        })?;
        let want = Vec::from_iter(values[192..256].iter().map(|x| x + x));
        assert_eq!(call(&mut module.compile(&cpu(1))?.context()?, "f", x, &[0.0; 64])?, want);
        Ok(())
    }

    #[test]
    fn a_format_a_shape_or_a_device_that_cannot_be_used_is_named() -> Result<()> {
        let (_folder, file) = file(&[0; 70 * 48])?;
        for (name, cause) in
            [("q2", "the format Q2_K is not supported"), ("vector", "not a quantised matrix")]
        {
            let error = Module::new().constant(name, file.lazy(name)?).unwrap_err().to_string();
            assert!(
                error.contains(&format!("w.gguf: tensor {name:?}")) && error.contains(cause),
                "{error}"
            );
        }
        let error = tied(file.lazy("w")?, false)?.compile(&TestDevice::new()).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unsupported
                && error.to_string().contains("quantised weights"),
            "{error}"
        );
        Ok(())
    }
}
