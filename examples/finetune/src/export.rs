//! The trained model as a folder that `transformers` loads.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use embed::files::{CONFIG, TOKENIZER, WEIGHTS};
use serde_json::{Map, Value, json};
use support::text;
use tensor_graph::Trainer;

/// The files that may describe the tokenizer.
const TOKENIZER_FILES: [&str; 4] =
    [TOKENIZER, "tokenizer_config.json", "special_tokens_map.json", "vocab.txt"];

/// The files of a model in this folder.
pub fn files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    [CONFIG, WEIGHTS].into_iter().chain(TOKENIZER_FILES).map(|name| folder.join(name))
}

pub fn write(
    trainer: &mut Trainer,
    classes: &[String],
    source: &Path,
    folder: &Path,
) -> Result<()> {
    trainer.export(folder.join(WEIGHTS))?;
    let mut config: Map<String, Value> =
        text::read(&source.join(CONFIG), |json| Ok(serde_json::from_str(json)?))?;
    config.retain(|key, _| {
        !matches!(&**key, "num_labels" | "problem_type" | "dtype" | "torch_dtype")
    });
    let numbered = || classes.iter().enumerate();
    config.insert("model_type".into(), json!("bert"));
    config.insert("architectures".into(), json!(["BertForSequenceClassification"]));
    config.insert(
        "id2label".into(),
        numbered().map(|(number, label)| (number.to_string(), json!(label))).collect(),
    );
    config.insert(
        "label2id".into(),
        numbered().map(|(number, label)| (label.clone(), json!(number))).collect(),
    );

    let save = |name: &str, bytes: Vec<u8>| {
        fs::write(folder.join(name), bytes).with_context(|| folder.join(name).display().to_string())
    };
    save(CONFIG, serde_json::to_vec_pretty(&config)?)?;
    let mut files = TOKENIZER_FILES.into_iter().filter(|name| source.join(name).exists());
    files.try_for_each(|name| save(name, text::read(&source.join(name), |text| Ok(text.into()))?))
}
