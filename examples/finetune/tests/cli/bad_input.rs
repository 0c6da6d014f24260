//! What is refused, and what the message names.

use std::process::Command;

use crate::folder::PROGRAM;
use crate::{Folder, table, tiny};

#[test]
fn a_fault_in_a_table_names_its_line() {
    let folder = Folder::new();
    for (text, line, cause) in [
        ("text,kind\ncat,is cat\n", 1, "no column named category or label"),
        ("text,label\ncat,is cat\ndog,is bird\n", 3, "no label \"is bird\""),
        ("text,label\ncat,is cat\n\n ,is dog\n", 4, "the text is empty"),
        ("text,label\ncat, sat,is cat\n", 2, "3 cells"),
    ] {
        folder.write("b.csv", text);
        let message = folder.refuses("", cause);
        assert!(message.contains(&format!("b.csv: line {line}")), "{message}");
    }
}

#[test]
fn a_checkpoint_of_another_run_is_refused_and_left_whole() {
    let folder = Folder::new();
    folder.succeeds("--steps 1 --lora 2 --checkpoint old");
    let (bytes, options) = (folder.read("old"), "--steps 2 --lora 2 --checkpoint old");
    folder.refuses(&format!("{options} --seed 2"), "old");
    folder.refuses(&format!("{options} --batch 2"), "--batch 16, and this run 2");
    folder.refuses("--lora 3 --checkpoint old", "--lora 2, and this run 3");
    folder.write("a.csv", table() + "cat,is cat\n");
    folder.refuses(options, "--train 44 rows");
    folder.write("a.csv", table());
    let mut other = tiny::Model::new();
    let mut config = other.config.clone();
    config["num_attention_heads"] = 2.into();
    folder.write("config.json", config.to_string());
    folder.refuses(options, "has config.json");
    other.tensors.get_mut("embeddings.LayerNorm.bias").unwrap().1[0] += 1.0;
    other.files().into_iter().for_each(|(name, bytes)| folder.write(name, bytes));
    folder.refuses(options, "other frozen weights");
    assert!(folder.read("old") == bytes);
}

#[test]
fn a_path_that_cannot_be_written_or_would_replace_another_file_is_refused_before_training() {
    let folder = Folder::new();
    for (options, cause) in [
        ("--out .", "would replace the file of --model"),
        ("--logits ./b.csv", "would replace the file of --test"),
        ("--checkpoint x --logits x", "would replace the file of --checkpoint"),
        ("--out out --checkpoint out/model.safetensors", "would replace the file of --out"),
        ("--logits nowhere/x", "its folder does not exist"),
        ("--checkpoint new/", "it is a folder"),
    ] {
        assert!(!folder.refuses(options, cause).contains("loss"));
    }
    folder.succeeds("--steps 0 --out new --checkpoint new/run");
    assert!(!folder.read("new/run").is_empty());
}

#[test]
fn a_launcher_whose_other_processes_cannot_be_joined_is_refused() {
    for variable in ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"] {
        let output = Command::new(PROGRAM).env(variable, "2").arg("--help").output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && message.contains("2 processes were launched"),
            "{message}"
        );
    }
}
