//! The program, from its arguments to its files and its status.

use std::fs;

use clap::Parser;
use support::number;
use tempfile::{TempDir, tempdir};
use tensor_testkit::mutants;

use crate::{Args, Problem, status};

const PLAIN: &str = "id,lower,upper,size\na,0,2,1048576\nb,1,3,1024\nc,2,4,512\n";
const PLANNED: &str =
    "id,lower,upper,size,offset\na,0,2,1048576,0\nb,1,3,1024,1048576\nc,2,4,512,0\n";
const SUMMARY: &str = "3 buffers: 1049600 bytes, lower bound 1049600, without reuse 1050112\n";

struct Folder(TempDir);

impl Folder {
    fn with(input: impl AsRef<[u8]>) -> Folder {
        let folder = tempdir().unwrap();
        fs::write(folder.path().join("in.csv"), input).unwrap();
        Folder(folder)
    }

    /// The status, standard output and standard error. In all text, `$` stands for the folder.
    fn run(&self, options: &str) -> (u8, String, String) {
        let folder = self.0.path().to_str().unwrap();
        let words = ["plan", "$/in.csv"].into_iter().chain(options.split_whitespace());
        let args = Args::try_parse_from(words.map(|word| word.replace('$', folder))).unwrap();
        let (mut out, mut err) = (Vec::new(), Vec::new());
        let status = status(&args, &mut out, &mut err);
        let [out, err] = [out, err].map(|x| String::from_utf8(x).unwrap().replace(folder, "$"));
        (status, out, err)
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

fn wide(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

#[test]
fn the_rows_go_to_a_file_or_have_standard_output_to_themselves() {
    let folder = Folder::with(PLAIN);
    assert_eq!(folder.run(""), (0, PLANNED.into(), SUMMARY.into()));
    assert_eq!(folder.run("--capacity 1025KiB --out $/out.csv"), (0, SUMMARY.into(), "".into()));
    assert_eq!(folder.text("out.csv"), PLANNED);
    assert_eq!(Folder::with(PLANNED).run("").1, PLANNED);
}

#[test]
fn a_plan_that_does_not_fit_fails_and_is_still_written() {
    let folder = Folder::with(PLAIN);
    let (status, _, said) = folder.run("--capacity 1049599 --out $/out.csv --svg $/out.svg");
    assert!(status == 1 && said.contains("nothing fits 1049599 bytes"), "{said}");
    assert_eq!(folder.text("out.csv"), PLANNED);
    assert!(folder.text("out.svg").contains("<title>b: 1024 bytes at 1048576"));
}

#[test]
fn other_columns_are_kept_and_an_old_offset_is_replaced() {
    let input = "Note,SIZE,Offset,upper,lower,Id,alignment,gaps\n\"x, \"\"y\"\"\",8,99,2,0,a,1,\n,4,,2,1,b\n";
    let output = "Note,size,offset,upper,lower,id,alignment,gaps\n\"x, \"\"y\"\"\",8,0,2,0,a,1,\n,4,8,2,1,b,,\n";
    assert_eq!(Folder::with(input).run("").1, output);
}

#[test]
fn every_way_of_saving_gives_the_same_plan() {
    let semicolons = PLAIN.replace(',', ";");
    let quoted = PLAIN.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\", \"")));
    let texts = [
        format!("\u{feff}{PLAIN}"),
        PLAIN.replace('\n', "\r\n"),
        PLAIN.replace('\n', "\r"),
        PLAIN.trim_end().into(),
        PLAIN.replace(',', "\t"),
        PLAIN.replace(',', " , "),
        PLAIN.replace('\n', ",\n"),
        PLAIN.replace('\n', "\n\n,,,\n  \n"),
        PLAIN.replace("id,lower", "ID,Lower"),
        format!("sep=:\n{}", PLAIN.replace(',', ":")),
        format!("Buffers, by size\n\n{semicolons}"),
        quoted.collect(),
        PLAIN.replace("1024", "1024.0").replace("1048576", "1.048576E+06"),
        PLAIN.replace("1024", "\"1,024\""),
        semicolons.replace("1024", "1.024").replace("1048576", "1.048.576"),
        semicolons.replace("1024", "1\u{a0}024,00").replace("512", "512,000"),
    ];
    let marked = format!("\u{feff}{PLAIN}");
    let utf16 = [u16::to_le_bytes, u16::to_be_bytes].map(|order| wide(&marked, order));
    for input in texts.map(String::into_bytes).into_iter().chain(utf16) {
        let shown = String::from_utf8_lossy(&input);
        assert_eq!(Folder::with(&input).run(""), (0, PLANNED.into(), SUMMARY.into()), "{shown:?}");
    }
}

