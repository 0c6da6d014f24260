//! Folders that sentence-transformers saved, which say how to cut, pool and scale.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::reference::{self, encode, pool, unit};
use crate::results::words;
use crate::tiny::{HIDDEN, Model};
use crate::{assert_close, assert_fails, embeddings, run, stderr, with_model};

const MODULES: &str = "modules.json";
const POOLING: &str = "1_Pooling/config.json";
const OPTIONS: &str = "sentence_bert_config.json";
const TOKENIZER_OPTIONS: &str = "tokenizer_config.json";
const MODEL_OPTIONS: &str = "config_sentence_transformers.json";
const USUAL: [&str; 3] = ["Transformer", "Pooling", "Normalize"];
/// Each mode's name and its flag in older files, in the order in which flags are joined.
const MODES: [(&str, &str); 6] = [
    ("cls", "pooling_mode_cls_token"),
    ("max", "pooling_mode_max_tokens"),
    ("mean", "pooling_mode_mean_tokens"),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    ("weightedmean", "pooling_mode_weightedmean_tokens"),
    ("lasttoken", "pooling_mode_lasttoken"),
];

fn modules(names: &[&str]) -> Value {
    let entry = |(index, name): (usize, &&str)| {
        let path = if index == 0 { String::new() } else { format!("{index}_{name}") };
        let class = format!("sentence_transformers.models.{name}");
        json!({ "idx": index, "name": index.to_string(), "path": path, "type": class })
    };
    names.iter().enumerate().map(entry).collect()
}

fn flags(chosen: &[&str]) -> Value {
    let mut file = json!({ "word_embedding_dimension": HIDDEN });
    MODES.iter().for_each(|(mode, flag)| file[flag] = chosen.contains(mode).into());
    file
}

/// The tiny model with these files beside it. A later one replaces an earlier one of its name.
fn saved_with(files: &[(&str, Value)]) -> TempDir {
    let folder = Model::new().save();
    for (name, value) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, value.to_string()).unwrap();
    }
    folder
}

fn expected(tokens: &[&str], modes: &[&str]) -> Vec<f64> {
    let rows = encode(&Model::new(), tokens);
    modes.iter().flat_map(|mode| pool(&rows, mode)).collect()
}

pub fn assert_every_pooling_matches(device: &str) {
    let texts = [0, 1, 70, 9].map(words);
    let input: String = texts.iter().map(|text| text.join(" ") + "\n").collect();
    let check = |file: Value, modes: &[&str]| {
        let folder = saved_with(&[(MODULES, modules(&USUAL)), (POOLING, file.clone())]);
        let rows = embeddings(with_model(&folder).args(["--device", device]), &input);
        assert_eq!(rows.len(), texts.len());
        for (row, text) in rows.iter().zip(&texts) {
            assert_close(row, &unit(&expected(text, modes)), &file.to_string());
        }
    };
    let all = MODES.map(|(mode, _)| mode);
    all.iter().for_each(|&mode| check(flags(&[mode]), &[mode]));
    // Only beside another does a mode's scale outlast the scaling to length 1.
    check(flags(&all), &all);
    check(json!({ "embedding_dimension": HIDDEN, "pooling_mode": "cls" }), &["cls"]);
    let reversed = Vec::from_iter(all.into_iter().rev());
    check(json!({ "pooling_mode": reversed, "include_prompt": true }), &reversed);
}

#[test]
fn every_pooling_matches_the_f64_reference() {
    assert_every_pooling_matches("cpu");
}

#[test]
fn without_normalize_rows_keep_their_length_and_similarities_are_still_cosines() {
    let folder = saved_with(&[(MODULES, modules(&USUAL[..2])), (POOLING, flags(&["mean"]))]);
    let [cat, dog] = ["cat", "dog"].map(|word| expected(&[word], &["mean"]));
    assert!(reference::dot(&cat, &cat) > 4.0);
    assert_close(&embeddings(&mut with_model(&folder), "cat")[0], &cat, "cat");

    let shown = String::from_utf8(run(&mut with_model(&folder), "cat\ndog").stdout).unwrap();
    let cosine = reference::dot(&unit(&cat), &unit(&dog));
    assert!(shown.contains(&format!("{cosine:.3} to 2")), "{cosine} is not in {shown}");
}

#[test]
fn a_text_is_cut_where_the_model_says() {
    let options = |limit: Value| (OPTIONS, json!({ "max_seq_length": limit }));
    let tokenizer = |limit: Value| (TOKENIZER_OPTIONS, json!({ "model_max_length": limit }));
    let text = words(400);
    for (files, limit) in [
        (vec![options(json!(128)), tokenizer(json!(64))], 128),
        (vec![options(json!(280))], 280),
        (vec![options(Value::Null), tokenizer(json!(64))], 64),
        // These two reach the end of the model's positions.
        (vec![options(json!(512))], 300),
        (vec![(POOLING, flags(&["mean"])), tokenizer(json!(1e30))], 300),
        // This is no folder of sentence-transformers.
        (vec![tokenizer(json!(64))], 256),
    ] {
        let folder = saved_with(&files);
        let row = &embeddings(&mut with_model(&folder), text.join(" "))[0];
        assert_close(row, &reference::embed(&Model::new(), &text[..limit - 2]), &limit.to_string());
    }
    let message = stderr(&run(&mut with_model(&saved_with(&[options(json!(5))])), "a b c d"));
    assert!(message.starts_with("cut 1 of 1 texts to 5 tokens"), "{message}");
}

