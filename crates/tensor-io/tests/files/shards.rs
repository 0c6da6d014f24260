//! Checkpoints of several files.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use tensor_core::{DType, Error, ErrorKind, Result, View};
use tensor_io::{Safetensors, SafetensorsWriter};

use crate::{assert_fails, cpu, forge, names_in};

pub const INDEX: &str = "model.safetensors.index.json";
const SIZES: [(&str, usize); 5] = [("a", 30), ("b", 6), ("c", 4), ("d", 1), ("e", 0)];

/// A shard whose tensors are each one byte: their name.
fn shard(names: &str) -> Vec<u8> {
    let mut header = json!({"__metadata__": {"format": "pt", names: ""}});
    for (at, name) in names.char_indices() {
        header[name.to_string()] =
            json!({"dtype": "U8", "shape": [], "data_offsets": [at, at + 1]});
    }
    forge::safetensors(header, names.as_bytes())
}

fn with_index(map: Value) -> TempDir {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("one"), shard("ca")).unwrap();
    fs::write(folder.path().join("two"), shard("b")).unwrap();
    let index = json!({"metadata": {"total_size": 3}, "weight_map": map});
    fs::write(folder.path().join(INDEX), format!("{index:#}")).unwrap();
    folder
}

fn usual() -> TempDir {
    with_index(json!({"a": "one", "b": "two", "c": "./one"}))
}

/// The bytes of all its tensors.
pub fn contents(path: impl AsRef<Path>) -> Vec<u8> {
    let file = Safetensors::open(path).unwrap();
    let load = |name| file.load::<u8>(name, &cpu()).unwrap().to_vec().unwrap();
    file.entries().flat_map(|entry| load(entry.name())).collect()
}

/// Saves 41 bytes of `value`, and calls `before` with each tensor's name.
pub fn save(
    folder: &Path,
    most: u64,
    value: u8,
    before: impl Fn(&str) -> Result<()>,
) -> Result<()> {
    save_as(&folder.join("model.safetensors"), Some(most), value, before)
}

pub fn save_as(
    path: &Path,
    most: Option<u64>,
    value: u8,
    before: impl Fn(&str) -> Result<()>,
) -> Result<()> {
    let mut writer = SafetensorsWriter::new();
    for (name, size) in SIZES {
        writer.declare(name, DType::U8, [size])?;
    }
    if let Some(most) = most {
        writer.max_shard_bytes(most);
    }
    writer.save_with(path, |name, slot| {
        before(name)?;
        let size = SIZES.iter().find(|tensor| tensor.0 == name).unwrap().1;
        slot.write(View::from_slice([size], &vec![value; size])?)
    })
}

pub fn standard_names(count: usize) -> Vec<String> {
    if count == 1 {
        return vec!["model.safetensors".into()];
    }
    let shards = (1..=count).map(|number| format!("model-0000{number}-of-0000{count}.safetensors"));
    shards.chain([INDEX.into()]).collect()
}

#[test]
fn an_index_its_folder_and_the_name_that_it_stands_for_open_all_the_shards() {
    let folder = usual();
    for name in [INDEX, "", "model.safetensors"] {
        assert_eq!(contents(folder.path().join(name)), b"cab");
    }
    let file = Safetensors::open(&folder).unwrap();
    assert!(file.metadata().keys().eq(["b", "ca", "format"]));
    assert_eq!(file.path(), folder.path());
    let shard = folder.path().join("two");
    assert_fails(file.load::<f32>("b", &cpu()), ErrorKind::DType, &[shard.to_str().unwrap()]);

    let index = folder.path().join(INDEX);
    let text = fs::read_to_string(&index).unwrap();
    fs::write(&index, format!("\u{feff}\r\n{}\r\n", text.replace('\n', "\r\n"))).unwrap();
    assert_eq!(contents(index), b"cab");
}

#[test]
fn a_folder_opens_its_usual_or_only_checkpoint_and_never_guesses() {
    let folder = tempdir().unwrap();
    let put = |name: &str, names| fs::write(folder.path().join(name), shard(names)).unwrap();
    put("net-00001-of-00002.safetensors", "s");
    assert_fails(Safetensors::open(&folder), ErrorKind::Io, &["net-00001", "no index"]);
    put("adapter.safetensors", "x");
    put("._adapter.safetensors", "m");
    assert_eq!(contents(&folder), b"x");
    put("other.safetensors", "y");
    assert_fails(Safetensors::open(&folder), ErrorKind::InvalidArgument, &["adapter", "other"]);
    put("model.safetensors", "z");
    assert_eq!(contents(&folder), b"z");

    let folder = usual();
    fs::rename(folder.path().join(INDEX), folder.path().join("net.safetensors.index.json"))
        .unwrap();
    assert_eq!(contents(&folder), b"cab");
}

