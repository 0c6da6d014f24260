//! A model's sizes and settings.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use tensor_graph::Pairing;
use tensor_io::Gguf;

/// The keys under an architecture's name that are read here, or that have no effect on the logits.
const KNOWN: [&str; 21] = [
    "attention.causal",
    "attention.head_count",
    "attention.head_count_kv",
    "attention.key_length",
    "attention.layer_norm_rms_epsilon",
    "attention.sliding_window",
    "attention.value_length",
    "block_count",
    "context_length",
    "embedding_length",
    "expert_count",
    "expert_used_count",
    "feed_forward_length",
    "rope.dimension_count",
    "rope.freq_base",
    "rope.scale_linear",
    "rope.scaling.factor",
    "rope.scaling.finetuned",
    "rope.scaling.original_context_length",
    "rope.scaling.type",
    "vocab_size",
];

/// What a model's graph depends on, besides which tensors it has.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The number of blocks.
    pub layers: usize,
    /// The size of a token's vector.
    pub width: usize,
    /// Its size within a feed-forward layer.
    pub hidden: usize,
    /// The heads of the queries.
    pub heads: usize,
    /// The heads of the keys and of the values.
    pub key_heads: usize,
    /// The size of a head's queries and keys.
    pub key_size: usize,
    /// The size of a head's values.
    pub value_size: usize,
    /// The most tokens in a sequence.
    pub context: usize,
    /// Whether the context is only the length of a sliding window.
    pub is_window: bool,
    /// Whether the queries and the keys must have norms.
    pub head_norms: bool,
    /// What the norms add to the mean square.
    pub epsilon: f64,
    /// How positions turn the queries and the keys.
    pub rope: Rope,
}

/// The angle of pair `i` is `position / factor * base^(-i / pairs)`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the formula names the fields")]
pub struct Rope {
    pub pairs: usize,
    pub pairing: Pairing,
    pub base: f64,
    pub factor: f64,
}

impl Config {
    /// Fails for any setting that the model would not follow.
    pub fn from_gguf(file: &Gguf) -> Result<Config> {
        let (path, architecture) =
            (file.path().display(), file.get::<&str>("general.architecture")?);
        let pairing = match architecture {
            "llama" => Pairing::Interleaved,
            "qwen2" | "qwen3" => Pairing::Halves,
            _ => bail!(
                "{path}: the architecture {architecture:.80?} is not supported, only llama, qwen2 and qwen3"
            ),
        };
        let key = |name: &str| format!("{architecture}.{name}");
        let scaling = file.get_optional(&key("rope.scaling.type"))?.unwrap_or("linear");
        ensure!(
            matches!(scaling, "none" | "linear"),
            "{path}: the rope scaling {scaling:.80?} is not supported, only linear"
        );
        let prefix = key("");
        let mut names = file.metadata().keys().filter_map(|key| key.strip_prefix(&prefix));
        if let Some(name) = names.find(|name| !KNOWN.contains(name)) {
            bail!(
                "{path}: the setting {prefix}{name:.80} is not supported, and may change the results"
            );
        }
        let size_or = |name: &str, default: Option<usize>| {
            let size = match default {
                Some(default) => file.get_optional(&key(name))?.unwrap_or(default),
                None => file.get(&key(name))?,
            };
            ensure!(
                (1..1 << 31).contains(&size),
                "{path}: {prefix}{name} is {size}, and must be from 1 to 2^31 - 1"
            );
            Ok(size)
        };
        // As in llama.cpp, a zero stands for a setting that is left out.
        let optional =
            |name: &str| anyhow::Ok(file.get_optional::<usize>(&key(name))?.filter(|&x| x > 0));
        let positive =
            |name: &str| match file.get_optional::<f64>(&key(name))?.filter(|&x| x != 0.0) {
                Some(x) if !(x.is_finite() && x > 0.0) => {
                    bail!("{path}: {prefix}{name} is {x}, and must be above 0")
                }
                found => Ok(found),
            };
        ensure!(
            optional("expert_count")?.is_none(),
            "{path}: {prefix}expert_count: experts are not supported"
        );
        ensure!(
            file.get_optional(&key("attention.causal"))?.unwrap_or(true),
            "{path}: {prefix}attention.causal is false, so the model cannot generate text"
        );

        let (width, heads) =
            (size_or("embedding_length", None)?, size_or("attention.head_count", None)?);
        let key_heads = size_or("attention.head_count_kv", Some(heads))?;
        ensure!(
            heads.is_multiple_of(key_heads),
            "{path}: {heads} heads cannot share {key_heads} heads of keys"
        );
        ensure!(
            heads <= width,
            "{path}: {prefix}attention.head_count is {heads}, and the width only {width}"
        );
        let key_size = size_or("attention.key_length", Some(width / heads))?;
        let turned = size_or("rope.dimension_count", Some(key_size))?;
        ensure!(
            turned <= key_size && turned.is_multiple_of(2),
            "{path}: {prefix}rope.dimension_count is {turned}, and must be even and at most {key_size}"
        );
        let factor = positive("rope.scaling.factor")?.or(positive("rope.scale_linear")?);
        let epsilon: f64 = file.get(&key("attention.layer_norm_rms_epsilon"))?;
        ensure!(
            epsilon.is_finite() && epsilon >= 0.0,
            "{path}: {prefix}attention.layer_norm_rms_epsilon is {epsilon}, and must be 0 or more"
        );
        // Within one window, a sliding window changes nothing.
        let context = size_or("context_length", None)?;
        let window = optional("attention.sliding_window")?.filter(|&window| window < context);
        Ok(Config {
            layers: size_or("block_count", None)?,
            width,
            hidden: size_or("feed_forward_length", None)?,
            heads,
            key_heads,
            key_size,
            value_size: size_or("attention.value_length", Some(width / heads))?,
            context: window.unwrap_or(context),
            is_window: window.is_some(),
            head_norms: architecture == "qwen3",
            epsilon,
            rope: Rope {
                pairs: turned / 2,
                pairing,
                base: positive("rope.freq_base")?.unwrap_or(10_000.0),
                factor: factor.filter(|_| scaling == "linear").unwrap_or(1.0),
            },
        })
    }

    /// What one token takes in an f16 cache.
    pub fn cache_bytes(&self) -> usize {
        (2 * (self.key_size + self.value_size)).saturating_mul(self.key_heads * self.layers)
    }

    /// Reads the `config.json` of the default model, which is a plain Llama.
    pub(crate) fn from_json(path: &Path) -> Result<Config> {
        #[derive(Deserialize)]
        struct Json {
            num_hidden_layers: usize,
            hidden_size: usize,
            intermediate_size: usize,
            num_attention_heads: std::num::NonZeroUsize,
            num_key_value_heads: usize,
            max_position_embeddings: usize,
            rms_norm_eps: f64,
            rope_theta: f64,
        }
        let json: Json = support::text::read(path, |text| Ok(serde_json::from_str(text)?))?;
        let head = json.hidden_size / json.num_attention_heads;
        Ok(Config {
            layers: json.num_hidden_layers,
            width: json.hidden_size,
            hidden: json.intermediate_size,
            heads: json.num_attention_heads.get(),
            key_heads: json.num_key_value_heads,
            key_size: head,
            value_size: head,
            context: json.max_position_embeddings,
            is_window: false,
            head_norms: false,
            epsilon: json.rms_norm_eps,
            rope: Rope {
                pairs: head / 2,
                pairing: Pairing::Halves,
                base: json.rope_theta,
                factor: 1.0,
            },
        })
    }
}
