//! A path opens one whole checkpoint, whatever saves to it overlap, change its layout or are killed.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use tempfile::tempdir;
use tensor_core::{Error, ErrorKind, Result};

use crate::shards::{INDEX, contents, save, save_as, standard_names};
use crate::{assert_fails, child, child_folder, names_in};

const WHOLE: &str = "model.safetensors";
/// The name that is saved to and the largest shard, with the number of files that they give.
const LAYOUTS: [(&str, Option<u64>, usize); 6] = [
    (WHOLE, None, 1),
    (WHOLE, Some(41), 1),
    (WHOLE, Some(30), 3),
    (WHOLE, Some(10), 4),
    (INDEX, None, 2),
    (INDEX, Some(10), 4),
];

fn save_layout(folder: &Path, layout: usize, value: u8) -> Result<()> {
    let (name, most, _) = LAYOUTS[layout % LAYOUTS.len()];
    save_as(&folder.join(name), most, value, |_| Ok(()))
}

/// What each of the checkpoint's three names opens, which must be all of one save.
#[track_caller]
fn values(folder: &Path) -> [u8; 3] {
    ["", WHOLE, INDEX].map(|name| {
        let bytes = contents(folder.join(name));
        assert_eq!(bytes, [bytes[0]; 41]);
        bytes[0]
    })
}

#[test]
fn every_layout_replaces_every_other() -> Result<()> {
    for old in 0..LAYOUTS.len() {
        for (new, (name, _, files)) in LAYOUTS.into_iter().enumerate() {
            let folder = tempdir().unwrap();
            save_layout(folder.path(), old, 1)?;
            save_layout(folder.path(), new, 2)?;
            assert_eq!((values(folder.path()), names_in(&folder).len()), ([2; 3], files));
            assert!(name == WHOLE || folder.path().join(INDEX).is_file());
        }
    }
    Ok(())
}

#[test]
fn an_index_of_any_name_has_shards_of_its_own() -> Result<()> {
    let folder = tempdir().unwrap();
    save(folder.path(), 10, 1, |_| Ok(()))?;
    for value in [2, 3] {
        save_as(&folder.path().join("model.json"), Some(10), value, |_| Ok(()))?;
        assert_eq!(contents(folder.path().join("model.json")), [value; 41]);
    }
    assert_eq!((values(folder.path()), names_in(&folder).len()), ([1; 3], 8));
    Ok(())
}

#[test]
fn a_save_that_runs_inside_another_counts_until_that_one_ends() -> Result<()> {
    for (name, most, files) in LAYOUTS {
        for inner in 0..LAYOUTS.len() {
            let folder = tempdir().unwrap();
            save_as(&folder.path().join(name), most, 1, |tensor| {
                if tensor == "d" {
                    save_layout(folder.path(), inner, 2)?;
                    assert_eq!(values(folder.path()), [2; 3]);
                }
                Ok(())
            })?;
            assert_eq!((values(folder.path()), names_in(&folder).len()), ([1; 3], files));
        }
    }
    Ok(())
}

#[test]
fn readers_always_open_one_save_while_several_savers_race() -> Result<()> {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    save_layout(folder, 3, 0)?;
    std::thread::scope(|scope| {
        let savers = [0, 1, 2].map(|saver: usize| {
            let save = move |turn: usize| {
                save_layout(folder, turn * (saver + 1), (saver * 20 + turn) as u8)
            };
            scope.spawn(move || (0..20).try_for_each(save))
        });
        while !savers.iter().all(|saver| saver.is_finished()) {
            values(folder);
        }
        savers.into_iter().try_for_each(|saver| saver.join().unwrap())
    })?;
    let last = values(folder);
    assert!([[19; 3], [39; 3], [59; 3]].contains(&last), "{last:?}");
    assert!(names_in(folder).len() <= 4, "{:?}", names_in(folder));
    Ok(())
}

#[test]
fn saves_that_die_while_writing_leave_only_the_files_of_the_last() -> Result<()> {
    if let Some(folder) = child_folder() {
        // No destructor runs.
        return save(
            &folder,
            10,
            9,
            |name| if name == "d" { std::process::exit(3) } else { Ok(()) },
        );
    }
    for old in [None, Some(0), Some(3)] {
        let folder = tempdir().unwrap();
        old.map(|layout| save_layout(folder.path(), layout, 1)).transpose()?;
        let before = names_in(&folder).len();
        for _ in 0..3 {
            assert_eq!(child(folder.path()).output().unwrap().status.code(), Some(3));
            // Three shards, and the lock of their id.
            assert_eq!(names_in(&folder).len(), before + 4);
            assert!(old.is_none() || values(folder.path()) == [1; 3]);
        }
        save_layout(folder.path(), 0, 2)?;
        assert_eq!(names_in(&folder), [WHOLE]);
    }
    Ok(())
}

