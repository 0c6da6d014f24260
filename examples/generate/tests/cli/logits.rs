//! `--logits` against the model in f64, and `--bench`.

use crate::tiny::{Model, WORDS};
use crate::{logits, reference, run_on, stderr};

pub const FLOATS: [&str; 3] = ["F16", "F32", "BF16"];
pub const QUANTISED: [&str; 8] = ["Q6_K", "Q4_0", "Q4_K", "Q8_0", "Q4_1", "Q5_K", "Q5_0", "Q5_1"];

/// Checks that the root mean square of the error is at most this share of the logits'.
#[track_caller]
pub fn assert_matches(model: &Model, tokens: usize, args: &[&str], share: f64) {
    let ids = Vec::from_iter((0..tokens).map(|i| (i * 97 % WORDS) as i64));
    let (ours, exact) = (logits(&model.file, &ids, args), reference::logits(model, &ids));
    let error: f64 =
        ours.iter().zip(&exact).map(|(&ours, exact)| (f64::from(ours) - exact).powi(2)).sum();
    let error = (error / exact.iter().map(|x| x * x).sum::<f64>()).sqrt();
    assert!(error <= share, "{}: the error is {error}", model.architecture);
}

#[test]
fn each_architecture_matches_f64_over_several_steps() {
    for architecture in ["llama", "qwen2", "qwen3"] {
        assert_matches(&Model::new(architecture, &FLOATS), 150, &["--threads", "2"], 1e-4);
    }
}

#[test]
fn quantised_models_match_f64_but_for_the_rounding_of_activations() {
    for architecture in ["llama", "qwen3"] {
        assert_matches(&Model::new(architecture, &QUANTISED), 12, &[], 0.04);
    }
}

#[test]
fn the_benchmark_says_its_bytes_and_then_its_figures() {
    let model = Model::new("llama", &["Q8_0"]).file.to_bytes();
    let (output, _) = run_on(&model, &[], &["--bench", "140,3", "--parallel", "2"], "");
    let text = stderr(&output);
    let names = Vec::from_iter(text.split_whitespace().map(|word| word.split_once('=').unwrap().0));
    let all = "weights_mib cache_mib work_mib slots context prefill_per_s decode_per_s first_token_s peak_rss_mib";
    assert!(names.join(" ") == all && text.contains("slots=2 context=143"), "{text}");
}
