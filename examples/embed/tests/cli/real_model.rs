//! all-MiniLM-L6-v2 against ONNX Runtime. `docs/embed.md` says how the values are made.

use std::fs;
use std::path::Path;

use crate::{assert_close, program, read_rows, same_for_any_sharing};

#[test]
#[ignore = "downloads the model; `cargo xtask test --model` runs it"]
fn the_real_model_matches_onnx_runtime_with_the_same_bits_for_any_sharing() {
    let oracle = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/oracle");
    let rows = same_for_any_sharing(program, &fs::read(oracle.join("lines.txt")).unwrap());
    let expected = read_rows(&oracle.join("expected.npy"));
    assert_eq!(rows.len(), expected.len());
    for (index, (row, expected)) in rows.iter().zip(&expected).enumerate() {
        assert_close(row, expected, &format!("line {}", index + 1));
    }
}
