//! Files that Python's `gguf` package writes, through `gguf_peer.py`.

use std::process::Command;

use tensor_core::{ErrorKind, Result};
use tensor_io::{Gguf, GgufArray, GgufStrings, GgufValue};

use crate::assert_fails;
use crate::lazy::bytes_of;

#[test]
#[ignore = "needs Python: cargo xtask test --python"]
fn we_read_what_they_write() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let python = std::env::var_os("TENSOR_TEST_PYTHON").expect("TENSOR_TEST_PYTHON is not set");
    let mut write = Command::new(python);
    write.args(["-c", include_str!("gguf_peer.py")]).arg(folder.path());
    assert!(write.status().unwrap().success());
    for name in ["whole.gguf", "aligned.gguf", "split-00002-of-00003.gguf"] {
        let gguf = Gguf::open(folder.path().join(name))?;
        for key in "uint8 int8 uint16 int16 uint32 int32 uint64 int64".split(' ') {
            assert_eq!(gguf.get::<usize>(key)?, 100);
        }
        let scalars = (gguf.get("float32")?, gguf.get("float64")?, gguf.get("bool")?);
        assert_eq!(scalars, (0.5f32, 0.1f64, true));
        assert_eq!(Vec::from_iter(gguf.get::<&GgufStrings>("tokens")?.iter()), ["a", "é▁"]);
        assert_eq!(gguf.get::<&[f32]>("scores")?, [0.5, -1.0]);
        let nested = GgufArray::Array(vec![GgufArray::I32(vec![1, 2]), GgufArray::I32(vec![3])]);
        assert_eq!(gguf.metadata()["nested"], GgufValue::Array(nested));
        assert!(gguf.entries().len() >= 33);
        for entry in gguf.entries() {
            assert_eq!(entry.name(), format!("{} {:?}", entry.dtype_name(), entry.shape()));
            if entry.dtype_name() != "I16" {
                let bytes = bytes_of(&gguf.lazy(entry.name())?)?;
                assert!(bytes.iter().enumerate().all(|(at, &x)| usize::from(x) == at % 251));
            }
        }
    }
    assert_fails(Gguf::open(folder.path().join("big.gguf")), ErrorKind::Format, &["big-endian"]);
    Ok(())
}
