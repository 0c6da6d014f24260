//! No code in the manual escapes the doc tests, and no link in it is broken.

use crate::INCLUDED;
use crate::page::{Page, manual, root};

fn untested_code(page: &Page) -> Vec<String> {
    let mut faults = Vec::new();
    if !page.rust.is_empty() && !INCLUDED.contains(&&*page.path) {
        faults
            .push(format!("{}: has Rust code, so list it in testing/manual/src/lib.rs", page.path));
    }
    for block in &page.rust {
        let place = format!("{}:{}", page.path, block.line);
        // Of the other labels, some skip a block and some cost a program of its own.
        if !["rust", "rust,no_run"].contains(&&*block.label.replace(' ', "")) {
            faults.push(format!("{place}: is marked {:?}, not rust or rust,no_run", block.label));
        }
        if block.code.lines().any(|line| line.split_whitespace().next() == Some("#")) {
            faults.push(format!("{place}: has a hidden line, which GitHub would show"));
        }
    }
    faults
}

fn broken_links(page: &Page, pages: &[Page]) -> Vec<String> {
    let own = root().join(&page.path);
    let leads_somewhere = |link: &str| {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let target = if file.is_empty() { own.clone() } else { own.with_file_name(file) };
        let Ok(target) = target.canonicalize() else { return false };
        let is_target = |page: &&Page| root().join(&page.path).canonicalize().unwrap() == target;
        let has_anchor = |page: &Page| page.anchors.iter().any(|found| found == anchor);
        anchor.is_empty() || pages.iter().find(is_target).is_none_or(has_anchor)
    };
    let broken = page.links.iter().filter(|link| !link.contains("://") && !leads_somewhere(link));
    broken.map(|link| format!("{}: {link} leads nowhere", page.path)).collect()
}

#[track_caller]
fn assert_none(faults: impl Iterator<Item = String>) {
    let faults = Vec::from_iter(faults);
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn all_rust_code_is_a_doc_test() {
    assert_none(manual().iter().flat_map(untested_code));
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let pages = manual();
    assert_none(pages.iter().flat_map(|page| broken_links(page, &pages)));
}

#[test]
fn the_readme_links_to_every_page() {
    let pages = manual();
    let unlisted = pages[1..].iter().filter(|page| !pages[0].links.contains(&page.path));
    assert_none(unlisted.map(|page| format!("README.md: has no link to {}", page.path)));
}

#[test]
fn each_way_to_escape_the_doc_tests_is_found() {
    let faults = |path, markdown| untested_code(&Page::parse(path, markdown)).join("\n");
    let tested = "```rust\n#[derive(Clone)]\nstruct A;\n```\n```rust,no_run\nf();\n```";
    assert_eq!(faults("README.md", tested), "");
    assert_eq!(faults("docs/new.md", "```sh\n# a comment\n```"), "");
    assert!(faults("docs/new.md", tested).starts_with("docs/new.md: has Rust code"));
    for (markdown, fault) in [
        ("text\n\n```rust,ignore\nf();\n```", "README.md:3: is marked \"rust,ignore\""),
        ("- item\n\n  ```ignore\n  f();\n  ```", "README.md:3: is marked \"ignore\""),
        ("```rs\nf();\n```", "README.md:1: is marked \"rs\""),
        ("text\n\n    f();", "README.md:3: is marked \"\""),
        ("```rust\n# use a::f;\nf();\n```", "README.md:1: has a hidden line"),
    ] {
        assert!(faults("README.md", markdown).starts_with(fault), "{markdown}");
    }
}

#[test]
fn a_missing_file_or_heading_is_found() {
    let markdown = "## A key-value `cache`, twice\n\n[a](#a-key-value-cache-twice) [b](Cargo.toml) \
        [c](https://example.org/#c) [d](README.md#absent) ![e](absent.svg)";
    let pages = [Page::parse("README.md", markdown)];
    let want = ["README.md: README.md#absent leads nowhere", "README.md: absent.svg leads nowhere"];
    assert_eq!(broken_links(&pages[0], &pages), want);
}
