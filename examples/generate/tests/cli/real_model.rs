//! The default model, which is downloaded and quantised.

use crate::{program, stderr};

#[test]
#[ignore = "downloads the model; `cargo xtask test --model` runs it"]
fn the_default_model_knows_a_capital() {
    let output = program()
        .args(["--temperature=0", "--tokens=12", "What is the capital of France?"])
        .output()
        .unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "The capital of France is Paris.\n",
        "{}",
        stderr(&output)
    );
}
