//! Tiny models with seeded weights.

use std::collections::HashMap;

use tensor_core::{bf16, f16};
use tensor_testkit::blocks;
use tensor_testkit::gguf::{self, GgufFile};

use crate::tokenizer::byte_level;

pub const WORDS: usize = 276;
pub const LAYERS: usize = 2;
pub const HEADS: usize = 4;
pub const KEY_HEADS: usize = 2;
pub const CONTEXT: usize = 300;
pub const EPSILON: f32 = 1e-3;
pub const BASE: f32 = 500.0;

const TEMPLATE: &str = "{% for m in messages %}<s>{{ m.role[0] }}{{ m.content }}{% endfor %}<s>a";

/// A model's file, and the values of its tensors.
pub struct Model {
    pub architecture: &'static str,
    pub file: GgufFile,
    pub tensors: HashMap<String, Vec<f32>>,
    pub width: usize,
    pub head: usize,
    /// The elements of a head that turn, and what positions are divided by.
    pub turned: usize,
    pub factor: f32,
}

impl Model {
    /// Its matrices take these types in turn. `qwen2` has biases, `qwen3` has norms and a size of its own for its
    /// heads, and `llama` has a tied embedding, scaled rotation and heads that turn only in part.
    pub fn new(architecture: &'static str, types: &[&str]) -> Model {
        let width = if types.iter().any(|name| name.ends_with('K')) { 256 } else { 32 };
        let is = |name| architecture == name;
        let (head, hidden) = (if is("qwen3") { width / 2 } else { width / HEADS }, 2 * width);
        let (turned, factor) = if is("llama") { (head - 2, 2.0) } else { (head, 1.0) };
        let key = |name: &str| format!("{architecture}.{name}");
        let sizes = [
            ("block_count", LAYERS),
            ("context_length", CONTEXT),
            ("embedding_length", width),
            ("feed_forward_length", hidden),
            ("attention.head_count", HEADS),
            ("attention.head_count_kv", KEY_HEADS),
        ];
        let mut file = byte_level("smollm")
            .set("general.architecture", architecture)
            .set("tokenizer.chat_template", TEMPLATE);
        file = sizes.iter().fold(file, |file, &(name, size)| file.set(&key(name), size as u32));
        file = file
            .set(&key("attention.layer_norm_rms_epsilon"), EPSILON)
            .set(&key("rope.freq_base"), BASE);
        if is("qwen3") {
            file = file
                .set(&key("attention.key_length"), head as u32)
                .set(&key("attention.value_length"), head as u32);
        }
        if is("llama") {
            file = file
                .set(&key("rope.dimension_count"), turned as u32)
                .set(&key("rope.scaling.factor"), factor);
        }

        let mut shapes = vec![
            ("token_embd.weight".to_string(), vec![WORDS, width]),
            ("output_norm.weight".into(), vec![width]),
        ];
        shapes.push(match is("llama") {
            true => ("rope_freqs.weight".into(), vec![turned / 2]),
            false => ("output.weight".into(), vec![WORDS, width]),
        });
        for layer in 0..LAYERS {
            let mut add = |name: &str, shape: &[usize]| {
                shapes.push((format!("blk.{layer}.{name}"), shape.into()))
            };
            for (name, rows) in
                [("q", HEADS * head), ("k", KEY_HEADS * head), ("v", KEY_HEADS * head)]
            {
                add(&format!("attn_{name}.weight"), &[rows, width]);
                if is("qwen2") {
                    add(&format!("attn_{name}.bias"), &[rows]);
                }
                if is("qwen3") && name != "v" {
                    add(&format!("attn_{name}_norm.weight"), &[head]);
                }
            }
            add("attn_output.weight", &[width, HEADS * head]);
            add("ffn_down.weight", &[width, hidden]);
            ["attn_norm.weight", "ffn_norm.weight"].iter().for_each(|name| add(name, &[width]));
            ["ffn_gate.weight", "ffn_up.weight"]
                .iter()
                .for_each(|name| add(name, &[hidden, width]));
        }
        let (mut tensors, mut types) = (HashMap::new(), types.iter().cycle());
        for (seed, (name, shape)) in shapes.into_iter().enumerate() {
            let (number, bytes, values) =
                tensor(if shape.len() == 1 { "F32" } else { types.next().unwrap() }, &shape, seed);
            file = file.tensor(&name, &shape, number, bytes);
            tensors.insert(name, values);
        }
        Model { architecture, file, tensors, width, head, turned, factor }
    }
}

/// The type's number, the bytes and the values. A vector is near one, and a matrix keeps the size of what it multiplies.
fn tensor(kind: &str, shape: &[usize], seed: usize) -> (u32, Vec<u8>, Vec<f32>) {
    let (len, size) = (shape.iter().product::<usize>(), (shape[shape.len() - 1] as f32).powf(-0.5));
    let wave = (0..len).map(|i| ((i * i % 8191 + seed * 131) as f32).sin());
    let floats = wave.map(|x| if shape.len() == 1 { 1.0 + 0.4 * x } else { 1.5 * size * x });
    let quantised = |number, spread: f32| {
        let bytes = blocks::random(kind, len, size / spread, None, seed as u64);
        (number, bytes.clone(), blocks::values(kind, &bytes))
    };
    let (halves, brains) = (floats.clone().map(f16::from_f32), floats.clone().map(bf16::from_f32));
    match kind {
        "F32" => (gguf::F32, floats.clone().flat_map(f32::to_le_bytes).collect(), floats.collect()),
        "F16" => (
            gguf::F16,
            halves.clone().flat_map(f16::to_le_bytes).collect(),
            halves.map(f32::from).collect(),
        ),
        "BF16" => (
            gguf::BF16,
            brains.clone().flat_map(bf16::to_le_bytes).collect(),
            brains.map(f32::from).collect(),
        ),
        "Q8_0" => quantised(gguf::Q8_0, 40.0),
        "Q4_0" => quantised(gguf::Q4_0, 3.0),
        "Q4_1" => quantised(gguf::Q4_1, 5.0),
        "Q5_0" => quantised(gguf::Q5_0, 5.0),
        "Q5_1" => quantised(gguf::Q5_1, 10.0),
        "Q4_K" => quantised(gguf::Q4_K, 200.0),
        "Q5_K" => quantised(gguf::Q5_K, 400.0),
        _ => quantised(gguf::Q6_K, 800.0),
    }
}
