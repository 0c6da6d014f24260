//! How a model turns a text into one vector, from the files that sentence-transformers saves.
//!
//! Each struct lists the fields that are understood, so that any other is refused by name.

use std::io::ErrorKind;
use std::num::NonZeroUsize;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use support::text;

use crate::json::check_json_values;

const MODULES: &str = "modules.json";
const TRANSFORMER: &str = "sentence_bert_config.json";
/// Where the pooling's file is looked for if there is no `modules.json` to say.
const USUAL_POOLING: &str = "1_Pooling/config.json";
/// The number of ways to pool.
const MODES: usize = 6;

/// What is done before and after the encoder. The default is all-MiniLM-L6-v2's.
#[derive(Debug, Clone, Copy)]
pub struct Recipe {
    /// Whether a text is put in lower case, whatever its tokenizer does.
    pub lowercase: bool,
    /// Texts are cut at this many tokens, special ones included.
    pub(crate) max_tokens: usize,
    /// Whether an embedding is scaled to length 1.
    pub(crate) normalise: bool,
    /// At least the first is set.
    pooling: [Option<Pooling>; MODES],
}

/// A way to make one vector of those of a text's tokens.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Pooling {
    Cls,
    Max,
    Mean,
    /// The sum, divided by the square root of the number of tokens.
    #[serde(rename = "mean_sqrt_len_tokens")]
    MeanSqrtLen,
    /// The mean in which the first token has weight 1, the second 2, and so on.
    WeightedMean,
    LastToken,
}

impl Default for Recipe {
    fn default() -> Self {
        let pooling = [Some(Pooling::Mean), None, None, None, None, None];
        Self { lowercase: false, max_tokens: 256, normalise: true, pooling }
    }
}

impl Recipe {
    /// The recipe of the model in `folder`, and the folder that holds its encoder. A model with no
    /// `modules.json`, pooling file or `sentence_bert_config.json` gets the default.
    ///
    /// Fails, naming the path, if a file is damaged or asks for something that is not supported.
    pub fn read(folder: &Path) -> Result<(Self, PathBuf)> {
        let mut recipe = Self::default();
        if [MODULES, TRANSFORMER, USUAL_POOLING].iter().all(|name| is_absent(&folder.join(name))) {
            return Ok((recipe, folder.into()));
        }
        read_if_present(&folder.join("config_sentence_transformers.json"), ModelFile::check)?;

        let list = Some(folder.join(MODULES)).filter(|path| !is_absent(path));
        let modules = list.map(|path| text::read(&path, |json| Modules::parse(json, folder)));
        let (encoder, pooling) = match modules.transpose()? {
            Some(Modules { encoder, pooling, normalise }) => {
                recipe.normalise = normalise;
                (encoder, Some(read(&pooling.join("config.json"), PoolingFile::modes)?))
            }
            None => {
                (folder.into(), read_if_present(&folder.join(USUAL_POOLING), PoolingFile::modes)?)
            }
        };
        recipe.pooling = pooling.unwrap_or(recipe.pooling);

        let options: TransformerFile =
            read_if_present(&encoder.join(TRANSFORMER), Ok)?.unwrap_or_default();
        let tokenizer: TokenizerFile =
            read_if_present(&encoder.join("tokenizer_config.json"), Ok)?.unwrap_or_default();
        recipe.lowercase = options.do_lower_case.unwrap_or(false);
        recipe.max_tokens = match options.max_seq_length {
            Some(limit) => limit.get(),
            None => tokenizer.model_max_length.map_or(usize::MAX, |limit| limit as usize),
        };
        Ok((recipe, encoder))
    }

    /// The ways to pool, whose results are joined in this order.
    pub(crate) fn pooling(&self) -> impl Iterator<Item = Pooling> {
        self.pooling.into_iter().flatten()
    }
}