#[test]
fn other_bytes_are_refused_with_the_line_and_the_way_to_save_the_file() {
    for (input, message) in [
        (b"id;lower;upper;size\ncaf\xe9;0;1;8\n".into(), "line 2 is not valid UTF-8"),
        (wide(PLAIN, u16::to_le_bytes), "line 1 is not plain text"),
        (wide(PLAIN, u16::to_be_bytes), "line 1 is not plain text"),
        (b"PK\x03\x04\x14\0".into(), "line 1 is not plain text"),
    ] {
        let (status, out, said) = Folder::with(input).run("");
        assert_eq!((status, out.as_str()), (1, ""));
        assert!(said.starts_with(&format!("error: $/in.csv: {message}")), "{said}");
        assert!(said.ends_with("save the sheet as CSV UTF-8\n"), "{said}");
    }
}

#[test]
fn what_cannot_be_read_is_named_by_line_and_column() {
    let rows = [
        ("d,0,1,big", r#"line 7, column 4 (size): "big" is not a whole number"#),
        ("d,0,1,1.5", r#"line 7, column 4 (size): "1.5" is not a whole number"#),
        ("d,0,1,1.05E+06", r#"line 7, column 4 (size): "1.05E+06" may have been rounded"#),
        ("d,0,1,1.000", r#"line 7, column 4 (size): "1.000" is ambiguous"#),
        ("d,0,1,1'024", r#"line 7, column 4 (size): "1'024" is not a whole number"#),
        ("d,-1,1,8", r#"line 7, column 2 (lower): "-1" is negative"#),
        (
            "d,0,99999999999999999999,8",
            r#"line 7, column 3 (upper): "99999999999999999999" is too"#,
        ),
        ("d,5,4,8", r#"line 7, column 3 (upper): "4" is less than lower, 5"#),
        ("d,0,1", "line 7, column 4 (size): the cell is empty"),
        (",0,1,8", "line 7, column 1 (id): the cell is empty"),
        ("b,0,1,8", r#"line 7, column 1 (id): "b" is already the id of line 3"#),
        ("d,0,1,1,024", "line 7, column 5: the row has 5 cells and the header 4"),
        ("d,0,1,\"8\ne,0,1,8", "line 7, column 4: the quote is never closed"),
        ("Total,3,9,1050112", r#"line 7, column 1 (id): "Total" is the sum of the rows above"#),
    ];
    let rows = rows.map(|(row, message)| (format!("{PLAIN}\n\n{row}\n"), message));
    let files = [
        ("", "the file is empty"),
        (
            "x\nid,lower,end,size\n",
            "line 2: the header must name the columns id, lower, upper, size, and it lacks upper",
        ),
        ("id,lower,upper,size,Size\n", "line 1, column 5: column 4 is already named size"),
        ("id;lower;upper;size\na;0;1;1,000\n", r#"line 2, column 4 (size): "1,000" is ambiguous"#),
        ("id,lower,upper,size,note\na,0,1,1,024,\n", "line 2, column 6: the row has 6 cells"),
        (
            "id,lower,upper,size,alignment\na,0,1,8,4\n",
            r#"line 2, column 5 (alignment): "4" is not supported"#,
        ),
        (
            "id,lower,upper,size,gaps\na,0,9,8,2-3\n",
            r#"line 2, column 5 (gaps): "2-3" is not supported"#,
        ),
    ];
    for (input, message) in rows.into_iter().chain(files.map(|(text, why)| (text.into(), why))) {
        for ending in ["\n", "\r\n", "\r"] {
            let (status, out, said) = Folder::with(input.replace('\n', ending)).run("");
            assert_eq!((status, out.as_str()), (1, ""), "{input:?}");
            assert!(said.starts_with(&format!("error: $/in.csv: {message}")), "{said}");
        }
    }
}

#[test]
fn no_output_overwrites_the_input_or_the_other() {
    let folder = Folder::with(PLAIN);
    fs::hard_link(folder.0.path().join("in.csv"), folder.0.path().join("link")).unwrap();
    for (options, message) in [
        ("--out $/./in.csv", "--out $/./in.csv would overwrite the input"),
        ("--svg $/link", "--svg $/link would overwrite the input"),
        ("--out $/new --svg $/./new", "--svg $/./new would overwrite --out"),
    ] {
        assert_eq!(folder.run(options), (1, "".into(), format!("error: {message}\n")));
    }
    assert_eq!(folder.text("in.csv"), PLAIN);
    assert!(folder.run("--out $/no/out.csv").2.starts_with("error: cannot write $/no/out.csv: "));
}

/// What is never written to cannot be left half written.
#[test]
fn an_earlier_output_is_replaced_and_never_written_to() {
    let folder = Folder::with(PLAIN);
    let readers = ["out.csv", "out.svg"].map(|name| {
        let path = folder.0.path().join(name);
        fs::write(&path, "earlier").and_then(|()| fs::File::open(path)).unwrap()
    });
    assert_eq!(folder.run("--out $/out.csv --svg $/out.svg").0, 0);
    assert_eq!(folder.text("out.csv"), PLANNED);
    assert_eq!(readers.map(|file| std::io::read_to_string(file).unwrap()), ["earlier"; 2]);
}

#[test]
fn text_stays_text() {
    let ids = ["=1+1", "@sum", "-a1", "+b", "-7", "-1.5e-3", "a-b", "007", "<script>&"];
    let rows = ids.map(|id| format!("{id},0,1,8,{id}\n")).concat();
    let folder = Folder::with(format!("id,lower,upper,size,=note\n{rows}"));
    let (_, table, _) = folder.run("--svg $/out.svg");
    let column = |n| Vec::from_iter(table.lines().map(|line| line.split(',').nth(n).unwrap()));
    let written = ["'=1+1", "'@sum", "'-a1", "'+b", "-7", "-1.5e-3", "a-b", "007", "<script>&"];
    assert_eq!((&column(0)[1..], &column(4)[1..]), (&written[..], &written[..]));
    assert_eq!(column(4)[0], "'=note");
    assert!(folder.text("out.svg").contains("<title>&lt;script&gt;&amp;: 8 bytes"));
}

#[test]
fn a_capacity_may_have_a_unit() {
    for text in ["1048576", "1,048,576", "1MiB", "1 mib", "1024KiB", "1048576B", "1048.576kB"] {
        assert_eq!(number::bytes(text), Ok(1 << 20), "{text}");
    }
    assert_eq!(number::bytes("1.5GiB"), Ok(3 << 29));
    for text in ["", "MiB", "1M", "-1", "-1MiB", "1.5", "1,024", "1,024KiB", "1e6", "99999999TiB"] {
        assert!(number::bytes(text).is_err(), "{text}");
    }
}

const WORDS: [&str; 16] = [
    ",",
    ";",
    "\"",
    "\n",
    "\r",
    " ",
    ".",
    "-",
    "=",
    "0",
    "000",
    "e",
    "e-2147483648",
    "\u{a0}",
    "sep=",
    "18446744073709551615",
];

#[test]
fn a_mutated_table_is_refused_or_is_written_so_that_it_reads_the_same() {
    let spreadsheet = "\u{feff}sep=;\r\nID;Lower;upper;size;note;alignment\r\n\"a;\"\"b\";0;2;1.024,00;=x;1\r\nc;1;3;1,5E+1\r\n";
    let wide = wide(&format!("\u{feff}{PLAIN}"), u16::to_le_bytes);
    let mut counts = [0; 2];
    for input in [PLANNED.as_bytes(), spreadsheet.as_bytes(), &wide] {
        for mutant in mutants(input, &WORDS).take(1000) {
            let (outcome, shown) =
                (Problem::read(mutant.clone()), String::from_utf8_lossy(&mutant));
            counts[usize::from(outcome.is_ok())] += 1;
            let Ok(problem) = outcome else { continue };
            let table = problem.to_csv(&vec![0; problem.blocks.len()]).expect(&shown);
            assert_eq!(Problem::read(table).expect(&shown).blocks, problem.blocks, "{shown:?}");
        }
    }
    assert!(counts.iter().all(|&count| count > 200), "refused, read: {counts:?}");
}

#[test]
fn a_mutated_number_is_refused_or_has_the_value_that_std_reads() {
    let mut compared = 0;
    for input in ["1048576", "1.048576E+06", "1,024.00", "1.5GiB"] {
        for mutant in mutants(input.as_bytes(), &WORDS).take(5000) {
            let text = String::from_utf8_lossy(&mutant);
            let (whole, capacity) = (number::whole(&text, Some('.')), number::bytes(&text));
            if let (Ok(whole), Ok(want)) = (whole, text.parse::<f64>()) {
                assert!(whole as f64 == want && capacity.unwrap_or(whole) == whole, "{text:?}");
                compared += 1;
            }
            let plain = text.parse().ok().filter(|_| !text.starts_with('+'));
            assert!(plain.is_none_or(|want| whole == Ok(want)), "{text:?}");
        }
    }
    assert!(compared > 500, "{compared}");
}
