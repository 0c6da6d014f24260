//! Finds the kernels in preprocessed source.

use std::collections::BTreeMap;

/// Splits `(inside) rest` at the matching parenthesis.
fn parenthesised(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start().strip_prefix('(')?;
    let mut depth = 1;
    let end = text.find(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0
    })?;
    Some((&text[..end], &text[end + 1..]))
}

/// The name in a function's declaration, and the arguments of its launch bounds.
fn name_and_bounds(mut text: &str) -> Option<(&str, &str)> {
    let mut bounds = "";
    loop {
        let (before, from) = text.split_at(text.find('(')?);
        let word = before.trim_end().rsplit(|c: char| !c.is_alphanumeric() && c != '_').next()?;
        let (inside, rest) = parenthesised(from)?;
        match word {
            "__launch_bounds__" => bounds = inside,
            "__attribute__" => {}
            _ => return Some((word, bounds)),
        }
        text = rest;
    }
}

/// Each kernel that is not a template, with the arguments of its launch bounds.
pub fn kernels(source: &str) -> BTreeMap<&str, &str> {
    let declarations = source.split([';', '{', '}']).filter(|text| text.contains("__global__"));
    let plain = declarations.filter(|text| !text.trim_start().starts_with("template"));
    plain.filter_map(name_and_bounds).collect()
}