#[test]
fn do_lower_case_comes_before_a_cased_tokenizer() {
    for (lower, token) in [(true, "cat"), (false, "[UNK]")] {
        let folder = saved_with(&[(OPTIONS, json!({ "do_lower_case": lower }))]);
        let path = folder.path().join("tokenizer.json");
        let cased = fs::read_to_string(&path).unwrap().replace("case\":true", "case\":false");
        fs::write(path, cased).unwrap();
        let row = &embeddings(&mut with_model(&folder), "CAT")[0];
        assert_close(row, &reference::embed(&Model::new(), &[token]), token);
    }
}

#[test]
fn each_module_is_read_from_the_folder_that_the_list_names() {
    let list = json!([
        { "path": "0_BERT", "type": "sentence_transformers.base.modules.transformer.Transformer" },
        { "path": "pool", "type": "sentence_transformers.models.Pooling" },
        { "path": "absent", "type": "sentence_transformers.models.Normalize" },
    ]);
    let folder = saved_with(&[
        (MODULES, list),
        (POOLING, flags(&["max"])),
        ("pool/config.json", flags(&["cls"])),
        ("0_BERT/sentence_bert_config.json", json!({ "max_seq_length": 3 })),
    ]);
    for (name, _) in Model::new().files() {
        fs::rename(folder.path().join(name), folder.path().join("0_BERT").join(name)).unwrap();
    }
    let row = &embeddings(&mut with_model(&folder), "the cat")[0];
    assert_close(row, &unit(&expected(&["the"], &["cls"])), "the");
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let changed = |pointer: &str, value: &str| {
        let mut list = modules(&USUAL);
        *list.pointer_mut(pointer).unwrap() = value.into();
        list
    };
    for (name, value, message) in [
        (MODULES, modules(&["Transformer", "Pooling", "Dense", "Normalize"]), "Dense"),
        (MODULES, modules(&["Transformer", "Pooling", "Normalize", "Dense"]), "Dense"),
        (MODULES, modules(&["Transformer", "Normalize", "Pooling"]), "module 1"),
        (MODULES, modules(&["Transformer"]), "no Pooling"),
        (MODULES, modules(&[]), "no Transformer"),
        (MODULES, changed("/0/type", "custom.Transformer"), "custom.Transformer"),
        (MODULES, changed("/1/path", "../other"), "../other"),
        (MODULES, modules(&["Pooling"; 300]), "the limit is 1000"),
        (MODULES, json!({}), "expected a sequence"),
        (POOLING, flags(&[]), "0 pooling modes"),
        (POOLING, json!({ "pooling_mode": "median" }), "median"),
        (POOLING, json!({ "pooling_mode_median_tokens": true }), "pooling_mode_median_tokens"),
        (POOLING, json!({ "pooling_mode_cls_token": "yes" }), "yes"),
        (OPTIONS, json!({ "max_seq_length": 0 }), "nonzero"),
        (OPTIONS, json!({ "max_seq_length": -1 }), "-1"),
        (OPTIONS, json!({ "transformer_task": "fill-mask" }), "fill-mask"),
        (OPTIONS, json!({ "tokenizer_args": { "padding_side": "left" } }), "tokenizer_args"),
        (TOKENIZER_OPTIONS, json!({ "truncation_side": "left" }), "left"),
        (MODEL_OPTIONS, json!({ "default_prompt_name": "query" }), "query"),
        (MODEL_OPTIONS, json!({ "truncate_dim": 16 }), "truncate_dim"),
        (MODEL_OPTIONS, json!({ "model_type": "SparseEncoder" }), "SparseEncoder"),
    ] {
        let usual = [(MODULES, modules(&USUAL)), (POOLING, flags(&["mean"]))];
        let folder = saved_with(&[&usual[..], &[(name, value)]].concat());
        let file = name.rsplit('/').next().unwrap();
        assert_fails(&mut with_model(&folder), "cat", &[file, message]);
    }
}

#[test]
fn a_missing_or_damaged_file_is_an_error_and_not_the_default() {
    let folder = saved_with(&[(MODULES, modules(&USUAL))]);
    assert_fails(&mut with_model(&folder), "cat", &["1_Pooling"]);
    for name in [MODULES, POOLING, OPTIONS] {
        let folder = saved_with(&[(name, Value::Null)]);
        let (path, file) = (folder.path().join(name), name.rsplit('/').next().unwrap());
        for text in ["", "null", "{\"max_seq"] {
            fs::write(&path, text).unwrap();
            assert_fails(&mut with_model(&folder), "cat", &[file]);
        }
        #[cfg(unix)]
        {
            fs::remove_file(&path).unwrap();
            std::os::unix::fs::symlink("deleted-blob", &path).unwrap();
            assert_fails(&mut with_model(&folder), "cat", &[file]);
        }
    }
}
