//! The tiny models on a CUDA device.

use crate::logits::{FLOATS, QUANTISED, assert_matches};
use crate::printed;
use crate::tiny::Model;

const DEVICE: [&str; 2] = ["--device", "cuda:0"];

#[test]
#[ignore = "needs a CUDA device; `cargo xtask test --cuda-sim` and `--gpu` run it"]
fn logits_match_f64_for_few_tokens_and_for_many() {
    assert_matches(&Model::new("qwen3", &FLOATS), 5, &DEVICE, 1e-4);
    for tokens in [3, 18] {
        assert_matches(&Model::new("llama", &QUANTISED), tokens, &DEVICE, 1e-4);
    }
}

#[test]
#[ignore = "needs a CUDA device; `cargo xtask test --cuda-sim` and `--gpu` run it"]
fn prompts_that_are_served_together_get_the_answers_of_the_cpu() {
    let (model, args) = (
        Model::new("qwen2", &FLOATS),
        ["--temperature=0", "--tokens=3", "--parallel=2", "a", "the b", "c"],
    );
    assert_eq!(
        printed(&model.file, &[&DEVICE, &args[..]].concat(), ""),
        printed(&model.file, &args, "")
    );
}
