//! The check that the files of a crate do not import each other in a circle.
//!
//! A file imports another when its code or a private `use` names something that the other defines,
//! through any number of re-exports. `mod` lines, `pub use` lines, docs and tests import nothing.

mod modules;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use anyhow::{Result, ensure};

use modules::{Modules, Segments};

/// For each file, the files that it imports, with the names that it takes from each.
type Imports<'a> = BTreeMap<&'a Path, BTreeMap<&'a Path, BTreeSet<String>>>;

/// Fails if the crate whose `lib.rs` is in `source` has circles. The error lists their imports.
pub fn check(source: &Path) -> Result<()> {
    let modules = modules::read(source)?;
    let imports = imports(&modules);
    let reach = BTreeMap::from_iter(imports.keys().map(|&file| (file, reachable(&imports, file))));
    let circle_of = |file| {
        BTreeSet::from_iter(reach[file].iter().copied().filter(|to| reach[to].contains(file)))
    };
    let circles = BTreeSet::from_iter(imports.keys().map(|&file| circle_of(file)));
    let mut report = String::new();
    for circle in circles.iter().filter(|circle| !circle.is_empty()) {
        write!(report, "\n{} files import each other:", circle.len())?;
        for from in circle {
            for (to, names) in imports[from].iter().filter(|(to, _)| circle.contains(*to)) {
                let (from, to) = (from.strip_prefix(source)?, to.strip_prefix(source)?);
                let names = Vec::from_iter(names.iter().cloned()).join(", ");
                write!(report, "\n  {} -> {}: {names}", from.display(), to.display())?;
            }
        }
    }
    ensure!(report.is_empty(), "in {}:{report}", source.display());
    Ok(())
}

fn imports(modules: &Modules) -> Imports<'_> {
    let mut imports = Imports::new();
    for (name, module) in modules {
        let imported = imports.entry(&module.file).or_default();
        for path in &module.paths {
            if let Some(Found { module: owner, item: Some(item) }) = resolve(modules, name, path)
                && modules[&owner].file != module.file
            {
                imported.entry(&modules[&owner].file).or_default().insert(item);
            }
        }
    }
    imports
}

/// The files that one or more imports lead to from `start`.
fn reachable<'a>(imports: &Imports<'a>, start: &'a Path) -> BTreeSet<&'a Path> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![start]);
    while let Some(file) = pending.pop() {
        pending.extend(imports[file].keys().copied().filter(|&next| found.insert(next)));
    }
    found
}

/// A module of the crate, or an item that the module defines.
struct Found {
    module: Segments,
    item: Option<String>,
}

/// What `path` names in the module `from`, unless that is local or in another crate.
fn resolve(modules: &Modules, from: &[String], path: &[String]) -> Option<Found> {
    let mut found = Found { module: from.to_vec(), item: None };
    for (index, segment) in path.iter().enumerate() {
        match segment.as_str() {
            _ if found.item.is_some() => break,
            "crate" => found.module.truncate(1),
            "super" => _ = found.module.pop(),
            "self" => {}
            name => found = member(modules, found.module, name, index, index + 1 == path.len())?,
        }
    }
    Some(found)
}

/// What `name` stands for in the module `owner`, as the segment `index` of a path.
fn member(
    modules: &Modules,
    owner: Segments,
    name: &str,
    index: usize,
    is_last: bool,
) -> Option<Found> {
    let module = modules.get(&owner)?;
    let item_of =
        |module: &Segments| Some(Found { module: module.clone(), item: Some(name.into()) });
    let child = [&owner[..], &[name.into()]].concat();
    let is_child = modules.contains_key(&child);
    // A module and a function may share a name, and only the module can be followed by `::`.
    let alias =
        module.aliases.get(name).filter(|path| path[0] != name || is_child && path.len() > 1);
    if is_child && (!is_last || alias.is_none()) {
        return Some(Found { module: child, item: None });
    }
    if let Some(path) = alias {
        return resolve(modules, &owner, path);
    }
    let macro_name = name.trim_end_matches('!');
    if module.items.contains(name) || module.macros.contains(macro_name) {
        return item_of(&owner);
    }
    // `#[macro_export]` and `#[macro_use]` make a macro known outside its module.
    if (name != macro_name || index > 0 && owner.len() == 1)
        && let Some((definer, _)) = modules.iter().find(|(_, m)| m.macros.contains(macro_name))
    {
        return item_of(definer);
    }
    if index == 0 {
        return None;
    }
    // The item comes from a macro, so its module only shows the name as one of the macro's arguments.
    let globbed = module.globs.iter().filter_map(|glob| resolve(modules, &owner, glob));
    let mut sources = globbed.filter(|found| found.item.is_none()).map(|found| found.module);
    let has_name = |source: &Segments| {
        modules[source].items.contains(name) || modules[source].paths.iter().any(|p| p == &[name])
    };
    item_of(&sources.find(has_name).unwrap_or(owner.clone()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    /// The lines of the report on a crate with these files.
    fn report(files: &[(&str, &str)]) -> Vec<String> {
        let source = tempfile::tempdir().unwrap();
        for (name, code) in files {
            fs::create_dir_all(source.path().join(name).parent().unwrap()).unwrap();
            fs::write(source.path().join(name), code).unwrap();
        }
        let report = super::check(source.path()).err().map_or(String::new(), |e| e.to_string());
        report.lines().skip(1).map(|line| line.trim().replace('\\', "/")).collect()
    }

    /// The report where `b.rs` imports `a.rs`, which has `code` besides.
    fn report_with(code: &str) -> Vec<String> {
        report(&[
            ("lib.rs", "mod a; mod b; pub use a::A; pub use b::{B, B as Renamed, b};"),
            ("a.rs", &format!("pub struct A; {code}")),
            ("b.rs", "use crate::A; pub struct B; pub fn b() {} macro_rules! m { () => {} }"),
        ])
    }

    #[test]
    fn each_way_to_import_closes_a_circle() {
        for (code, name) in [
            ("use crate::b::B;", "B"),
            ("use crate::{Renamed as Again};", "B"),
            ("use super::b::*;", "*"),
            ("use crate::b::{self as other}; fn f(x: other::B) {}", "B"),
            ("fn f() { assert!(crate::b()) }", "b"),
            ("fn f() { m!() }", "m!"),
            ("pub use crate::B; fn f() -> B { B }", "B"),
        ] {
            let edge = format!("a.rs -> b.rs: {name}");
            assert_eq!(report_with(code), ["2 files import each other:", &edge, "b.rs -> a.rs: A"]);
        }
    }

    #[test]
    fn docs_tests_re_exports_and_other_crates_close_none() {
        for code in [
            "/// See [`crate::B`].\nfn f() {}",
            "#[cfg(test)] mod tests { use crate::B; }",
            "pub(crate) use crate::B;",
            "use other::B; fn f(b: B) { b.b() }",
        ] {
            assert_eq!(report_with(code), [""; 0], "{code}");
        }
    }

    #[test]
    fn a_child_must_not_import_from_the_parent_that_uses_it() {
        let files = |parent| {
            [("lib.rs", "mod p;"), ("p/mod.rs", parent), ("p/c.rs", "use super::P; fn f() {}")]
        };
        assert_eq!(report(&files("mod c; struct P;")), [""; 0]);
        let want = ["2 files import each other:", "p/c.rs -> p/mod.rs: P", "p/mod.rs -> p/c.rs: f"];
        assert_eq!(report(&files("mod c; struct P; fn g() { c::f() }")), want);
    }
}
