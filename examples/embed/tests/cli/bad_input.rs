//! Each failure is explained, and leaves an existing output file as it was.

use std::fs;

use safetensors::Dtype;
use serde_json::json;

use crate::tiny::{HIDDEN, Model};
use crate::{assert_fails, run, stderr, with_model};

const KEY: &str = "encoder.layer.1.attention.self.key.weight";

#[track_caller]
fn assert_model_fails(change: impl FnOnce(&mut Model), file: &str, parts: &[&str]) {
    let mut model = Model::new();
    change(&mut model);
    let folder = model.save();
    let path = folder.path().join(file);
    assert_fails(&mut with_model(&folder), "cat", &[parts, &[path.to_str().unwrap()]].concat());
}

#[test]
fn a_missing_empty_or_truncated_file_is_named() {
    let model = Model::new();
    for (name, bytes) in model.files() {
        let folder = model.save();
        let path = folder.path().join(name);
        for kept in [0, bytes.len() / 2, bytes.len() - 1] {
            fs::write(&path, &bytes[..kept]).unwrap();
            let tensor = if kept > 0 && name == "model.safetensors" { "tensor \"e" } else { "" };
            assert_fails(&mut with_model(&folder), "cat", &[path.to_str().unwrap(), tensor]);
        }
        fs::remove_file(&path).unwrap();
        assert_fails(&mut with_model(&folder), "cat", &[path.to_str().unwrap()]);
        assert_fails(&mut with_model(&path), "cat", &[path.to_str().unwrap(), "not a folder"]);
    }
}

#[test]
fn a_missing_or_misshapen_tensor_is_named() {
    let file = "model.safetensors";
    assert_model_fails(|model| _ = model.tensors.remove(KEY), file, &[KEY]);
    let reshape = |model: &mut Model| model.tensors.get_mut(KEY).unwrap().0 = vec![21, 84];
    assert_model_fails(reshape, file, &[KEY, "[21, 84]", "[42, 42]"]);
    assert_model_fails(|model| model.dtype = Dtype::I8, file, &["word_embeddings", "I8"]);
}

#[test]
fn a_config_that_does_not_fit_is_explained() {
    let cases = [
        ("model_type", json!("mpnet"), "config.json", "mpnet"),
        ("num_attention_heads", json!(0), "config.json", "num_attention_heads is 0"),
        ("num_attention_heads", json!(5), "config.json", "42 is not a multiple"),
        ("hidden_act", json!("mish"), "config.json", "mish"),
        ("position_embedding_type", json!("relative_key"), "config.json", "relative_key"),
        ("vocab_size", json!(5), "tokenizer.json", "14 tokens"),
        ("max_position_embeddings", json!(2), "tokenizer.json", "2 positions"),
        ("hidden_size", json!(3u64 << 60), "model.safetensors", "word_embeddings"),
        ("num_hidden_layers", json!(1), "model.safetensors", "num_hidden_layers 1"),
        ("num_hidden_layers", json!(u64::MAX), "model.safetensors", "encoder.layer.2."),
    ];
    for (field, value, file, message) in cases {
        assert_model_fails(|model| model.config[field] = value, file, &[message]);
    }
}

#[test]
fn a_weight_that_is_not_a_number_stops_every_worker() {
    let mut model = Model::new();
    let dog = 6 * HIDDEN;
    model.tensors.get_mut("embeddings.word_embeddings.weight").unwrap().1[dog] = f32::NAN;
    let input = "cat\n".repeat(20) + "dog\n" + &"cat\n".repeat(20);
    let parts = ["text 21", "not finite"];
    assert_fails(with_model(&model.save()).args(["--workers", "4"]), input, &parts);
}

#[test]
fn unreadable_or_absent_text_is_explained() {
    let folder = Model::new().save();
    assert_fails(&mut with_model(&folder), b"cat\n\ncaf\xe9\n", &["line 3", "UTF-8"]);
    assert_fails(&mut with_model(&folder), b"c\0a\0t\0", &["line 1", "UTF-16"]);
    assert_fails(&mut with_model(&folder), "", &["no lines"]);
}

#[test]
fn counts_out_of_range_are_refused() {
    let folder = Model::new().save();
    for option in ["--workers", "--threads"] {
        for count in ["0", "5000", "two"] {
            assert_fails(with_model(&folder).args([option, count]), "cat", &[option, count]);
        }
    }
}

#[test]
fn a_device_that_cannot_be_used_is_an_error_and_not_the_cpu() {
    let folder = Model::new().save();
    let fails = |args: &[&str], parts| assert_fails(with_model(&folder).args(args), "cat", parts);
    fails(&["--device", "gpu"], &["--device", "cuda:N"]);
    fails(&["--device", "cuda:4096"], &["error: cuda:4096: "]);
    fails(&["--device", "cuda:0", "--threads", "2"], &["--threads is for the CPU", "cuda:0"]);
}

#[test]
fn a_mistyped_output_path_is_found_before_the_model_is_read() {
    let empty = tempfile::tempdir().unwrap();
    for (name, message) in [("gone/out.npy", "there is no folder"), ("", "this is a folder")] {
        let output = run(with_model(&empty).arg("--out").arg(empty.path().join(name)), "cat");
        assert!(!output.status.success() && stderr(&output).contains(message), "{output:?}");
    }
}

#[test]
fn a_tokenizer_that_is_json_but_broken_is_named() {
    let template = json!({
        "type": "TemplateProcessing", "pair": [], "special_tokens": {},
        "single": [{ "SpecialToken": { "id": "[CLS]", "type_id": 0 } }],
    });
    let cases = [
        (
            "/normalizer",
            json!({ "type": "Precompiled", "precompiled_charsmap": null }),
            "not a valid",
        ),
        ("/post_processor", template, "tokenizer.json"),
        ("/post_processor/cls/1", json!(77777), "77777"),
        ("/model/vocab/cat", json!(99999), "99999"),
        ("/truncation/stride", json!(vec![[0]; 3000]), "too large for the vocab_size 14"),
        ("/model/unk_token", json!("[ABSENT]"), "[UNK]"),
    ];
    for (field, value, message) in cases {
        let folder = Model::new().save();
        let path = folder.path().join("tokenizer.json");
        let mut file: serde_json::Value =
            serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        *file.pointer_mut(field).unwrap() = value;
        fs::write(&path, file.to_string()).unwrap();
        assert_fails(&mut with_model(&folder), "the", &[path.to_str().unwrap(), message]);
    }
}

#[test]
fn other_encodings_that_happen_to_be_utf8_are_refused() {
    let folder = Model::new().save();
    assert_fails(
        &mut with_model(&folder),
        b"cat\n\x1b$B$3$s\x1b(B",
        &["line 2", "save the file as UTF-8"],
    );
    assert_fails(&mut with_model(&folder), b"?\x04@\x048\x04", &["line 1", "UTF-16"]);
}

#[test]
fn a_closed_standard_error_does_not_fail_the_run() {
    let folder = Model::new().save();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = run(with_model(&folder).arg("-").stderr(writer), "cat\nthe cat\n");
    assert!(output.status.success() && output.stdout.windows(7).any(|text| text == b"the cat"));
}
