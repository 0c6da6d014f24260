//! Files that something happens to between `open` and a load.

use std::fs::{self, File};
use std::path::Path;
use std::time::SystemTime;

use tempfile::tempdir;
use tensor_core::{ErrorKind, Result, Tensor, View};
use tensor_io::{Npy, Safetensors, SafetensorsWriter, save_npy};

use crate::{assert_fails, cpu};

type Save = fn(&Path, View<'_, u8>) -> Result<()>;
type Load = Box<dyn FnOnce(&mut Tensor<u8>) -> Result<()>>;
type Open = fn(&Path) -> Result<Load>;

const FORMATS: &[(Save, Open)] = &[
    (
        |path, x| save_npy(path, x),
        |path| Npy::open(path).map(|file| Box::new(|to: &mut _| file.load_into(to)) as Load),
    ),
    (
        |path, x| SafetensorsWriter::new().add("x", x)?.save(path),
        |path| {
            Safetensors::open(path)
                .map(|file| Box::new(move |to: &mut _| file.load_into("x", to)) as Load)
        },
    ),
    #[cfg(feature = "npz")]
    (
        |path, x| tensor_io::NpzWriter::new().add("x", x)?.save(path),
        |path| {
            tensor_io::Npz::open(path)
                .map(|file| Box::new(move |to: &mut _| file.load_into("x", to)) as Load)
        },
    ),
];

/// So that a write shows, however coarse the file system's clock is.
fn make_old(path: &Path) {
    File::options().write(true).open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
}

#[test]
fn a_file_that_is_overwritten_in_place_is_an_error_and_the_destination_stays() -> Result<()> {
    let folder = tempdir().unwrap();
    let (path, other) = (folder.path().join("open"), folder.path().join("other"));
    for (save, open) in FORMATS {
        for new in [&[2][..], &[2; 3], &[2; 100]] {
            save(&path, View::from_slice([3], &[1; 3])?)?;
            save(&other, View::from_slice([new.len()], new)?)?;
            make_old(&path);
            let (load, mut to) = (open(&path)?, Tensor::from_slice(&cpu(), [3], &[0; 3])?);
            fs::write(&path, fs::read(&other).unwrap()).unwrap();
            assert_fails(
                load(&mut to),
                ErrorKind::Format,
                &[path.to_str().unwrap(), "has changed"],
            );
            assert_eq!(to.to_vec()?, [0; 3]);
        }
    }
    Ok(())
}

#[test]
fn a_file_that_is_linked_moved_or_replaced_by_a_save_still_loads() -> Result<()> {
    for (save, open) in FORMATS {
        let folder = tempdir().unwrap();
        let [path, link, moved] = ["open", "link", "moved"].map(|name| folder.path().join(name));
        save(&path, View::from_slice([3], &[1; 3])?)?;
        let (load, mut to) = (open(&path)?, Tensor::from_slice(&cpu(), [3], &[0; 3])?);
        fs::hard_link(&path, &link).and_then(|()| fs::rename(&link, &moved)).unwrap();
        save(&path, View::from_slice([3], &[2; 3])?)?;
        load(&mut to)?;
        assert_eq!(to.to_vec()?, [1; 3]);
    }
    Ok(())
}

#[test]
fn a_write_during_a_read_is_an_error() -> Result<()> {
    let folder = tempdir().unwrap();
    let path = folder.path().join("open");
    SafetensorsWriter::new().add("x", View::from_slice([3], &[1u8; 3])?)?.save(&path)?;
    make_old(&path);
    let rewrite = |_: &[u8]| fs::write(&path, fs::read(&path).unwrap()).unwrap();
    let read = Safetensors::open(&path)?.read_bytes("x", rewrite);
    assert_fails(read, ErrorKind::Format, &["has changed"]);
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn a_parent_and_a_forked_child_read_one_open_file_at_once() -> Result<()> {
    let folder = tempdir().unwrap();
    let (path, device) = (folder.path().join("shared"), cpu());
    let [ones, twos] = [View::from_slice([64], &[1u8; 64])?, View::from_slice([64], &[2; 64])?];
    SafetensorsWriter::new().add("ones", ones)?.add("twos", twos)?.save(&path)?;
    let file = Safetensors::open(&path)?;
    let read_often = |name: &str, want: View<'_, u8>| {
        let mut got = Tensor::from_slice(&device, [64], &[0u8; 64])?;
        for _ in 0..tensor_testkit::cases(20_000) {
            file.load_into(name, &mut got)?;
            assert_eq!(got, want);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let parent = scope.spawn(|| read_often("ones", ones));
        tensor_testkit::in_forked_child(|| read_often("twos", twos));
        parent.join().unwrap()
    })
}
