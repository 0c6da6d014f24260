//! Token ids and decoded text, for small vocabularies.

use std::fs;

use anyhow::Result;
use generate::tokenizer::{Decoder, Tokenizer};
use serde_json::json;
use tensor_io::Gguf;
use tensor_testkit::gguf::GgufFile;
use tensor_testkit::{cases, mutants};
use tokenizers::AddedToken;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::digits::Digits;
use tokenizers::pre_tokenizers::sequence::Sequence;

const MERGES: [&str; 14] = [
    "Ġ t", "h e", "Ġt he", "Ġ Ġ", "ĠĠ Ġ", "1 2", "12 3", "123 4", "Ã ©", "t he", "' s", "a a",
    "Ċ Ċ", "e T",
];
/// They follow the bytes and the merged tokens. No merge makes the last.
const OTHERS: [(&str, i32); 6] =
    [("<s>", 3), ("<|im_end|>", 1), ("<end>", 3), ("<think>", 4), ("<s><s>", 4), ("xyz", 1)];

fn byte_level_tokens() -> Vec<String> {
    let mut bytes = Vec::from_iter(ByteLevel::alphabet());
    bytes.sort();
    let merged = MERGES.map(|merge| merge.replace(' ', ""));
    bytes.into_iter().map(String::from).chain(merged).chain(OTHERS.map(|x| x.0.into())).collect()
}

/// A byte-level vocabulary of 276 tokens, whose BOS is `<s>` and whose EOS is `<end>`.
pub fn byte_level(pre: &str) -> GgufFile {
    GgufFile::new()
        .set("tokenizer.ggml.model", "gpt2")
        .set("tokenizer.ggml.pre", pre)
        .set("tokenizer.ggml.tokens", byte_level_tokens())
        .set("tokenizer.ggml.token_type", [&[1; 270][..], &OTHERS.map(|x| x.1)].concat())
        .set("tokenizer.ggml.merges", MERGES.to_vec())
        .set("tokenizer.ggml.bos_token_id", 270u32)
        .set("tokenizer.ggml.eos_token_id", 272u32)
}

const PIECES: [&str; 13] =
    ["<unk>", "<s>", "</s>", "<0xC3>", "<0xA9>", "<0x0A>", "▁", "a", "b", "c", "ab", "bc", "▁a"];

fn sentence_piece() -> GgufFile {
    GgufFile::new()
        .set("tokenizer.ggml.model", "llama")
        .set("tokenizer.ggml.tokens", PIECES.to_vec())
        .set("tokenizer.ggml.token_type", vec![2, 3, 3, 6, 6, 6, 1, 1, 1, 1, 1, 1, 1])
        .set("tokenizer.ggml.scores", [&[0f32; 10][..], &[-2.0, -1.0, -2.0]].concat())
}

/// Opens `bytes` as `tiny.gguf`.
pub fn opened(bytes: &[u8]) -> Result<Gguf> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("tiny.gguf"), bytes)?;
    Ok(Gguf::open(folder.path().join("tiny.gguf"))?)
}

fn load(file: &GgufFile) -> Result<Tokenizer> {
    Tokenizer::from_gguf(&opened(&file.to_bytes())?)
}

/// The tokens of `text`, with a space between each two.
fn spelled(file: &GgufFile, text: &str, add_special: bool) -> String {
    let gguf = opened(&file.to_bytes()).unwrap();
    let tokens: &tensor_io::GgufStrings = gguf.get("tokenizer.ggml.tokens").unwrap();
    let ids = Tokenizer::from_gguf(&gguf).unwrap().encode(text, add_special).unwrap();
    Vec::from_iter(ids.iter().map(|&id| tokens.get(id as usize).unwrap())).join(" ")
}

fn decoded(mut decoder: Decoder, ids: &[u32]) -> Vec<String> {
    let mut parts = Vec::from_iter(ids.iter().map(|&id| decoder.push(id).to_owned()));
    parts.push(decoder.finish().into());
    parts
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: Result<T>, file: &str, cause: &str) {
    let message = format!("{:#}", result.unwrap_err());
    assert!(message.matches(file).count() == 1 && message.contains(cause), "{message}");
}

/// SmolLM's pipeline for the same vocabulary, wholly in the `tokenizers` crate.
fn reference() -> tokenizers::Tokenizer {
    let vocabulary = Vocab::from_iter(byte_level_tokens().into_iter().zip(0..));
    let merges = MERGES.map(|merge| merge.split_once(' ').unwrap());
    let merges = merges.map(|(left, right)| (left.into(), right.into())).into();
    let model = BPE::builder().vocab_and_merges(vocabulary, merges).build().unwrap();
    let mut tokenizer = tokenizers::Tokenizer::new(model);
    let steps = vec![Digits::new(true).into(), ByteLevel::new(false, true, true).into()];
    tokenizer.with_pre_tokenizer(Some(Sequence::new(steps)));
    let added = OTHERS[..5].iter().map(|&(text, kind)| AddedToken::from(text, kind == 3));
    tokenizer.add_tokens(added.map(|token| token.normalized(false))).unwrap();
    tokenizer
}

