//! Checkpoints of several files.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use tensor_core::{DType, Error, ErrorKind, Result, View};
use tensor_io::{Safetensors, SafetensorsWriter};

use crate::{assert_fails, cpu, forge, names_in};

const INDEX: &str = "model.safetensors.index.json";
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
fn contents(path: impl AsRef<Path>) -> Vec<u8> {
    let file = Safetensors::open(path).unwrap();
    let load = |name| file.load::<u8>(name, &cpu()).unwrap().to_vec().unwrap();
    file.entries().flat_map(|entry| load(entry.name())).collect()
}

/// Saves 41 bytes of `value`, and calls `before` with each tensor's name.
fn save(folder: &Path, most: u64, value: u8, before: impl Fn(&str) -> Result<()>) -> Result<()> {
    let mut writer = SafetensorsWriter::new();
    for (name, size) in SIZES {
        writer.declare(name, DType::U8, [size])?;
    }
    writer.metadata("format", "pt").max_shard_bytes(most);
    writer.save_with(folder.join("model.safetensors"), |name, slot| {
        before(name)?;
        let size = SIZES.iter().find(|tensor| tensor.0 == name).unwrap().1;
        slot.write(View::from_slice([size], &vec![value; size])?)
    })
}

fn standard_names(count: usize) -> Vec<String> {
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
    assert_eq!(index, json!({"metadata": {"total_size": 41}, "weight_map": map}));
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

#[cfg(unix)]
#[test]
fn new_shards_are_as_private_as_the_checkpoint_that_they_replace() -> Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempdir().unwrap();
    save(folder.path(), 41, 0, |_| Ok(()))?;
    let at = |name: &str| folder.path().join(name);
    fs::set_permissions(at("model.safetensors"), fs::Permissions::from_mode(0o600)).unwrap();
    for _ in 0..2 {
        save(folder.path(), 10, 1, |_| Ok(()))?;
        for name in &standard_names(3)[..3] {
            assert_eq!(fs::metadata(at(name)).unwrap().permissions().mode() & 0o777, 0o600);
        }
    }
    Ok(())
}
