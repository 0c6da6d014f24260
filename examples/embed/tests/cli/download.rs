//! Downloads from a local stand-in for the Hub.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use tempfile::tempdir;

use crate::mock_hub::{COMMIT, Fault, Hub, PIECE, Ranges, sha256};
use crate::tiny::Model;
use crate::{assert_fails, embeddings, program, run, stderr, with_model};

const FOLDER: &str = "models--sentence-transformers--all-MiniLM-L6-v2";
const WEIGHTS: &str = "GET /storage/model.safetensors";

/// The program with none of the user's caches, proxies or settings.
fn client(hub: &Hub, variable: &str, cache: impl AsRef<Path>) -> Command {
    let mut command = program();
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "SystemRoot"));
    command.env("HF_ENDPOINT", format!("{}/", hub.endpoint)).env(variable, cache.as_ref());
    command
}

/// Runs the program, and checks that the cache then has the right weights and nothing unfinished.
#[track_caller]
fn assert_downloads(command: &mut Command, cache: impl AsRef<Path>) {
    embeddings(command, "cat");
    let [.., (name, bytes)] = Model::new().files();
    let path = cache.as_ref().join(FOLDER).join("snapshots").join(COMMIT).join(name);
    assert!(fs::read(path).unwrap() == bytes);
    assert_eq!(unfinished(cache), [""; 0].map(PathBuf::from));
}

