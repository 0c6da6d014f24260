//! A seed fixes the checkpoint's bytes, however the run went.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread;
use std::time::Instant;

use rand::Rng;
use safetensors::SafeTensors;
use tensor_rand::Generator;

use crate::{Folder, gzip, succeed, synthetic};

const OFFLOAD: &str = "--budget 1200000";

#[test]
fn the_bytes_depend_on_the_seed_and_not_on_threads_offload_or_the_form_of_the_data() {
    let folder = Folder::new();
    folder.write("excel.gz", gzip(&synthetic::csv(200).replace(',', ";").replace('\n', "\r\n")));
    let notes = succeed(&mut folder.command(&format!("--epochs 0 {OFFLOAD}"))).notes;
    assert!(notes.contains("offloaded") && !notes.contains(" 0 offloaded"), "{notes}");

    let expected = folder.trained("--epochs 4");
    let both = format!("--threads 2 {OFFLOAD}");
    for options in ["--threads 2", OFFLOAD, &both, "--data excel.gz"] {
        assert!(folder.trained(&format!("--epochs 4 {options}")) == expected, "{options}");
    }
    let other = folder.trained("--epochs 4 --seed 2");
    let [ours, other] = [&expected, &other].map(|bytes| SafeTensors::deserialize(bytes).unwrap());
    let [ours, other] = [ours, other].map(|file| file.tensor("layer2.weight").unwrap());
    assert_eq!(ours.shape(), [10, 256]);
    assert!(ours.data() != other.data());
}

#[test]
fn runs_that_are_killed_at_random_moments_end_as_one_that_never_stopped() {
    const EPOCHS: &str = "--epochs 60";
    let (folder, mut generator, mut kills) = (Folder::new(), Generator::new(1), 0);
    for options in ["", OFFLOAD, "--threads 2"].repeat(4) {
        let mut command = folder.command(&format!("{EPOCHS} --checkpoint killed {options}"));
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        let mut epochs = lines.filter(|line| line.starts_with("epoch "));
        // The time of one epoch and its save, so that the kill falls within the next on any machine.
        epochs.next();
        let start = Instant::now();
        epochs.next();
        thread::sleep(start.elapsed().mul_f64(f64::from(generator.next_u32() % 100) / 100.0));
        child.kill().unwrap();
        let status = child.wait().unwrap();
        assert!(cfg!(windows) || matches!(status.code(), None | Some(0)), "{status}");
        kills += usize::from(!status.success());
    }
    assert!(kills > 0);
    let last = succeed(&mut folder.command(&format!("{EPOCHS} --checkpoint killed")));
    assert!(last.notes.contains("resuming from killed"));
    assert!(folder.read("killed") == folder.trained(EPOCHS));
    if cfg!(target_os = "linux") {
        assert_eq!(folder.names("."), ["data.csv", "killed", "tensor"]);
    }
}

#[test]
fn a_checkpoint_that_does_not_fit_the_run_is_refused_and_left_alone() {
    let folder = Folder::new();
    let saved = folder.trained("--epochs 3 --seed 5");
    folder.write("saved", &saved);
    folder.write("cut", &saved[..saved.len() - 1]);
    folder.write("more.csv", synthetic::csv(210));
    folder.refuses("--checkpoint saved", "saved was trained with --seed 5, not 1");
    folder.refuses("--checkpoint saved --seed 5 --epochs 2", "at epoch 3, past --epochs 2");
    folder.refuses("--checkpoint saved --seed 5 --data more.csv", "trained on other images");
    folder.refuses("--checkpoint cut --seed 5", "cut");
    folder.refuses("--checkpoint data.csv", "data.csv");

    let finished = succeed(&mut folder.command("--checkpoint saved --seed 5 --epochs 3"));
    let whole = succeed(&mut folder.command("--seed 5 --epochs 3"));
    assert_eq!((finished.accuracy, finished.steps_per_s), (whole.accuracy, 0.0));
    assert!(folder.read("saved") == saved && folder.read("cut") == saved[..saved.len() - 1]);
    assert_eq!(folder.read("data.csv"), synthetic::csv(200).as_bytes());
}

#[cfg(unix)]
#[test]
fn saving_replaces_a_link_and_keeps_a_mode() {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = Folder::new();
    folder.write("real", folder.trained("--epochs 1"));
    fs::set_permissions(folder.path("real"), fs::Permissions::from_mode(0o600)).unwrap();
    symlink("real", folder.path("link")).unwrap();
    succeed(&mut folder.command("--checkpoint real --epochs 2"));
    succeed(&mut folder.command("--checkpoint link --epochs 3"));
    assert!(!folder.path("link").is_symlink());
    for (name, epochs) in [("real", "--epochs 2"), ("link", "--epochs 3")] {
        assert!(folder.read(name) == folder.trained(epochs), "{name}");
        assert_eq!(fs::metadata(folder.path(name)).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_convolutional_network_learns_and_resumes_to_the_same_bytes_on_other_threads() {
    let folder = Folder::new();
    folder.write("resumed", folder.trained("--model cnn --epochs 3"));
    let printed =
        succeed(&mut folder.command("--model cnn --epochs 12 --threads 3 --checkpoint resumed"));
    assert!(printed.accuracy > 0.9, "{}", printed.accuracy);
    assert!(folder.read("resumed") == folder.trained("--model cnn --epochs 12"));
    folder.refuses("--checkpoint resumed", "conv0.weight");
}
