//! The tiny model on a CUDA device.

use crate::recipe::assert_every_pooling_matches;
use crate::results::words;
use crate::tiny::Model;
use crate::{assert_close, embeddings, reference, with_model};

#[test]
#[ignore = "needs a CUDA device; `cargo xtask test --cuda-sim` and `--gpu` run it"]
fn each_line_matches_the_f64_reference_with_the_same_bits_for_any_workers() {
    let model = Model::new();
    let folder = model.save();
    let texts = [0, 1, 31, 254, 5, 70].map(words);
    let input: String = texts.iter().map(|text| text.join(" ") + "\n").collect();
    let [alone, together] = ["1", "3"].map(|workers| {
        embeddings(with_model(&folder).args(["--device", "cuda:0", "--workers", workers]), &input)
    });
    assert_eq!(alone.len(), texts.len());
    for (row, text) in alone.iter().zip(&texts) {
        assert_close(row, &reference::embed(&model, text), &format!("{} words", text.len()));
    }
    assert_eq!(alone, together);
}

#[test]
#[ignore = "needs a CUDA device; `cargo xtask test --cuda-sim` and `--gpu` run it"]
fn every_pooling_matches_the_f64_reference() {
    assert_every_pooling_matches("cuda:0");
}