/// A link to a file that is gone, as in a damaged cache, is not absent: reading it is an error.
fn is_absent(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

fn read<F: DeserializeOwned, T>(path: &Path, check: impl FnOnce(F) -> Result<T>) -> Result<T> {
    text::read(path, |json| check(serde_json::from_str(json)?))
}

fn read_if_present<F: DeserializeOwned, T>(
    path: &Path,
    check: impl FnOnce(F) -> Result<T>,
) -> Result<Option<T>> {
    if is_absent(path) { Ok(None) } else { read(path, check).map(Some) }
}

/// One entry of `modules.json`.
#[derive(Deserialize)]
#[serde(expecting = "a module, with its type and path")]
struct Module {
    #[serde(rename = "type")]
    class: String,
    path: PathBuf,
}

/// The folders of the modules that a model lists.
struct Modules {
    encoder: PathBuf,
    pooling: PathBuf,
    normalise: bool,
}

impl Modules {
    fn parse(json: &str, folder: &Path) -> Result<Self> {
        const ORDER: [&str; 3] = ["Transformer", "Pooling", "Normalize"];
        const RULE: &str = "only Transformer, then Pooling, then Normalize or nothing is supported";
        check_json_values(json, 1000).context(RULE)?;
        let list: Vec<Module> = serde_json::from_str(json)?;
        for (index, Module { class, path }) in list.iter().enumerate() {
            // The classes have moved between the package's modules, but have kept their names.
            let name = class.strip_prefix("sentence_transformers.");
            let name = name.and_then(|name| name.rsplit('.').next());
            let expected = name.is_some() && name == ORDER.get(index).copied();
            ensure!(expected, "module {index} is {class:?}, and {RULE}");
            let inward = |part| matches!(part, Component::Normal(_) | Component::CurDir);
            ensure!(
                path.components().all(inward),
                "the path of module {index}, {path:?}, leads out of the model's folder"
            );
        }
        let [encoder, pooling, rest @ ..] = &list[..] else {
            bail!("it has no {}, and {RULE}", ORDER[list.len()]);
        };
        let [encoder, pooling] = [encoder, pooling].map(|module| folder.join(&module.path));
        if let Some(module) = rest.first() {
            read_if_present::<NormalizeFile, _>(
                &folder.join(&module.path).join("config.json"),
                Ok,
            )?;
        }
        Ok(Self { encoder, pooling, normalise: !rest.is_empty() })
    }
}

/// The pooling's `config.json`. Newer versions write `pooling_mode`, and older ones the flags.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object of pooling options")]
struct PoolingFile {
    /// One name, or a list of them.
    pooling_mode: Option<Box<RawValue>>,
    pooling_mode_cls_token: Option<bool>,
    pooling_mode_max_tokens: Option<bool>,
    pooling_mode_mean_tokens: Option<bool>,
    pooling_mode_mean_sqrt_len_tokens: Option<bool>,
    pooling_mode_weightedmean_tokens: Option<bool>,
    pooling_mode_lasttoken: Option<bool>,
    /// The encoder decides the width, in sentence-transformers too.
    #[serde(rename = "embedding_dimension", alias = "word_embedding_dimension")]
    _width: Option<IgnoredAny>,
    /// It has no effect, since no prompt is added.
    #[serde(rename = "include_prompt")]
    _include_prompt: Option<bool>,
}

impl PoolingFile {
    fn modes(self) -> Result<[Option<Pooling>; MODES]> {
        let flags = [
            (self.pooling_mode_cls_token, Pooling::Cls),
            (self.pooling_mode_max_tokens, Pooling::Max),
            (self.pooling_mode_mean_tokens, Pooling::Mean),
            (self.pooling_mode_mean_sqrt_len_tokens, Pooling::MeanSqrtLen),
            (self.pooling_mode_weightedmean_tokens, Pooling::WeightedMean),
            (self.pooling_mode_lasttoken, Pooling::LastToken),
        ];
        let modes: Vec<Pooling> = match self.pooling_mode.as_deref().map(RawValue::get) {
            Some(list) if list.starts_with('[') => {
                serde_json::from_str(list).context("within pooling_mode")?
            }
            Some(name) => vec![serde_json::from_str(name).context("within pooling_mode")?],
            None if flags.iter().all(|(flag, _)| flag.is_none()) => vec![Pooling::Mean],
            None => flags.iter().filter_map(|&(flag, mode)| flag?.then_some(mode)).collect(),
        };
        let count = modes.len();
        ensure!(
            (1..=MODES).contains(&count),
            "it sets {count} pooling modes, and 1 to {MODES} are supported"
        );
        Ok(std::array::from_fn(|index| modes.get(index).copied()))
    }
}

/// `sentence_bert_config.json`. The fields that are not read can each have one value only.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object of the encoder's options")]
struct TransformerFile {
    max_seq_length: Option<NonZeroUsize>,
    do_lower_case: Option<bool>,
    #[serde(rename = "transformer_task")]
    _task: Option<only::FeatureExtraction>,
    #[serde(rename = "modality_config")]
    _modalities: Option<only::Text>,
    #[serde(rename = "module_output_name")]
    _output: Option<only::TokenEmbeddings>,
    /// It has no effect, since no text is padded.
    #[serde(rename = "unpad_inputs")]
    _unpad: Option<bool>,
}

/// The `config.json` of `Normalize`, which only newer versions write.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object of options")]
struct NormalizeFile {
    #[serde(rename = "module_input_name")]
    _input: Option<only::SentenceEmbedding>,
    #[serde(rename = "module_output_name")]
    _output: Option<only::SentenceEmbedding>,
}

/// What `tokenizer_config.json` says of long texts. Newer versions keep the limit only here.
#[derive(Default, Deserialize)]
#[serde(expecting = "an object of the tokenizer's options")]
struct TokenizerFile {
    /// A float, since a number near 1e30 stands for no limit.
    model_max_length: Option<f64>,
    #[serde(rename = "truncation_side")]
    _side: Option<only::Right>,
}

/// The fields of `config_sentence_transformers.json` that change an embedding.
#[derive(Deserialize)]
#[serde(expecting = "an object of the model's options")]
struct ModelFile {
    model_type: Option<String>,
    default_prompt_name: Option<String>,
    truncate_dim: Option<usize>,
}

impl ModelFile {
    fn check(self) -> Result<()> {
        if let Some(kind) = self.model_type.filter(|kind| kind != "SentenceTransformer") {
            bail!("model_type is {kind:?}, and only \"SentenceTransformer\" is supported");
        }
        if let Some(name) = self.default_prompt_name {
            bail!("default_prompt_name is {name:?}, and prompts are not supported");
        }
        if let Some(width) = self.truncate_dim {
            bail!("truncate_dim is {width}, and only whole embeddings are supported");
        }
        Ok(())
    }
}

/// Types that accept one value each. Any other is an error that gives both.
mod only {
    use serde::Deserialize;

    macro_rules! words {
        ($($name:ident = $word:literal),+) => {$(
            #[derive(Deserialize)]
            pub enum $name {
                #[serde(rename = $word)]
                Word,
            }
        )+};
    }

    words! {
        FeatureExtraction = "feature-extraction",
        Forward = "forward",
        LastHiddenState = "last_hidden_state",
        Right = "right",
        SentenceEmbedding = "sentence_embedding",
        TokenEmbeddings = "token_embeddings"
    }

    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    pub struct Text {
        #[serde(rename = "text")]
        _text: Method,
    }

    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Method {
        #[serde(rename = "method")]
        _method: Forward,
        #[serde(rename = "method_output_name")]
        _output: LastHiddenState,
    }
}
