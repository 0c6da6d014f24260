//! Runs `with_numpy.py` on this package's shared library.

mod python {
    use std::env::{self, consts};
    use std::process::Command;

    fn run(class: &str) {
        let python = env::var_os("TENSOR_TEST_PYTHON")
            .expect("TENSOR_TEST_PYTHON names a Python that has NumPy 2.3 or later");
        let name = format!("{}dlpack_bridge{}", consts::DLL_PREFIX, consts::DLL_SUFFIX);
        let output = Command::new(python)
            .args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/with_numpy.py"), class])
            .env("DLPACK_BRIDGE", env::current_exe().unwrap().with_file_name(name))
            .output()
            .expect("TENSOR_TEST_PYTHON can be started");
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !log.contains("Ran 0 "), "{}\n{log}", output.status);
    }

    #[test]
    #[ignore = "needs Python: cargo xtask test --python"]
    fn numpy_takes_our_tensors() {
        run("Exports");
    }

    #[test]
    #[ignore = "needs Python: cargo xtask test --python"]
    fn we_view_numpys_arrays() {
        run("Imports");
    }
}
