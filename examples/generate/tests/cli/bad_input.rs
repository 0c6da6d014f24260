//! Files and arguments that are refused.

use generate::checkpoint::Checkpoint;
use generate::model::{Capacity, Model};
use tensor_core::Cpu;
use tensor_testkit::gguf::{self, GgufFile};
use tensor_testkit::{CountingHeap, cases, mutants};

use crate::tiny::{self, CONTEXT, WORDS};
use crate::{run_on, stderr};

#[track_caller]
fn assert_fails(model: &[u8], ids: &[i64], args: &[&str], parts: &[&str]) {
    let (output, saved) = run_on(model, ids, args, "");
    let message = stderr(&output);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{}: {message}", output.status);
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} are not all in: {message}");
    assert!(output.stdout.is_empty() && saved.is_none());
}

fn sound() -> GgufFile {
    tiny::Model::new("llama", &["Q8_0"]).file
}

#[test]
fn what_would_change_the_results_is_refused_with_the_path_and_its_name() {
    let up = "blk.1.ffn_up.weight";
    let cases = [
        (sound().set("general.architecture", "gemma3"), "\"gemma3\""),
        (sound().set("tokenizer.ggml.model", "bert"), "\"bert\""),
        (sound().set("tokenizer.ggml.pre", "new"), "\"new\""),
        (sound().set("llama.rope.scaling.type", "yarn"), "\"yarn\""),
        (sound().set("llama.rope.scaling.attn_factor", 2f32), "llama.rope.scaling.attn_factor"),
        (sound().set("llama.rope.freq_base", f32::NAN), "llama.rope.freq_base is NaN"),
        (sound().set("llama.rope.dimension_count", 10u32), "dimension_count is 10"),
        (sound().set("llama.attention.layer_norm_rms_epsilon", -1f32), "rms_epsilon is -1"),
        (sound().set("llama.attention.head_count", 64u32), "head_count is 64"),
        (
            tiny::Model::new("qwen3", &["F32"]).file.without("blk.0.attn_k_norm.weight"),
            "attn_k_norm",
        ),
        (sound().set("llama.attention.causal", false), "llama.attention.causal"),
        (sound().set("llama.attention.head_count", 0u32), "head_count is 0"),
        (sound().set("llama.attention.head_count_kv", 3u32), "4 heads cannot share 3"),
        (sound().set("llama.expert_count", 8u32), "experts"),
        (sound().set("llama.block_count", 1u32), "\"blk.1.attn_q.weight\" is not a part"),
        (sound().set("llama.block_count", 2_000_000_000u32), "\"blk.2.attn_norm.weight\""),
        (
            sound().set("llama.feed_forward_length", 96u32),
            "is [64, 32], and the model's sizes call for [96, 32]",
        ),
        (sound().without("llama.embedding_length"), "llama.embedding_length"),
        (sound().without(up), up),
        (
            sound().without(up).tensor(up, &[64, 32], 20, [0; 64 * 18]),
            "the format IQ4_NL is not supported",
        ),
        (sound().without(up).tensor(up, &[64, 32], 26, [0; 64 * 128]), "holds I32"),
        (sound().without(up).tensor(up, &[64, 32], 999, []), "999"),
        (sound().tensor("blk.0.attn_v_norm.weight", &[8], gguf::F32, [0; 32]), "attn_v_norm"),
    ];
    for (file, name) in cases {
        assert_fails(&file.to_bytes(), &[], &["hello"], &["tiny.gguf", name]);
    }
    let bytes = sound().to_bytes();
    for length in [0, 30, 3000, bytes.len() - 40] {
        assert_fails(&bytes[..length], &[], &["hello"], &["tiny.gguf"]);
    }
}

#[test]
fn tokens_past_the_context_or_the_vocabulary_and_bad_options_are_refused() {
    let (model, logits) = (sound().to_bytes(), ["--logits", "ids.npy", "out.npy"]);
    assert_fails(
        &model,
        &[],
        &["--raw", "a", &"b".repeat(CONTEXT + 1)],
        &["prompt 2", "301 tokens", "context is 300"],
    );
    assert_fails(&model, &[], &["--raw", "--context=3", "bbbb"], &["4 tokens", "context is 3"]);
    assert_fails(&model, &[], &["--raw", ""], &["no tokens"]);
    assert_fails(&model, &[], &["--context=301", "a"], &["--context is 301"]);
    assert_fails(&model, &[], &["--bench=300,1"], &["301 tokens"]);
    assert_fails(&model, &[1; CONTEXT + 1], &logits, &["ids.npy", "301 tokens"]);
    assert_fails(&model, &[1, WORDS as i64], &logits, &["ids.npy", "id 276"]);
    assert_fails(&model, &[-1], &logits, &["ids.npy", "-1"]);
    for option in ["--temperature=nan", "--top-p=1.5", "--tokens=0", "--parallel=0", "--bench=5"] {
        assert_fails(&model, &[], &[option], &[option.split('=').next().unwrap()]);
    }
    let windowed = sound().set("llama.attention.sliding_window", 2u32).to_bytes();
    assert_fails(&windowed, &[], &["--raw", "bbb"], &["context is 2", "sliding window"]);
    assert_fails(
        &sound().without("tokenizer.chat_template").to_bytes(),
        &[],
        &[],
        &["no chat template"],
    );
}

#[test]
fn a_damaged_header_gives_an_error_or_a_model_that_runs_in_little_memory() {
    let (file, path) = (sound(), tempfile::NamedTempFile::new().unwrap());
    let (header, whole, cpu) =
        (file.header(), file.to_bytes(), Cpu::builder().threads(1).build().unwrap());
    // The vocabulary has mutants of its own, so these start after it.
    let start = header.windows(20).position(|key| key == b"general.architecture").unwrap();
    let words = [0u32, 1, 3, 8, 12, 33, 1 << 20, (1 << 31) - 2, u32::MAX].map(u32::to_le_bytes);
    let mut ran = 0;
    for mutant in mutants(&header[start..], &words).take(cases(1500)) {
        std::fs::write(&path, [&header[..start], &mutant, &whole[header.len()..]].concat())
            .unwrap();
        let (outcome, heap) = CountingHeap::measure(|| {
            let (checkpoint, capacity) = (
                Checkpoint::open(path.path())?,
                Capacity { slots: 1, context: 2, tokens: 1, logits: 1 },
            );
            checkpoint.template()?;
            let mut runner =
                Model::load(checkpoint.config, &checkpoint.weights, capacity, &cpu)?.runner()?;
            runner.push(1, 0, 0, true);
            runner.step().map(drop)
        });
        assert!(heap.peak_bytes < 16 << 20, "{} bytes for {outcome:?}", heap.peak_bytes);
        match outcome {
            Ok(()) => ran += 1,
            Err(error) => {
                assert!(format!("{error:#}").contains(path.path().to_str().unwrap()), "{error:#}")
            }
        }
    }
    assert!(ran > 0 && ran < cases(1500) / 2, "{ran} ran");
}