/// Loads a folder that has this `tokenizer.json`.
fn load_folder(pipeline: &serde_json::Value) -> Result<Tokenizer> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("tokenizer.json"), pipeline.to_string())?;
    fs::write(folder.path().join("tokenizer_config.json"), r#"{"eos_token": "<end>"}"#)?;
    Tokenizer::from_folder(folder.path())
}

#[test]
fn ids_agree_with_the_tokenizers_crate_and_decode_to_their_text() -> Result<()> {
    let reference = reference();
    let mut pipeline = serde_json::to_value(&reference)?;
    let loaded = [load(&byte_level("smollm"))?, load_folder(&pipeline)?];
    pipeline["model"]["merges"] = json!(MERGES);
    let loaded = Vec::from_iter(loaded.into_iter().chain([load_folder(&pipeline)?]));
    let sample = "the café's  1234 aaaaa\n\n\tthe   cafe\u{301} 😀<think>\0\u{ad}";
    let words = [" ", "   ", "\n", "aa", "the", "é", "12", "<think>", "'s", "中"];
    let texts =
        mutants(sample.as_bytes(), &words).map(|x| String::from_utf8_lossy(&x).into_owned());
    // The long text is cut into several parts.
    for text in texts.take(cases(200)).chain(["the   aaa 12 \n\n ".repeat(600)]) {
        let wanted = reference.encode(&*text, false).unwrap();
        for tokenizer in &loaded {
            assert_eq!(tokenizer.encode(&text, true)?, wanted.get_ids(), "{text:?}");
            assert_eq!(decoded(tokenizer.decoder(), wanted.get_ids()).concat(), text);
        }
    }
    assert!(
        loaded.iter().all(|tokenizer| tokenizer.len() == 276 && tokenizer.ends_generation(272))
    );
    Ok(())
}

#[test]
fn each_pre_tokenizer_cuts_words_in_its_own_way() {
    for (pre, wanted) in [
        ("gpt-2", "1234 Ċ Ċ x y z , eT"),
        ("smollm", "1 2 3 4 Ċ Ċ x y z , eT"),
        ("llama-bpe", "<s> 123 4 ĊĊ xyz , eT"),
        ("dbrx", "123 4 ĊĊ x y z , eT"),
        ("qwen2", "1 2 3 4 ĊĊ x y z , eT"),
        ("tekken", "<s> 1 2 3 4 ĊĊ xyz , e T"),
    ] {
        assert_eq!(spelled(&byte_level(pre), "1234\n\nxyz,eT", true), wanted, "{pre}");
    }
}

#[test]
fn bos_and_eos_are_added_as_the_file_says_and_bos_only_once() {
    let file = byte_level("llama-bpe");
    assert_eq!(spelled(&file, "a", false), "a");
    assert_eq!(spelled(&file, "", true), "<s>");
    assert_eq!(spelled(&file, "<s>a<s><s>", true), "<s> a <s><s>");
    let file = file.set("tokenizer.ggml.add_bos_token", false);
    assert_eq!(spelled(&file.set("tokenizer.ggml.add_eos_token", true), "a", true), "a <end>");
}

#[test]
fn sentence_piece_merges_by_score_and_falls_back_to_bytes() {
    let file = sentence_piece();
    assert_eq!(spelled(&file, "abc", true), "<s> ▁a bc");
    // Of two pairs with one score, the left is joined.
    assert_eq!(spelled(&file, "ab  é\n", false), "▁a b ▁ ▁ <0xC3> <0xA9> <0x0A>");
    assert_eq!(spelled(&file, "<s>b</s> b", true), "<s> ▁ b </s> ▁ ▁ b");
    assert_eq!(spelled(&file.clone().set("general.name", "Phi-3"), "</s>\n b", false), "</s> ▁ b");
    assert_fails(load(&file).unwrap().encode("z", false), "\"z\"", "<0x7A>");
    assert_eq!(spelled(&file.set("tokenizer.ggml.add_space_prefix", false), "ab", false), "ab");
}