#[test]
fn a_kill_at_any_moment_leaves_a_whole_checkpoint_that_is_no_older_than_the_last_save() -> Result<()>
{
    if let Some(folder) = child_folder() {
        for value in 1..=u8::MAX {
            save_layout(&folder, usize::from(value) * 5, value)?;
            eprintln!("{value}");
        }
        return Ok(());
    }
    let folder = tempdir().unwrap();
    for round in 0..24 {
        let mut command = child(folder.path());
        let mut saver = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut saved = BufReader::new(saver.stderr.take().unwrap()).lines();
        let last: u8 = saved.nth(round % 6).unwrap().unwrap().parse().unwrap();
        // Reading meanwhile moves the kill to another point in the next save.
        (0..round).for_each(|_| _ = values(folder.path()));
        saver.kill().and_then(|()| saver.wait()).unwrap();
        assert!(values(folder.path()).iter().all(|&value| value >= last));
        assert!(names_in(&folder).len() <= 12, "{:?}", names_in(&folder));
    }
    save_layout(folder.path(), 3, 0)?;
    assert_eq!(names_in(&folder), standard_names(3));
    Ok(())
}

#[test]
fn shards_with_no_index_stay_unless_a_killed_save_left_them() -> Result<()> {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    save_layout(folder, 3, 1)?;
    fs::remove_file(folder.join(INDEX)).unwrap();
    let failed = save(folder, 10, 2, |_| Err(Error::new(ErrorKind::Io, "no room")));
    assert_fails(failed, ErrorKind::Io, &["no room"]);
    save_layout(folder, 0, 3)?;
    assert_eq!(names_in(folder).len(), 4);
    File::create(folder.join(".model.safetensors.tensor-io-lock")).unwrap();
    save_layout(folder, 0, 4)?;
    assert_eq!(names_in(folder), [WHOLE]);
    Ok(())
}

#[test]
fn a_checkpoint_that_is_only_named_like_a_shard_stays() -> Result<()> {
    let folder = tempdir().unwrap();
    let (folder, step) = (folder.path(), folder.path().join("model-00020-of-00100.safetensors"));
    save_as(&step, None, 9, |_| Ok(()))?;
    for layout in [3, 3, 2, 0, 0] {
        File::create(folder.join(".model.safetensors.tensor-io-lock")).unwrap();
        save_layout(folder, layout, 1)?;
        assert_eq!((contents(&step), names_in(folder).len()), (vec![9; 41], 1 + LAYOUTS[layout].2));
    }
    Ok(())
}

#[test]
fn the_shards_of_another_writer_go_with_their_index() -> Result<()> {
    for (layout, (_, _, files)) in LAYOUTS.into_iter().enumerate() {
        let folder = tempdir().unwrap();
        let shard = "model-00001-of-00007.safetensors";
        save_as(&folder.path().join(shard), None, 9, |_| Ok(()))?;
        // No file can have the last two names, which must not stop the save.
        let map = serde_json::json!({"a": shard, "b": format!("{shard}/x"), "c": "\0"});
        fs::write(folder.path().join(INDEX), format!(r#"{{"weight_map": {map}}}"#)).unwrap();
        save_layout(folder.path(), layout, 1)?;
        assert_eq!((values(folder.path()), names_in(&folder).len()), ([1; 3], files));
    }
    Ok(())
}

#[test]
fn shards_that_another_index_lists_stay() -> Result<()> {
    let folder = tempdir().unwrap();
    let (folder, best) = (folder.path(), folder.path().join("best.safetensors.index.json"));
    save_layout(folder, 3, 1)?;
    fs::copy(folder.join(INDEX), &best).unwrap();
    for (layout, value) in [(3, 2), (3, 3), (0, 4)] {
        save_layout(folder, layout, value)?;
        assert_eq!((values(folder), contents(&best)), ([value; 3], vec![1; 41]));
        assert_eq!(names_in(folder).len(), 4 + LAYOUTS[layout].2);
    }
    Ok(())
}

#[test]
fn a_reader_does_not_wait_for_the_lock() -> Result<()> {
    let folder = tempdir().unwrap();
    save_layout(folder.path(), 3, 1)?;
    let lock = File::create(folder.path().join(".model.safetensors.tensor-io-lock")).unwrap();
    lock.lock().unwrap();
    assert_eq!(values(folder.path()), [1; 3]);
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_save_into_a_folder_of_links_leaves_their_targets() -> Result<()> {
    for old in [0, 3] {
        let blobs = tempdir().unwrap();
        save_layout(blobs.path(), old, 1)?;
        for (new, (_, _, files)) in LAYOUTS.into_iter().enumerate() {
            let links = tempdir().unwrap();
            for name in names_in(&blobs) {
                std::os::unix::fs::symlink(blobs.path().join(&name), links.path().join(name))
                    .unwrap();
            }
            save_layout(links.path(), new, 2)?;
            assert_eq!((values(blobs.path()), values(links.path())), ([1; 3], [2; 3]));
            assert_eq!(names_in(&links).len(), files);
        }
    }
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_broken_index_does_not_keep_the_shards_of_killed_saves() -> Result<()> {
    let breaks: [fn(&Path) -> std::io::Result<()>; 2] =
        [|index| fs::write(index, "{"), |index| std::os::unix::fs::symlink("gone", index)];
    for make_broken in breaks {
        let folder = tempdir().unwrap();
        let left = folder.path().join("model-00001-of-00002.new4.safetensors");
        fs::write(&left, "half").and_then(|()| make_broken(&folder.path().join(INDEX))).unwrap();
        save(folder.path(), 10, 1, |_| {
            assert!(!left.exists());
            Ok(())
        })?;
        assert_eq!(names_in(&folder), standard_names(3));
    }
    Ok(())
}
