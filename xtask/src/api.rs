//! The listing of the public API in `api/`, and the rule that a function's doc says when it fails.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process;
use crate::workspace::Workspace;

/// The form of rustdoc's JSON that `public-api` reads, and the compilers that write it.
const FORMAT: u64 = 57;
const COMPILERS: &str = "Rust 1.94 or 1.95";

/// Set where cargo is to run this program in place of rustdoc.
pub const AS_RUSTDOC: &str = "XTASK_AS_RUSTDOC";

/// How the traits end that the crates make no promise about: the compiler's own, and a hidden one.
const UNPROMISED: [&str; 5] = ["Freeze", "Unpin", "UnwindSafe", "StructuralPartialEq", "Tree"];

/// Rustdoc, with its JSON output unlocked. Cargo itself must not see `RUSTC_BOOTSTRAP`: build scripts
/// watch that, and everything would be compiled again.
pub fn rustdoc(args: impl Iterator<Item = OsString>) -> Result<()> {
    process::run(Command::new("rustdoc").args(args).env("RUSTC_BOOTSTRAP", "1"))
}

/// The command that writes what [`check`] and [`write()`] read.
pub fn describe(workspace: &Workspace) -> Result<Command> {
    let mut doc = workspace.cargo_on_all("doc", "--no-deps --lib");
    doc.env("RUSTDOC", std::env::current_exe()?).env(AS_RUSTDOC, "1");
    doc.env("RUSTDOCFLAGS", "-Z unstable-options --output-format json");
    Ok(doc)
}

/// Whether this compiler's JSON can be read. If not, the reason.
pub fn unreadable(workspace: &Workspace) -> Result<Option<String>> {
    let json = read_json(&workspace.target.join("doc/tensor_core.json"))?;
    let found = &json["format_version"];
    Ok((found != FORMAT).then(|| {
        format!("the API listing needs {COMPILERS}: rustdoc wrote format {found}, not {FORMAT}")
    }))
}

/// Fails if a listing is out of date, or a function's doc does not say when it fails.
pub fn check(workspace: &Workspace) -> Result<()> {
    let mut faults = Vec::new();
    for_each_library(workspace, |api, file| {
        faults.extend(differences(&fs::read_to_string(file).unwrap_or_default(), &api.listing));
        faults.extend(api.silent.iter().map(|item| format!("does not say when it fails: {item}")));
        Ok(())
    })?;
    let advice = "If the change is meant, run `cargo xtask api`. A released line must stay.";
    ensure!(faults.is_empty(), "the public API:\n  {}\n{advice}", faults.join("\n  "));
    Ok(())
}

/// `cargo xtask api`.
pub fn write(workspace: &Workspace) -> Result<()> {
    process::run(&mut describe(workspace)?)?;
    unreadable(workspace)?.map_or(Ok(()), |reason| Err(anyhow::Error::msg(reason)))?;
    for_each_library(workspace, |api, file| {
        fs::write(file, &api.listing).with_context(|| format!("cannot write {}", file.display()))
    })?;
    check(workspace)
}

struct Api {
    /// An item to a line.
    listing: String,
    /// Functions that return a `Result`, and whose docs never mention failing.
    silent: BTreeSet<String>,
}

fn for_each_library(
    workspace: &Workspace,
    mut visit: impl FnMut(&Api, &Path) -> Result<()>,
) -> Result<()> {
    for package in workspace.libraries() {
        let json = workspace.target.join(format!("doc/{}.json", package.name.replace('-', "_")));
        let api = read_api(&json).with_context(|| format!("cannot read {}", json.display()))?;
        visit(&api, &workspace.root.join(format!("api/{}.txt", package.name)))?;
    }
    Ok(())
}

fn read_json(path: &Path) -> Result<Value> {
    let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(serde_json::from_slice(&text)?)
}