#[cfg(unix)]
#[test]
fn a_folder_of_links_to_files_with_other_names_opens() {
    let (blobs, snapshot) = (usual(), tempdir().unwrap());
    for (hash, name) in [INDEX, "one", "two"].into_iter().enumerate() {
        let blob = blobs.path().join(hash.to_string());
        fs::rename(blobs.path().join(name), &blob).unwrap();
        std::os::unix::fs::symlink(blob, snapshot.path().join(name)).unwrap();
    }
    assert_eq!(contents(&snapshot), b"cab");
}

#[test]
fn an_index_that_does_not_fit_its_shards_is_refused() {
    let elsewhere = usual();
    let absolute = elsewhere.path().join("two");
    let relative = Path::new("..").join(elsewhere.path().file_name().unwrap()).join("two");
    for (map, kind, cause) in [
        (json!({"b": absolute}), ErrorKind::Format, "not a file inside"),
        (json!({"b": relative}), ErrorKind::Format, "not a file inside"),
        (json!({"b": ""}), ErrorKind::Format, "not a file inside"),
        (json!({"b": "three"}), ErrorKind::Io, "shard \"three\""),
        (json!({"b": "two", "z": "two"}), ErrorKind::Format, "\"two\": it lacks tensor \"z\""),
        (json!({"a": "one"}), ErrorKind::Format, "\"one\": it holds tensor \"c\""),
        (json!({"b": INDEX}), ErrorKind::Format, "JSON"),
        (json!({"b": 2}), ErrorKind::Format, "weight_map"),
        (json!(["two"]), ErrorKind::Format, "weight_map"),
    ] {
        assert_fails(Safetensors::open(with_index(map)), kind, &[INDEX, cause]);
    }
    for (name, bytes, cause) in [
        ("two", &b"version https://git-lfs.github.com/spec/v1\n"[..], "Git LFS"),
        ("two", &shard("b")[..20], "truncated"),
        (INDEX, b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (INDEX, b"", "empty"),
        (INDEX, b"\xff\xfe{\0}\0", "UTF-16"),
        (INDEX, b"{\"weight_map\": {\"a\"", "truncated"),
        (INDEX, b"{'weight_map': {}}", "not JSON"),
        (INDEX, b"{\"model_type\": \"bert\"}", "no \"weight_map\""),
    ] {
        let folder = usual();
        fs::write(folder.path().join(name), bytes).unwrap();
        assert_fails(Safetensors::open(&folder), ErrorKind::Format, &[name, cause]);
    }
}

#[test]
fn shards_are_filled_in_order_and_indexed_as_transformers_does() -> Result<()> {
    let (folder, names) = (tempdir().unwrap(), standard_names(3));
    save(folder.path(), 10, 7, |_| Ok(()))?;
    assert_eq!(names_in(&folder), names);
    let read = |name: &str| fs::read(folder.path().join(name)).unwrap();
    let map = json!({"a": names[0], "b": names[1], "c": names[1], "d": names[2], "e": names[2]});
    let index: Value = serde_json::from_slice(&read(INDEX)).unwrap();
    assert_eq!((&index["metadata"], &index["weight_map"]), (&json!({"total_size": 41}), &map));
    for (name, size) in SIZES {
        let bytes = read(map[name].as_str().unwrap());
        let shard = safetensors::SafeTensors::deserialize(&bytes).unwrap();
        assert_eq!(shard.tensor(name).unwrap().data(), vec![7; size]);
        let (_, header) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
        assert_eq!(header.metadata().as_ref().unwrap()["format"], "pt");
    }
    let misnamed = SafetensorsWriter::new().max_shard_bytes(1).save(&folder);
    assert_fails(misnamed, ErrorKind::InvalidArgument, &["model.safetensors"]);
    Ok(())
}

#[test]
fn the_old_checkpoint_stays_whole_until_the_new_one_has_replaced_it() -> Result<()> {
    let folder = tempdir().unwrap();
    let (folder, mut files) = (folder.path(), standard_names(3));
    save(folder, 10, 0, |_| Ok(()))?;
    for (value, (most, count)) in (1..).zip([(10, 3), (30, 2), (41, 1), (41, 1), (10, 3)]) {
        let fail = |name: &str| {
            assert_eq!(contents(folder), [value - 1; 41], "a kill here would lose it");
            if name == "e" { Err(Error::new(ErrorKind::Io, "the disk is full")) } else { Ok(()) }
        };
        assert_fails(save(folder, most, value, fail), ErrorKind::Io, &["\"e\"", "disk is full"]);
        assert_eq!((contents(folder), names_in(folder)), (vec![value - 1; 41], files));
        save(folder, most, value, |_| Ok(()))?;
        files = standard_names(count);
        assert_eq!((contents(folder), &names_in(folder)), (vec![value; 41], &files));
    }
    Ok(())
}

#[test]
fn a_save_clears_up_after_killed_ones_and_leaves_other_files() -> Result<()> {
    let folder = tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let (listed, stray) = ("model-00001-of-00003.new1.safetensors", &standard_names(3)[1]);
    let others = ["model-00001-of-00003.fp16.safetensors", "net-00001-of-00003.safetensors"];
    for name in others.into_iter().chain([listed, stray]) {
        fs::write(at(name), shard("x")).unwrap();
    }
    fs::write(at(INDEX), json!({"weight_map": {"x": listed}}).to_string()).unwrap();
    let still_there = |_: &str| {
        assert_eq!(contents(&folder), b"x");
        Ok(())
    };
    save(folder.path(), 10, 7, still_there)?;
    others.iter().for_each(|name| fs::remove_file(at(name)).unwrap());
    assert_eq!((contents(&folder), names_in(&folder)), (vec![7; 41], standard_names(3)));
    Ok(())
}

#[test]
fn the_index_decides_between_a_base_shard_and_its_patch() {
    let folder = with_index(json!({"a": "patch", "b": "two", "c": "one"}));
    let header = json!({"a": {"dtype": "U8", "shape": [], "data_offsets": [0, 1]}});
    fs::write(folder.path().join("patch"), forge::safetensors(header, b"A")).unwrap();
    assert_eq!(contents(&folder), b"cAb");
    let repeated = r#"{"weight_map": {"a": "patch", "c": "one", "a": "one"}}"#;
    fs::write(folder.path().join(INDEX), repeated).unwrap();
    assert_eq!(contents(&folder), b"ca");
}

#[test]
fn a_variant_is_found_and_replaced_under_each_name_that_hugging_face_gives_it() -> Result<()> {
    for (index, shard_name) in [
        ("model.safetensors.index.fp16.json", "model.fp16-00001-of-00001.safetensors"),
        ("model.safetensors.fp16.index.json", "model-00001-of-00001.fp16.safetensors"),
    ] {
        let folder = tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        fs::write(at(shard_name), shard("v")).unwrap();
        fs::write(at(index), json!({"weight_map": {"v": shard_name}}).to_string()).unwrap();
        for name in ["", "model.fp16.safetensors", index] {
            assert_eq!(contents(at(name)), b"v", "{name}");
        }
        fs::write(at("net.safetensors"), shard("n")).unwrap();
        assert_eq!(contents(&folder), b"n");
        save_as(&at("model.fp16.safetensors"), Some(30), 7, |_| Ok(()))?;
        assert_eq!((contents(at(index)), names_in(&folder).len()), (vec![7; 41], 4));
    }
    Ok(())
}

#[test]
fn a_shard_of_another_save_is_refused_and_equal_saves_have_equal_bytes() -> Result<()> {
    let [first, same, other] = [1, 1, 2].map(|value| {
        let folder = tempdir().unwrap();
        save(folder.path(), 10, value, |_| Ok(())).unwrap();
        folder
    });
    let names = standard_names(3);
    let read = |folder: &TempDir, name| fs::read(folder.path().join(name)).unwrap();
    assert!(names.iter().all(|name| read(&first, name) == read(&same, name)));
    assert!(Safetensors::open(&first)?.metadata().keys().eq(["format"]));
    fs::write(first.path().join(&names[1]), read(&other, &names[1])).unwrap();
    assert_fails(Safetensors::open(&first), ErrorKind::Format, &[&names[1], "another save"]);
    Ok(())
}

#[cfg(unix)]
#[test]
fn more_shards_than_descriptors_open_and_are_never_mixed() -> Result<()> {
    use rustix::process::{Resource, Rlimit, setrlimit};

    let Some(folder) = crate::child_folder() else {
        crate::assert_passes(&mut crate::child(tempdir().unwrap().path()));
        return Ok(());
    };
    setrlimit(Resource::Nofile, Rlimit { current: Some(24), maximum: Some(24) }).unwrap();
    let save = |values: &[u8]| {
        let mut writer = SafetensorsWriter::new();
        for (at, value) in values.chunks(1).enumerate() {
            writer.add(&format!("{at:02}"), View::from_slice([1], value)?)?;
        }
        writer.max_shard_bytes(1).save(folder.join("model.safetensors"))
    };
    let counting = Vec::from_iter(0..60);
    save(&counting)?;
    let held = Safetensors::open(&folder)?;
    assert_eq!(contents(&folder), counting);
    save(&[99; 60])?;
    assert_eq!(held.load::<u8>("01", &cpu())?.to_vec()?, [1]);
    assert_fails(held.load::<u8>("59", &cpu()), ErrorKind::Format, &["00060-of", "has changed"]);

    // As if it had been opened just before a save gave the shards their usual names.
    let (usual, marked) = ("00060-of-00060.safe", "00060-of-00060.new1.safe");
    let [from, to] = [usual, marked].map(|name| folder.join(format!("model-{name}tensors")));
    let index = fs::read_to_string(folder.join(INDEX)).unwrap();
    fs::write(folder.join(INDEX), index.replace(usual, marked)).unwrap();
    fs::rename(&from, &to).unwrap();
    let early = Safetensors::open(&folder)?;
    fs::rename(&to, &from).unwrap();
    assert_eq!(early.load::<u8>("59", &cpu())?.to_vec()?, [99]);
    Ok(())
}
