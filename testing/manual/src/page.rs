//! What a page of Markdown holds.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

/// The labels of blocks that are not Rust. Any other is held to be, so a misspelling hides no code.
const OTHER_LANGUAGES: &[&str] = &["c", "console", "json", "python", "sh", "text", "toml", "yaml"];

#[derive(Default)]
pub struct Page {
    /// From the repository's root.
    pub path: String,
    pub rust: Vec<Block>,
    /// The targets of its links and images.
    pub links: Vec<String>,
    /// What a link to each heading has after its `#`.
    pub anchors: Vec<String>,
}

pub struct Block {
    pub line: usize,
    pub label: String,
    pub code: String,
}

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The README, and then each page in `docs/`.
pub fn manual() -> Vec<Page> {
    let docs = root().join("docs").read_dir().unwrap();
    let docs = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let paths = ["README.md".into()].into_iter().chain(docs).filter(|path| path.ends_with(".md"));
    paths.map(|path| Page::parse(&path, &fs::read_to_string(root().join(&path)).unwrap())).collect()
}

impl Page {
    pub fn parse(path: &str, markdown: &str) -> Page {
        let mut page = Page { path: path.into(), ..Page::default() };
        // Since the start of the latest heading or block of code.
        let mut text = String::new();
        let mut label = String::new();
        for (event, range) in Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter() {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    label = match kind {
                        CodeBlockKind::Fenced(label) => label.into_string(),
                        CodeBlockKind::Indented => String::new(),
                    };
                }
                Event::Text(part) | Event::Code(part) => text.push_str(&part),
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::End(TagEnd::CodeBlock) if !OTHER_LANGUAGES.contains(&&*label) => {
                    let line = markdown[..range.start].matches('\n').count() + 1;
                    page.rust.push(Block { line, label: label.clone(), code: text.clone() });
                }
                _ => {}
            }
        }
        page
    }
}

/// As GitHub makes it, for a heading that is not repeated.
fn anchor(heading: &str) -> String {
    let kept = |c: char| c.is_alphanumeric() || matches!(c, ' ' | '-' | '_');
    heading.to_lowercase().replace(|c| !kept(c), "").replace(' ', "-")
}
