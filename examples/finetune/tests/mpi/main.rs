//! Runs the program under `mpirun`, on a tiny model.

#[path = "../cli/folder.rs"]
#[allow(dead_code, reason = "the other tests use the rest")]
mod folder;

use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use folder::{Folder, PROGRAM, arguments, table};
use tensor_testkit::mpi::{is_mpich, mpirun};

impl Folder {
    /// A job with a rank for each of the `options`. Each rank first leaves its process's number in a file.
    fn job(&self, options: &[impl AsRef<str>]) -> Command {
        let mut command = mpirun();
        for (rank, options) in options.iter().enumerate() {
            let script = format!(
                "echo $$ > pid{rank}; exec \"$0\" {}",
                arguments(options.as_ref()).join(" ")
            );
            command.args((rank > 0).then_some(":")).args(["-n", "1", "sh", "-c", &script, PROGRAM]);
        }
        self.enter(&mut command);
        command
    }

    /// Returns what the job prints.
    #[track_caller]
    fn succeeds_on(&self, ranks: usize, options: &str) -> String {
        let output = self.job(&vec![options; ranks]).output().unwrap();
        assert!(output.status.success(), "{options} on {ranks}: {}", printed(&output));
        printed(&output)
    }

    fn checkpoint_on(&self, ranks: usize, options: &str) -> Vec<u8> {
        self.succeeds_on(ranks, &format!("{options} --checkpoint new"));
        self.take("new")
    }
}

fn printed(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stderr[..], &output.stdout].concat()).into()
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn the_checkpoint_has_the_same_bytes_on_any_number_of_ranks_and_after_resuming_on_another() {
    let folder = Folder::new();
    // An epoch ends with a short step, and in the last mode only one rank has a micro-batch.
    for mode in ["--batch 3 --accumulate 4", "--batch 2 --accumulate 5 --lora 2", "--batch 8"] {
        let all = format!("{mode} --steps 11 --logits logits.npy --out out");
        let others = || ["logits.npy", "out/model.safetensors"].map(|name| folder.take(name));
        let want = (folder.checkpoint_on(1, &all), others());
        for ranks in 2..=4 {
            assert!((folder.checkpoint_on(ranks, &all), others()) == want, "{mode} on {ranks}");
        }
        for (ranks, steps) in [(3, 2), (1, 5), (4, 7)] {
            folder.succeeds_on(ranks, &format!("{mode} --steps {steps} --checkpoint new"));
        }
        assert!(folder.checkpoint_on(2, &all) == want.0, "{mode}, resumed");
    }
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn the_least_budget_works_and_only_rank_0_prints() {
    let (folder, mode) = (Folder::new(), "--batch 3 --accumulate 3 --steps 6");
    let refusal = printed(&folder.job(&[&format!("{mode} --budget 1000"); 3]).output().unwrap());
    let tight = format!("{mode} --budget {}", folder::least_budget_in(&refusal));
    let text = folder.succeeds_on(3, &format!("{tight} --checkpoint new"));
    for (words, count) in [("accuracy=", 1), ("context_bytes=", 1), ("offload_bytes=0", 0)] {
        assert_eq!(text.matches(words).count(), count, "{text}");
    }
    assert!(folder.take("new") == folder.checkpoint_on(1, mode));
    assert_eq!(folder.succeeds_on(2, "--help").matches("Usage:").count(), 1);
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn ranks_with_other_data_or_settings_are_refused_at_the_start() {
    let folder = Folder::new();
    folder.write("other.csv", table().replacen("sat", "ran", 1));
    folder.write("bad.csv", table().replacen("is dog", "is bird", 1));
    for (options, words) in [
        ("--seed 2", "rank 1: it differs from rank 0: --seed is 2 and not 1"),
        ("--steps 3", "--steps is 3 and not unset"),
        ("--out out", "--out is set and not unset"),
        ("--train other.csv", "--train is 44 rows, "),
        ("--test bad.csv", "rank 1: bad.csv: line 3"),
        ("--model none", "rank 1: "),
        ("--mistake", "unexpected argument '--mistake'"),
    ] {
        let each = ["", options].map(|own| format!("--checkpoint new {own}"));
        let output = folder.job(&each).output().unwrap();
        let text = printed(&output);
        assert!(output.status.code() == Some(1) && text.matches(words).count() == 1, "{text}");
        assert!(!folder.0.path().join("new").exists());
    }
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn a_killed_rank_ends_the_job_and_leaves_the_last_checkpoint_whole() {
    let (folder, mode) = (Folder::new(), "--batch 8 --accumulate 3");
    for victim in [0, 2] {
        let mut job = folder.job(&[&format!("{mode} --epochs 1000000 --checkpoint new"); 3]);
        let mut job = job.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let file = folder.0.path().join("new");
        while !file.exists() && job.try_wait().unwrap().is_none() {
            thread::sleep(Duration::from_millis(10));
        }
        let pids =
            [0, 1, 2].map(|rank| String::from_utf8(folder.take(&format!("pid{rank}"))).unwrap());
        let kill =
            Command::new("sh").arg("-c").arg(format!("kill -KILL {}", pids[victim])).status();
        let status = job.wait().unwrap();
        assert!(
            kill.unwrap().success() && !status.success() && status.code() != Some(124),
            "{status}"
        );
        let runs = |pid: &String| {
            fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
                .is_ok_and(|x| !x.contains(") Z "))
        };
        let start = Instant::now();
        while pids.iter().any(runs) {
            assert!(start.elapsed() < Duration::from_secs(60), "a rank outlives the job");
            thread::sleep(Duration::from_millis(10));
        }
        let steps = tensor_io::Safetensors::open(&file).unwrap().metadata()["steps"].parse::<u64>();
        let later = format!("{mode} --steps {}", steps.unwrap() + 3);
        assert!(folder.checkpoint_on(2, &later) == folder.checkpoint_on(1, &later));
    }
}

#[test]
#[ignore = "needs MPI and network namespaces; `cargo xtask test --mpi` runs it"]
fn it_runs_over_tcp_between_two_network_namespaces() {
    let (folder, mode) = (Folder::new(), "--batch 3 --accumulate 4 --steps 40");
    let mut command = Command::new("timeout");
    command.args([
        "--kill-after=10",
        "300",
        "unshare",
        "--map-root-user",
        "--mount",
        "--net",
        "--uts",
    ]);
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mpi/two_hosts.sh"));
    command.args([if is_mpich() { "mpich" } else { "openmpi" }, PROGRAM]);
    command.args(arguments(&format!("{mode} --checkpoint new")));
    let output = folder.enter(&mut command).output().unwrap();
    let text = printed(&output);
    assert!(output.status.success(), "{text}");

    let checkpoint = folder.take("new");
    assert!(checkpoint == folder.checkpoint_on(1, mode));
    // A third of the file is the parameters, and each step brings half of those.
    let received: usize = text.split("received=").last().unwrap().trim().parse().unwrap();
    assert!(received > 40 * checkpoint.len() / 8, "{received} of {}", checkpoint.len());
}

#[test]
#[ignore = "needs MPI and the CUDA simulator; `cargo xtask test --mpi` runs it"]
fn ranks_on_cuda_give_the_bytes_of_one_process() {
    let (folder, mode) = (Folder::new(), "--batch 2 --accumulate 3 --steps 2 --device cuda:0");
    folder.write("b.csv", "text,label\nthe cat sat,is cat\ndog,is dog\n");
    assert!(folder.checkpoint_on(1, mode) == folder.checkpoint_on(2, mode));
}