#[test]
fn a_decoder_gives_whole_characters_and_hides_control_tokens() -> Result<()> {
    let tokenizer = load(&sentence_piece())?;
    let ids = [1, 12, 3, 4, 12, 2, 99];
    assert_eq!(decoded(tokenizer.decoder(), &ids), ["", " a", "", "é", " a", "", "", ""]);
    assert_eq!(decoded(tokenizer.decoder_at_start(), &ids).concat(), "aé a");
    let broken = ["\u{fffd}", "", "\u{fffd}a", "", "\u{fffd}"];
    assert_eq!(decoded(tokenizer.decoder(), &[4, 3, 7, 3]), broken);

    let tokenizer = load(&byte_level("qwen2"))?;
    let ids = tokenizer.encode(" 😀<|im_end|><think>", false)?;
    let wanted = [" ", "", "", "", "😀", "", "<think>", ""];
    assert_eq!(decoded(tokenizer.decoder_at_start(), &ids), wanted);
    Ok(())
}

#[test]
fn generation_ends_at_the_named_tokens_and_the_usual_ones() -> Result<()> {
    let tokenizer = load(&byte_level("qwen2").set("tokenizer.ggml.eot_token_id", 5u32))?;
    assert_eq!(Vec::from_iter((0..300).filter(|&id| tokenizer.ends_generation(id))), [5, 271, 272]);
    Ok(())
}

#[test]
fn a_tokenizer_that_is_unknown_or_unsound_is_refused_with_the_path() {
    let key = |name: &str| format!("tokenizer.ggml.{name}");
    let (bytes, pieces) = (|| byte_level("llama3"), sentence_piece);
    for (file, cause) in [
        (GgufFile::new(), "\"tokenizer.ggml.model\": the metadata lacks it"),
        (bytes().set(&key("model"), "bert"), "the model \"bert\" is not supported"),
        (bytes().without(&key("pre")), "\"tokenizer.ggml.pre\": the metadata lacks it"),
        (byte_level("falcon"), "the pre-tokenizer \"falcon\" is not supported"),
        (bytes().set(&key("merges"), vec!["ab"]), "merge 0, \"ab\", is not two tokens"),
        (bytes().set(&key("merges"), vec!["a b"]), "needs the missing token \"ab\""),
        (bytes().set(&key("merges"), vec!["xy z"]), "needs the missing token \"xy\""),
        (bytes().set(&key("eos_token_id"), 276u32), "eos_token_id is 276, and there are 276"),
        (bytes().without(&key("bos_token_id")), "add BOS, and names none"),
        (bytes().set(&key("token_type"), vec![1; 3]), "token_type has 3 values for 276 tokens"),
        (bytes().set(&key("token_type"), vec![6; 276]), "token 0, \"!\", cannot have type 6"),
        (bytes().set(&key("tokens"), vec!["a"; 276]), "tokens 0 and 1 are both \"a\""),
        (bytes().set(&key("suppress_tokens"), vec![1]), "suppress_tokens is not supported"),
        (pieces().set(&key("scores"), vec![0f32]), "scores has 1 values for 13 tokens"),
        (pieces().set(&key("scores"), vec![f32::NAN; 13]), "token 0 is NaN"),
        (pieces().set(&key("remove_extra_whitespaces"), true), "remove_extra_whitespaces"),
    ] {
        assert_fails(load(&file), "tiny.gguf", cause);
    }
    let unbroken = load(&bytes()).unwrap().encode(&" ".repeat(300_000), false);
    assert_fails(unbroken, "300000", "with no break");
}

#[test]
fn a_folder_that_asks_for_another_pipeline_is_refused() {
    for (pointer, value, cause) in [
        ("/normalizer", json!({"type": "NFC"}), "its normalizer"),
        ("/pre_tokenizer", json!({"type": "Whitespace"}), "its pre_tokenizer"),
        ("/model/ignore_merges", json!(true), "its ignore_merges"),
        ("/added_tokens/0/rstrip", json!(true), "rstrip"),
        ("/added_tokens/0/id", json!(u32::MAX), "has the id 4294967295"),
    ] {
        let mut pipeline = serde_json::to_value(reference()).unwrap();
        *pipeline.pointer_mut(pointer).unwrap() = value;
        assert_fails(load_folder(&pipeline), "tokenizer.json", cause);
    }
}

#[test]
fn a_mutated_vocabulary_gives_an_error_or_ids_that_it_has() {
    let words: [&[u8]; 7] = [b"\0", b"\x03", b"\x06", b"\xff", b" ", b"a", b"\xff\xff\xff\x7f"];
    for (file, count) in [(sentence_piece(), 1500), (byte_level("gpt-2"), 150)] {
        for bytes in mutants(&file.to_bytes(), &words).take(cases(count)) {
            let Ok(tokenizer) = opened(&bytes).and_then(|file| Tokenizer::from_gguf(&file)) else {
                continue;
            };
            let ids = tokenizer.encode("<s>abc é\n", true).unwrap_or_default();
            assert!(ids.iter().all(|&id| (id as usize) < tokenizer.len()));
            decoded(tokenizer.decoder(), &Vec::from_iter(0..300));
        }
    }
}
