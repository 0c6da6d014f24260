//! The forms of table that `--data` takes.

use anyhow::Result;
use digits::{Digit, Digits};

const PIXELS: usize = 64;

fn parse(bytes: &[u8]) -> Result<Vec<Digit>> {
    Digits::parse(bytes).map(|digits| [digits.split().0, digits.split().1].concat())
}

fn digits() -> Vec<Digit> {
    let digit = |n: usize| Digit {
        pixels: std::array::from_fn(|i| ((i * i + n) % 17) as u8),
        label: 7 + n as u8,
    };
    (0..3).map(digit).collect()
}

/// A line for each image, from its number, its pixels and its label.
fn saved(line: impl Fn(usize, String, u8) -> String) -> String {
    let pixels = |digit: &Digit| digit.pixels.map(|pixel| pixel.to_string()).join(",");
    digits().iter().enumerate().map(|(n, x)| line(n, pixels(x), x.label) + "\n").collect()
}

fn plain() -> String {
    saved(|_, pixels, label| format!("{pixels},{label}"))
}

#[test]
fn each_way_to_save_the_table_gives_the_same_images() {
    let names = |prefix| Vec::from_iter((0..PIXELS).map(|i| format!("{prefix}{i}"))).join(",");
    let backwards = |text: &str| {
        String::from_iter(text.lines().map(|x| Vec::from_iter(x.rsplit(',')).join(",") + "\n"))
    };
    let texts = [
        plain(),
        plain().replace('\n', "\r\n\r\n"),
        plain().replace('\n', ",,\r"),
        plain().replace(',', " ,\u{a0}"),
        plain().replace(',', ",0;"),
        plain().replace(',', "\t"),
        plain().replace(',', ".000000000000000000e+00 "),
        saved(|_, x, y| format!("\"{}\",\"{y}\"", x.replace(',', "\",\""))),
        plain().replace(',', ",000   "),
        format!("\u{feff}sep=,\nDigits, 1998\n,,,\n# a note\n{}", plain()),
        format!("{},64\n{}", names(""), plain()),
        format!(",{},target\n{}", names(""), saved(|n, x, y| format!("{n},{x},{y}"))),
        format!("Label,{}\n{}", names("pixel"), saved(|_, x, y| format!("{y},{x}"))),
        format!("{},y,note\n{}", names("x"), saved(|_, x, y| format!("{x},{y},fine"))),
        backwards(&format!("{},answer\n{}", names("p"), plain())),
        saved(|_, x, y| format!(",,{x},{y}")),
    ];
    for text in texts {
        let units = [0xfeff].into_iter().chain(text.trim_start_matches('\u{feff}').encode_utf16());
        for bytes in [text.clone().into_bytes(), units.flat_map(u16::to_le_bytes).collect()] {
            assert_eq!(parse(&bytes).expect(&text), digits(), "{text}");
        }
    }
}

#[test]
fn a_mutated_table_is_refused_or_has_values_in_range() {
    let words = [",", ";", "\n", "\r", "\"", " ", "17", "-", ".5", "e9", "label", "\0", "\u{feff}"];
    let names = String::from_iter((0..PIXELS).map(|i| format!("p{i},")));
    let mut counts = [0; 2];
    for input in [plain(), format!("{names}label\n{}", plain())] {
        for mutant in tensor_testkit::mutants(input.as_bytes(), &words).take(1000) {
            let outcome = parse(&mutant);
            counts[usize::from(outcome.is_ok())] += 1;
            for Digit { pixels, label } in outcome.unwrap_or_default() {
                assert!(label <= 9 && pixels.iter().all(|&x| x <= 16));
            }
        }
    }
    assert!(counts.iter().all(|&count| count > 100), "refused, read: {counts:?}");
}

#[test]
fn a_bad_cell_is_named_by_line_and_column_even_in_the_first_row() {
    for (line, column, cell, expected) in [
        (1, 1, "x", "\"x\" is not a whole number"),
        (1, 1, "", "the cell is empty"),
        (2, 1, "#N/A", "\"#N/A\" is not a whole number"),
        (2, 5, "0.5", "\"0.5\" is not a whole number"),
        (2, 64, "17", "\"17\" is too large; a pixel is from 0 to 16"),
        (3, 3, "-1", "\"-1\" is negative"),
        (3, 65, "10", "\"10\" is too large; a label is from 0 to 9"),
        (1, 65, "", "the row has 64 of 65 cells"),
    ] {
        let text = plain();
        let mut rows = Vec::from_iter(text.lines().map(|x| Vec::from_iter(x.split(','))));
        rows[line - 1][column - 1] = cell;
        let text = Vec::from_iter(rows.iter().map(|row| row.join(","))).join("\r\n");
        let error = parse(text.as_bytes()).unwrap_err().to_string();
        let start = format!("line {line}, column {column}: {expected}");
        assert!(error.starts_with(&start), "{error}");
    }
}