fn read_api(path: &Path) -> Result<Api> {
    let builder = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true);
    let items = builder.include_function_parameter_names(true).build()?;
    let index = &read_json(path)?["index"];
    let mut api = Api { listing: String::new(), silent: BTreeSet::new() };
    for item in items.items() {
        // `public-api` prints no colon before an associated type's bound.
        let line = shorten(&item.to_string().replace("<Elemtensor_", "<Elem: tensor_"));
        let parent = item.parent_id().map_or(&Value::Null, |id| &index[id.0.to_string()]);
        // A trait says what its implementations have, but for their types.
        let repeats_a_trait =
            !line.starts_with("pub type ") && parent["inner"]["impl"]["trait"].is_object();
        if repeats_a_trait || UNPROMISED.iter().any(|name| line.contains(&format!("{name} for "))) {
            continue;
        }
        if is_silent(&index[item.id().0.to_string()]) {
            api.silent.insert(line.clone());
        }
        // Such a line must never be new in a trait that users implement.
        let is_required = parent["inner"]["trait"].is_object()
            && index[item.id().0.to_string()]["inner"]["function"]["has_body"] == false;
        api.listing += &(line + if is_required { " // required\n" } else { "\n" });
    }
    Ok(api)
}

/// Drops the modules from other crates' paths, and private ones from ours. They move without harm.
fn shorten(line: &str) -> String {
    let is_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    let mut short = String::new();
    for piece in line.split_inclusive(|c| !is_path(c)) {
        let mut names = Vec::from_iter(piece.split("::"));
        let first_type = names.iter().position(|name| name.starts_with(char::is_uppercase));
        if let Some(first_type) = first_type.filter(|_| !names[0].is_empty()) {
            // These modules have types with the same names as others.
            let kept = ["backend", "io"].into_iter().find(|x| names[..first_type].contains(x));
            let is_ours_or_standard = names[0].starts_with("tensor_")
                || ["core", "alloc", "std"].contains(&names[0])
                || first_type == 0;
            names.drain(usize::from(!is_ours_or_standard)..first_type);
            names.splice(..0, kept);
        }
        short += &names.join("::");
    }
    short
}

fn is_silent(item: &Value) -> bool {
    let output = &item["inner"]["function"]["sig"]["output"]["resolved_path"]["path"];
    let docs = item["docs"].as_str().unwrap_or("").to_lowercase();
    output.as_str().is_some_and(|path| path.ends_with("Result"))
        && !["fail", "an error"].iter().any(|word| docs.contains(word))
}

/// The lines that only one side has. A checkout may have changed the line ends.
fn differences(listed: &str, actual: &str) -> Vec<String> {
    let [listed, actual] = [listed, actual].map(|text| BTreeSet::from_iter(text.lines()));
    let gone = listed.difference(&actual).map(|line| format!("- {line}"));
    gone.chain(actual.difference(&listed).map(|line| format!("+ {line}"))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_line_that_is_added_or_gone_is_a_difference_and_a_line_end_is_not() {
        assert_eq!(differences("a\r\nb\r\n", "b\nc\n"), ["- a", "+ c"]);
    }

    #[test]
    fn paths_keep_only_what_a_user_depends_on() {
        let line = "pub fn tensor_x::backend::Kernels::f(a: &tensor_core::device::Device) -> \
                    core::option::Option<half::binary16::Half<Self::Output>>";
        let want = "pub fn backend::Kernels::f(a: &Device) -> Option<half::Half<Self::Output>>";
        assert_eq!(shorten(line), want);
        assert_eq!(shorten("pub fn tensor_fill::zeros()"), "pub fn tensor_fill::zeros()");
    }

    #[test]
    fn a_function_that_can_fail_must_say_so() {
        let silent = |output: &str, docs: &str| {
            let function = json!({"sig": {"output": {"resolved_path": {"path": output}}}});
            is_silent(&json!({"docs": docs, "inner": {"function": function}}))
        };
        assert!(silent("crate::Result", "Adds."));
        assert!(!silent("Result", "Adds. Fails if the shapes differ.") && !silent("Vec", "Adds."));
    }
}
