//! Fine-tuning on a CUDA device.

use crate::{Folder, assert_close};

#[test]
#[ignore = "needs a CUDA device; `cargo xtask test --cuda-sim` and `--gpu` run it"]
fn steps_with_accumulation_follow_the_cpus() {
    let folder = Folder::new();
    folder.write("b.csv", "text,label\nthe cat sat,is cat\ndog,is dog\n");
    for mode in ["", "--lora 2"] {
        let on = |device: &str, steps: u32| {
            folder.logits(&format!(
                "--steps {steps} --batch 2 --accumulate 2 --device {device} {mode}"
            ))
        };
        let (before, after) = (on("cpu", 0), on("cpu", 2));
        assert!(before.iter().zip(&after).any(|(a, b)| (a - b).abs() > 1e-4));
        assert_close(&on("cuda:0", 2), &after, 1e-5);
    }
}
