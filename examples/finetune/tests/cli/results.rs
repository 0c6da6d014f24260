//! What a run learns, saves and exports.

use serde_json::{Value, json};
use tensor_io::Safetensors;

use crate::{Folder, assert_close, table, tiny};

#[test]
fn it_learns_in_full_and_with_adapters_and_exports_the_same_names() {
    let folder = Folder::new();
    let names = ["", "--lora 4"].map(|mode| {
        let printed = folder.succeeds(&format!("--batch 4 --epochs 30 --out out {mode}"));
        assert!(printed.lines().last().unwrap().starts_with("accuracy=1.000 "), "{printed}");
        let file = Safetensors::open(folder.0.path().join("out/model.safetensors")).unwrap();
        Vec::from_iter(file.entries().map(|entry| entry.name().to_string()))
    });
    assert!(names[0] == names[1] && names[0].contains(&"classifier.weight".into()));
    let config: Value = serde_json::from_slice(&folder.read("out/config.json")).unwrap();
    assert_eq!(config["id2label"], json!({ "0": "is cat", "1": "is dog" }));
}

#[test]
fn a_budget_threads_and_resuming_change_no_byte() {
    let folder = Folder::new();
    for mode in ["--batch 4", "--batch 4 --lora 2", "--batch 3 --accumulate 2"] {
        let want = folder.checkpoint(&format!("{mode} --steps 14 --threads 1"));
        let budget = folder.least_budget(&format!("{mode} --threads 2"));
        let tight = format!("{mode} --budget {budget} --threads 2");
        folder.refuses(&format!("{mode} --budget {} --threads 2", budget - 1), "least");
        assert!(
            !folder
                .succeeds(&format!("{tight} --steps 5 --checkpoint new"))
                .contains("offload_bytes=0")
        );
        assert!(folder.checkpoint(&format!("{tight} --steps 14")) == want, "{mode}");
    }
}

#[test]
fn without_dropout_accumulating_agrees_with_one_large_batch() {
    let (folder, mut config) = (Folder::new(), tiny::Model::new().config);
    config["hidden_dropout_prob"] = json!(0.0);
    folder.write("config.json", config.to_string());
    let want = folder.logits("--steps 6 --batch 12");
    assert_close(&folder.logits("--steps 6 --batch 4 --accumulate 3"), &want, 1e-6);
    assert!(want != folder.logits("--steps 5 --batch 12"));
}

#[test]
fn a_table_as_a_spreadsheet_saves_it_trains_as_a_clean_one_does() {
    let folder = Folder::new();
    let want = folder.checkpoint("--steps 2");
    folder.write(
        "a.csv",
        format!(
            "\u{feff}{};\r\n",
            table().replace("text,category", "Text,Label").replace(',', ";").replace('\n', "\r\n")
        ),
    );
    assert!(folder.checkpoint("--steps 2") == want);
}

#[test]
fn labels_that_are_numbers_go_by_their_value() {
    let folder = Folder::new();
    for name in ["a.csv", "b.csv"] {
        folder.write(name, "text,label\ncat,10\ndog,9\n");
    }
    folder.succeeds("--steps 1 --out out");
    let config: Value = serde_json::from_slice(&folder.read("out/config.json")).unwrap();
    assert_eq!(config["label2id"], json!({ "9": 0, "10": 1 }));
}
