//! Runs the program as a user would, on a tiny model.

mod bad_input;
mod cuda;
mod folder;
mod results;

use folder::{Folder, table, tiny};

#[track_caller]
fn assert_close(a: &[f32], b: &[f32], slack: f32) {
    assert!(
        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| (a - b).abs() <= slack),
        "{a:?}\n{b:?}"
    );
}
