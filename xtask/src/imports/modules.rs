//! Reads a crate's modules as tokens, so that paths inside macros are seen too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use proc_macro2::TokenTree::{self, Group, Ident, Punct};
use proc_macro2::{Delimiter, TokenStream};

/// The segments of a path, such as `["crate", "cpu", "Pool"]`.
pub type Segments = Vec<String>;

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    /// What each name stands for that a `use` or a `pub use` brings in.
    pub aliases: BTreeMap<String, Segments>,
    /// The paths that are brought in with `::*`.
    pub globs: Vec<Segments>,
    /// The names that its code defines.
    pub items: BTreeSet<String>,
    /// The names of its `macro_rules!`.
    pub macros: BTreeSet<String>,
    /// The paths in its code and its private `use` lines. A called macro's name ends with `!`.
    pub paths: Vec<Segments>,
}

/// Every module but those of tests, by its path from `crate`.
pub type Modules = BTreeMap<Segments, Module>;

const ITEM_KEYWORDS: [&str; 7] = ["const", "enum", "fn", "static", "struct", "trait", "type"];

pub fn read(source: &Path) -> Result<Modules> {
    let mut reader = Reader { source, modules: Modules::new() };
    reader.file(vec!["crate".into()], source.join("lib.rs"))?;
    Ok(reader.modules)
}

struct Reader<'a> {
    source: &'a Path,
    modules: Modules,
}

impl Reader<'_> {
    fn file(&mut self, name: Segments, file: PathBuf) -> Result<()> {
        let unreadable = || format!("cannot read {}", file.display());
        let text = fs::read_to_string(&file).with_context(unreadable)?;
        let code = text.parse().map_err(|error| anyhow!("{error}")).with_context(unreadable)?;
        self.modules.entry(name.clone()).or_default().file = file;
        self.code(&name, code)
    }

    fn code(&mut self, name: &Segments, code: TokenStream) -> Result<()> {
        let tokens = Vec::from_iter(code);
        let mut rest = &tokens[..];
        while !rest.is_empty() {
            rest = self.next(name, rest)?;
        }
        Ok(())
    }

    /// Records what `tokens` start with, and returns the tokens after it.
    fn next<'t>(&mut self, name: &Segments, tokens: &'t [TokenTree]) -> Result<&'t [TokenTree]> {
        let module = self.modules.get_mut(name).expect("a module is entered before it is read");
        let child = |child: &proc_macro2::Ident| [&name[..], &[child.to_string()]].concat();
        Ok(match tokens {
            [hash, Group(attribute), item @ ..] if is(hash, "#") => {
                if is_only_for_tests(&attribute.stream()) { after_item(item) } else { item }
            }
            [Ident(public), Group(_), Ident(word), rest @ ..]
            | [Ident(public), Ident(word), rest @ ..]
                if public == "pub" && word == "use" =>
            {
                module.read_use(rest, false)
            }
            [Ident(word), rest @ ..] if word == "use" => module.read_use(rest, true),
            [Ident(word), Ident(inner), Group(body), rest @ ..] if word == "mod" => {
                let file = module.file.clone();
                self.modules.entry(child(inner)).or_default().file = file;
                self.code(&child(inner), body.stream())?;
                rest
            }
            [Ident(word), Ident(inner), rest @ ..] if word == "mod" => {
                let stem = self.source.join(child(inner)[1..].join("/"));
                let flat = stem.with_extension("rs");
                self.file(child(inner), if flat.exists() { flat } else { stem.join("mod.rs") })?;
                rest
            }
            [Ident(word), _, Ident(defined), rest @ ..] if word == "macro_rules" => {
                module.macros.insert(defined.to_string());
                rest
            }
            [Ident(word), Ident(defined), rest @ ..]
                if ITEM_KEYWORDS.iter().any(|keyword| word == keyword)
                    && defined != "fn"
                    && !starts_with_colons(rest) =>
            {
                module.items.insert(defined.to_string());
                rest
            }
            // A method or a field is not a path.
            [dot, Ident(_), rest @ ..] if is(dot, ".") && !starts_with_colons(rest) => rest,
            [Ident(_), colon, ..] if is(colon, ":") && !starts_with_colons(&tokens[1..]) => {
                &tokens[2..]
            }
            [Ident(called), bang, Group(_), ..] if is(bang, "!") => {
                module.paths.push(vec![format!("{called}!")]);
                &tokens[2..]
            }
            [Ident(_), ..] => {
                let (path, rest) = split_path(tokens);
                module.paths.push(path);
                rest
            }
            [Group(group), rest @ ..] => {
                self.code(name, group.stream())?;
                rest
            }
            _ => &tokens[1..],
        })
    }
}

impl Module {
    /// Records a `use` line from after the keyword, and returns the tokens after the line.
    fn read_use<'t>(&mut self, tokens: &'t [TokenTree], is_import: bool) -> &'t [TokenTree] {
        // The `use<..>` of an `impl Trait` has no semicolon.
        if tokens.first().is_none_or(|first| is(first, "<")) {
            return tokens;
        }
        let end = tokens.iter().position(|token| is(token, ";")).unwrap_or(tokens.len());
        self.read_use_tree(&[], &tokens[..end], is_import);
        &tokens[end..]
    }

    fn read_use_tree(&mut self, prefix: &[String], tree: &[TokenTree], is_import: bool) {
        let (path, rest) =
            split_path(tree.split_first().filter(|x| is(x.0, "$")).map_or(tree, |x| x.1));
        let mut path = [prefix, &path].concat();
        let Some(last) = path.iter().rfind(|segment| *segment != "self").cloned() else { return };
        match rest.last() {
            Some(Group(branches)) => {
                let branches = Vec::from_iter(branches.stream());
                for branch in branches.split(|token| is(token, ",")).filter(|b| !b.is_empty()) {
                    self.read_use_tree(&path, branch, is_import);
                }
                return;
            }
            Some(Punct(_)) => {
                self.globs.push(path.clone());
                path.push("*".into());
            }
            Some(renamed) => _ = self.aliases.insert(renamed.to_string(), path.clone()),
            None => _ = self.aliases.insert(last, path.clone()),
        }
        self.paths.extend(is_import.then_some(path));
    }
}

fn is(token: &TokenTree, punctuation: &str) -> bool {
    matches!(token, Punct(_)) && token.to_string() == punctuation
}

fn starts_with_colons(tokens: &[TokenTree]) -> bool {
    matches!(tokens, [first, second, ..] if is(first, ":") && is(second, ":"))
}

/// The names with `::` between them that `tokens` start with, and the tokens after the last name.
fn split_path(tokens: &[TokenTree]) -> (Segments, &[TokenTree]) {
    let (mut path, mut rest, mut ahead) = (Segments::new(), tokens, tokens);
    while let [Ident(segment), after @ ..] = ahead {
        path.push(segment.to_string());
        rest = after;
        ahead = if starts_with_colons(after) { &after[2..] } else { &[] };
    }
    (path, rest)
}

fn is_only_for_tests(attribute: &TokenStream) -> bool {
    let text = attribute.to_string().replace(' ', "");
    ["cfg(test)", "cfg(doctest)", "cfg(all(test,"].iter().any(|start| text.starts_with(start))
}

/// The tokens after the first semicolon or block.
fn after_item(tokens: &[TokenTree]) -> &[TokenTree] {
    let is_block =
        |token: &TokenTree| matches!(token, Group(g) if g.delimiter() == Delimiter::Brace);
    let end = tokens.iter().position(|token| is(token, ";") || is_block(token));
    end.map_or(&[], |end| &tokens[end + 1..])
}