fn unfinished(cache: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(cache.as_ref().join(FOLDER).join("embed-partial"));
    entries.into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

/// Kills a run that has written the first piece of the weights, and returns the file that it left.
fn kill_during_download(hub: &Hub, cache: &Path) -> PathBuf {
    hub.state().fault = Fault::StalledWeights;
    let mut command = client(hub, "HF_HUB_CACHE", cache);
    let mut child = command.arg("cat").stderr(Stdio::null()).spawn().unwrap();
    let has_piece = |path: &PathBuf| path.metadata().is_ok_and(|file| file.len() == PIECE as u64);
    let left = loop {
        assert_eq!(child.try_wait().unwrap(), None);
        match unfinished(cache).into_iter().find(has_piece) {
            Some(path) => break path,
            None => thread::sleep(Duration::from_millis(5)),
        }
    };
    child.kill().and_then(|()| child.wait()).unwrap();
    hub.state().fault = Fault::None;
    left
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
    let check = |fault, message| {
        let (hub, cache) = (Hub::start(fault), tempdir().unwrap());
        // Otherwise each cut answer would bring the file nearer to its end.
        hub.state().ranges = Ranges::Ignored;
        let parts = ["download of", "failed", "--model", &hub.endpoint, message];
        assert_fails(&mut client(&hub, "HF_HUB_CACHE", &cache), "cat", &parts);
        let blobs = fs::read_dir(cache.path().join(FOLDER).join("blobs")).into_iter().flatten();
        assert!(blobs.count() <= 2, "the weights have a blob");
        hub.state().fault = Fault::None;
        assert_downloads(&mut client(&hub, "HF_HUB_CACHE", &cache), &cache);
        assert_eq!(hub.count("GET /small/"), 2);
    };
    // Side by side, since some wait between their tries.
    thread::scope(|scope| {
        for (fault, message) in [
            (Fault::HangUp, "config.json"),
            (Fault::Busy, "503"),
            (Fault::NotFound, "404"),
            (Fault::LoginPage, "not from a Hugging Face Hub"),
            (Fault::RedirectLoop, "redirects"),
            (Fault::PathInEtag, "malformed etag"),
            (Fault::ShortWeights, "stopped after 20000 of"),
            (Fault::AlteredWeights, "SHA-256"),
        ] {
            scope.spawn(move || check(fault, message));
        }
    });
}

#[test]
fn a_fault_that_passes_is_outlasted_and_a_refusal_is_not_repeated() {
    for fault in [Fault::HangUp, Fault::Busy, Fault::AlteredWeights] {
        let (hub, cache) = (Hub::start(fault), tempdir().unwrap());
        hub.state().times = Some(1);
        assert_downloads(&mut client(&hub, "HF_HUB_CACHE", &cache), &cache);
        assert_eq!(hub.state().times, Some(0), "{fault:?}");
    }
    let (hub, cache) = (Hub::start(Fault::NotFound), tempdir().unwrap());
    assert_fails(&mut client(&hub, "HF_HUB_CACHE", &cache), "cat", &["404"]);
    assert_eq!(hub.count(""), 1);
}

#[test]
fn a_download_that_is_cut_again_and_again_fetches_each_byte_once() {
    let (hub, cache) = (Hub::start(Fault::ShortWeights), tempdir().unwrap());
    assert_downloads(&mut client(&hub, "HF_HUB_CACHE", &cache), &cache);
    let [.., (_, weights)] = Model::new().files();
    assert_eq!(hub.starts(WEIGHTS), Vec::from_iter((0..weights.len()).step_by(PIECE)));
    assert!(hub.count(WEIGHTS) > 5, "these are no more tries than any failure gets");
}

#[test]
fn a_server_that_cannot_resume_is_read_from_the_start() {
    for (ranges, starts) in [(Ranges::Ignored, &[0, PIECE][..]), (Ranges::Refused, &[0, PIECE, 0])]
    {
        let (hub, cache) = (Hub::start(Fault::ShortWeights), tempdir().unwrap());
        hub.state().times = Some(1);
        hub.state().ranges = ranges;
        assert_downloads(&mut client(&hub, "HF_HUB_CACHE", &cache), &cache);
        assert_eq!(hub.starts(WEIGHTS), starts, "{ranges:?}");
    }
}

#[test]
fn a_stalled_download_times_out_and_goes_on() {
    let (hub, cache) = (Hub::start(Fault::StalledWeights), tempdir().unwrap());
    hub.state().times = Some(1);
    let mut command = client(&hub, "HF_HUB_CACHE", &cache);
    let output = run(command.env("HF_HUB_DOWNLOAD_TIMEOUT", "1"), "cat");
    assert!(output.status.success() && stderr(&output).contains("timeout"), "{output:?}");
    assert_eq!(hub.starts(WEIGHTS)[..2], [0, PIECE]);
}

#[test]
fn a_killed_download_is_resumed_by_the_next_run() {
    let (hub, cache) = (Hub::start(Fault::None), tempdir().unwrap());
    kill_during_download(&hub, cache.path());
    assert_downloads(&mut client(&hub, "HF_HUB_CACHE", &cache), &cache);
    assert_eq!(hub.starts(WEIGHTS), [0, PIECE]);
}

#[test]
fn wrong_bytes_from_an_earlier_run_are_found_and_replaced() {
    let (hub, cache) = (Hub::start(Fault::None), tempdir().unwrap());
    fs::write(kill_during_download(&hub, cache.path()), [0; PIECE]).unwrap();
    assert_downloads(&mut client(&hub, "HF_HUB_CACHE", &cache), &cache);
    assert_eq!(hub.starts(WEIGHTS), [0, PIECE, 0]);
}

#[test]
fn the_unfinished_download_of_another_program_is_left_alone() {
    let (hub, cache) = (Hub::start(Fault::None), tempdir().unwrap());
    let ([.., (_, weights)], blobs) =
        (Model::new().files(), cache.path().join(FOLDER).join("blobs"));
    fs::create_dir_all(&blobs).unwrap();
    let theirs = ["incomplete", "part"].map(|end| blobs.join(sha256(&weights)).with_extension(end));
    theirs.iter().for_each(|path| fs::write(path, "theirs").unwrap());
    assert_downloads(&mut client(&hub, "HF_HUB_CACHE", &cache), &cache);
    theirs.iter().for_each(|path| assert_eq!(fs::read(path).unwrap(), b"theirs"));
}

#[test]
fn the_plain_etag_of_a_mirror_is_a_checksum_too() {
    let (hub, cache) = (Hub::start(Fault::AlteredWeights), tempdir().unwrap());
    hub.state().mirror = true;
    assert_fails(&mut client(&hub, "HF_HUB_CACHE", &cache), "cat", &["SHA-256"]);
    hub.state().fault = Fault::None;
    assert_downloads(&mut client(&hub, "HF_HUB_CACHE", &cache), &cache);
}

#[test]
fn a_password_is_sent_to_the_hub_and_not_to_its_storage() {
    let (hub, storage, cache) =
        (Hub::start(Fault::None), Hub::start(Fault::None), tempdir().unwrap());
    hub.state().storage = storage.endpoint.clone();
    let endpoint = hub.endpoint.replace("//", "//Aladdin:open%20sesame@");
    assert_downloads(client(&hub, "HF_HUB_CACHE", &cache).env("HF_ENDPOINT", endpoint), &cache);
    // The example of RFC 7617.
    for (server, expected) in [(hub, Some("Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==")), (storage, None)] {
        let requests = &server.state().requests;
        assert!(!requests.is_empty());
        requests.iter().for_each(|seen| assert_eq!(seen.authorization.as_deref(), expected));
    }
}

#[test]
fn no_message_shows_a_password() {
    use Fault::{AlteredWeights, Busy, HangUp, LoginPage, NotFound, RedirectLoop, ShortWeights};
    let once = [HangUp, Busy, ShortWeights].map(|fault| (fault, Some(1), "me:hunter2"));
    let always = [NotFound, LoginPage, RedirectLoop, AlteredWeights];
    let spellings = ["hunter2", "me:a@hunter2", "me:1/hunter2", "me:a hunter2", "me:#hunter2"];
    let cases = once.into_iter().chain(always.map(|fault| (fault, None, "me:hunter2")));
    for (fault, times, credentials) in cases.chain(spellings.map(|text| (NotFound, None, text))) {
        let (hub, cache) = (Hub::start(fault), tempdir().unwrap());
        hub.state().times = times;
        let endpoint = hub.endpoint.replace("//", &format!("//{credentials}@"));
        let mut command = client(&hub, "HF_HUB_CACHE", &cache);
        let message = stderr(&run(command.env("HF_ENDPOINT", endpoint), "cat"));
        let names_the_place = message.contains(&hub.endpoint) || message.contains("HF_ENDPOINT");
        assert!(names_the_place && !message.contains("hunter2"), "{fault:?}: {message}");
    }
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
    thread::scope(|scope| {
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
