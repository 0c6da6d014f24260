//! `cargo xtask sanitize`: the tests of the crates with `unsafe`, under tools that watch memory.

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};

use crate::install;
use crate::sources::{has_threads, has_unsafe};
use crate::steps::Steps;
use crate::suite::{Build, CANARY, Suite, Tool};
use crate::toolchain::{Part, Toolchain};
use crate::workspace::{Package, Workspace};

const TOOLS: [(&str, Tool); 3] =
    [("address", Tool::Address), ("valgrind", Tool::Valgrind), ("thread", Tool::Thread)];

/// Fair scheduling lets a thread that spins give way to the one that it waits for.
const VALGRIND: &str =
    "valgrind --quiet --error-exitcode=99 --leak-check=no --fair-sched=yes --trace-children=yes";

pub fn run(workspace: &Workspace, args: &[OsString]) -> Result<()> {
    let (tools, named) = parse(workspace, args)?;
    ensure!(cfg!(target_os = "linux"), "`sanitize` runs only on Linux");
    let packages = if named.is_empty() { with_unsafe(workspace)? } else { named.clone() };
    // All is installed first, so that nothing turns out to be missing after a long wait.
    let mut suites = Vec::new();
    for tool in tools {
        let mut tested = Vec::new();
        for &package in &packages {
            if tool != Tool::Thread || !named.is_empty() || has_threads(package)? {
                tested.push(package);
            }
        }
        suites.push(suite(tool, workspace, tested)?);
    }
    let mut steps = Steps::new(&workspace.root);
    suites.iter().for_each(|suite| suite.run(&mut steps));
    steps.finish()
}

pub fn with_unsafe(workspace: &Workspace) -> Result<Vec<&Package>> {
    let mut found = Vec::new();
    for package in workspace.packages.iter().filter(|package| package.name != CANARY) {
        found.extend(has_unsafe(package)?.then_some(package));
    }
    Ok(found)
}

fn suite<'a>(tool: Tool, workspace: &'a Workspace, tested: Vec<&'a Package>) -> Result<Suite<'a>> {
    let build = |toolchain| Build::for_host(workspace, toolchain, &tested);
    let suite = |build| Suite::new(tool, build, &tested);
    // Tests ask for more memory than there is, and expect an error.
    let options = "allocator_may_return_null=1";
    Ok(match tool {
        Tool::Address => suite(build(Toolchain::CURRENT)?.sanitized("address"))
            .env("ASAN_OPTIONS", options)
            .canary("reads_past_the_end", "AddressSanitizer: heap-buffer-overflow"),
        // It would take the locks of a standard library that it cannot see into for races.
        Tool::Thread => {
            suite(build(Toolchain::with(workspace, Part::Source)?)?.sanitized("thread").with_std())
                .env("TSAN_OPTIONS", options)
                .canary("races", "ThreadSanitizer: data race")
        }
        _ => {
            install::program("valgrind", "valgrind")?;
            suite(build(Toolchain::CURRENT)?)
                .runner(VALGRIND)
                .canary("reads_unwritten_memory", "depends on uninitialised value")
        }
    })
}

/// The tools, which are all if none is named, and the packages that are named.
fn parse<'a>(workspace: &'a Workspace, args: &[OsString]) -> Result<(Vec<Tool>, Vec<&'a Package>)> {
    let (mut tools, mut packages) = (Vec::new(), Vec::new());
    let mut args = args.iter().map(|arg| arg.to_string_lossy());
    while let Some(arg) = args.next() {
        if let Some(&(_, tool)) = TOOLS.iter().find(|(name, _)| *name == arg) {
            tools.push(tool);
        } else if arg == "-p" || arg == "--package" {
            let name = args.next().with_context(|| format!("{arg} needs a package's name"))?;
            let package = workspace.packages.iter().find(|package| package.name == name);
            packages.push(package.with_context(|| format!("there is no package `{name}`"))?);
        } else {
            bail!("`sanitize` takes address, valgrind, thread and -p PACKAGE, not `{arg}`");
        }
    }
    if tools.is_empty() {
        tools.extend(TOOLS.map(|(_, tool)| tool));
    }
    Ok((tools, packages))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_choose_tools_and_packages_or_are_refused() {
        let workspace = Workspace::load().unwrap();
        let parse = |line: &str| {
            let args = Vec::from_iter(line.split_whitespace().map(OsString::from));
            let (tools, packages) = parse(&workspace, &args).map_err(|error| error.to_string())?;
            Ok::<_, String>((tools, Vec::from_iter(packages.iter().map(|p| p.name.as_str()))))
        };
        assert_eq!(parse(""), Ok((vec![Tool::Address, Tool::Valgrind, Tool::Thread], vec![])));
        assert_eq!(parse("-p tensor-io thread"), Ok((vec![Tool::Thread], vec!["tensor-io"])));
        assert_eq!(parse("-p io").unwrap_err(), "there is no package `io`");
        assert_eq!(parse("address -p").unwrap_err(), "-p needs a package's name");
        assert!(parse("memory").unwrap_err().ends_with("not `memory`"));
    }
}
