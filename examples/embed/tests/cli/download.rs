//! Downloads from a local stand-in for the Hub.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::tempdir;

use crate::mock_hub::{COMMIT, Fault, Hub, sha256};
use crate::tiny::Model;
use crate::{assert_fails, embeddings, program, with_model};

const FOLDER: &str = "models--sentence-transformers--all-MiniLM-L6-v2";
const WEIGHTS: &str = "GET /storage/model.safetensors";

/// The program with none of the user's caches, proxies or settings.
fn client(hub: &Hub, variable: &str, cache: impl AsRef<Path>) -> Command {
    let mut command = program();
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "SystemRoot"));
    command.env("HF_ENDPOINT", format!("{}/", hub.endpoint)).env(variable, cache.as_ref());
    command
}

#[test]
fn the_model_is_downloaded_once_into_the_usual_layout() {
    let (hub, home, model) = (Hub::start(Fault::None), tempdir().unwrap(), Model::new());
    let expected = embeddings(&mut with_model(&model.save()), "cat");
    assert_eq!(embeddings(&mut client(&hub, "HF_HOME", &home), "cat"), expected);

    let root = home.path().join("hub").join(FOLDER);
    assert_eq!(fs::read_to_string(root.join("refs/main")).unwrap(), COMMIT);
    for (name, bytes) in model.files() {
        let path = root.join("snapshots").join(COMMIT).join(name);
        assert!(fs::read(&path).unwrap() == bytes);
        if cfg!(unix) {
            let etag = &sha256(&bytes)[..if name.ends_with(".json") { 40 } else { 64 }];
            assert_eq!(fs::read_link(path).unwrap(), Path::new("../../blobs").join(etag));
        }
    }
    let requests = hub.count("");
    assert_eq!(embeddings(&mut client(&hub, "HF_HOME", &home), "cat"), expected);
    assert_eq!(hub.count(""), requests);
}

#[test]
fn each_variable_puts_the_cache_where_python_would() {
    let hub = Hub::start(Fault::None);
    let home = if cfg!(windows) { "USERPROFILE" } else { "HOME" };
    for (variable, under) in [
        ("HF_HUB_CACHE", ""),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        (home, ".cache/huggingface/hub"),
    ] {
        let (chosen, outranked) = (tempdir().unwrap(), tempdir().unwrap());
        embeddings(client(&hub, home, &outranked).env(variable, chosen.path()), "cat");
        assert!(chosen.path().join(under).join(FOLDER).join("refs/main").is_file(), "{variable}");
    }
}

#[test]
fn a_failed_download_points_to_model_and_the_next_run_recovers() {
    for (fault, message) in [
        (Fault::HangUp, "config.json"),
        (Fault::NotFound, "404"),
        (Fault::LoginPage, "not from a Hugging Face Hub"),
        (Fault::RedirectLoop, "redirects"),
        (Fault::PathInEtag, "malformed etag"),
        (Fault::ShortWeights, "stopped after 1000 of"),
        (Fault::AlteredWeights, "SHA-256"),
    ] {
        let (hub, cache) = (Hub::start(fault), tempdir().unwrap());
        let parts = ["download of", "failed", "--model", &hub.endpoint, message];
        assert_fails(&mut client(&hub, "HF_HUB_CACHE", &cache), "cat", &parts);
        let blobs = fs::read_dir(cache.path().join(FOLDER).join("blobs")).into_iter().flatten();
        assert!(blobs.count() <= 2, "something is left of the weights");
        hub.state.lock().unwrap().fault = Fault::None;
        embeddings(&mut client(&hub, "HF_HUB_CACHE", &cache), "cat");
        assert_eq!(hub.count("GET /small/"), 2);
    }
}

#[test]
fn a_stalled_download_gives_up() {
    let (hub, cache) = (Hub::start(Fault::StalledWeights), tempdir().unwrap());
    let mut command = client(&hub, "HF_HUB_CACHE", &cache);
    assert_fails(command.env("HF_HUB_DOWNLOAD_TIMEOUT", "1"), "cat", &["timeout", "--model"]);
}

#[test]
fn offline_mode_makes_no_request() {
    let (hub, cache) = (Hub::start(Fault::None), tempdir().unwrap());
    let mut command = client(&hub, "HF_HUB_CACHE", &cache);
    assert_fails(command.env("HF_HUB_OFFLINE", "1"), "cat", &["HF_HUB_OFFLINE", "--model"]);
    assert_eq!(hub.count(""), 0);
}

#[test]
fn runs_that_start_together_share_one_download() {
    let (hub, cache) = (Hub::start(Fault::None), tempdir().unwrap());
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| embeddings(&mut client(&hub, "HF_HUB_CACHE", &cache), "cat"));
        }
    });
    assert_eq!(hub.count(WEIGHTS), 1);
}

#[test]
fn a_damaged_file_in_the_cache_is_named_and_deleting_it_is_enough() {
    let (hub, cache) = (Hub::start(Fault::None), tempdir().unwrap());
    let expected = embeddings(&mut client(&hub, "HF_HUB_CACHE", &cache), "cat");
    let path = cache.path().join(FOLDER).join("snapshots").join(COMMIT).join("model.safetensors");
    let bytes = fs::read(&path).unwrap();
    // Zeros at the right size, as a crash can leave.
    for damaged in [bytes[..bytes.len() / 2].to_vec(), vec![0; bytes.len()]] {
        fs::write(&path, damaged).unwrap();
        let parts = [path.to_str().unwrap(), "delete"];
        assert_fails(&mut client(&hub, "HF_HUB_CACHE", &cache), "cat", &parts);
        fs::remove_file(&path).unwrap();
        assert_eq!(embeddings(&mut client(&hub, "HF_HUB_CACHE", &cache), "cat"), expected);
    }
}
