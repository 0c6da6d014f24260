//! Training on a CUDA device.

use crate::{Folder, succeed};

fn follows_the_cpu(folder: &Folder, model: &str) {
    let [cpu, cuda] = ["cpu", "cuda:0"].map(|device| {
        let options = format!("--model {model} --epochs 2 --device {device} --checkpoint {device}");
        let notes = succeed(&mut folder.command(&options)).notes;
        let losses =
            notes.lines().filter_map(|line| line.strip_prefix("epoch ")?.split_once("loss "));
        Vec::from_iter(losses.map(|(_, loss)| loss.parse::<f64>().unwrap()))
    });
    assert_eq!(cuda.len(), 2);
    assert!(cpu.iter().zip(&cuda).all(|(a, b)| (a - b).abs() < 1e-4), "{cpu:?} {cuda:?}");
}

#[test]
#[ignore = "needs a CUDA device; `cargo xtask test --cuda-sim` and `--gpu` run it"]
fn a_convolutional_networks_losses_follow_the_cpus() {
    let folder = Folder::new();
    folder.write("data.csv", crate::synthetic::csv(10));
    follows_the_cpu(&folder, "cnn");
}

#[test]
#[ignore = "needs a CUDA device; `cargo xtask test --cuda-sim` and `--gpu` run it"]
fn the_losses_follow_the_cpus_and_offloading_or_resuming_changes_no_bit() {
    let folder = Folder::new();
    follows_the_cpu(&folder, "mlp");

    folder.write("resumed", folder.trained("--epochs 1 --device cuda:0"));
    // A product's 4 MiB of work memory leaves room for half of the rest.
    let options = "--epochs 2 --device cuda:0 --checkpoint resumed --budget 5000000";
    assert!(!succeed(&mut folder.command(options)).notes.contains(" 0 offloaded"));
    assert!(folder.read("resumed") == folder.read("cuda:0"));
}
