//! The page that lists the operators is made from the table. With `TENSOR_TEST_WRITE` set, the test writes it.

use std::fs;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/onnx-operators.md");

#[test]
fn the_page_of_operators_is_the_table() {
    let mut operators = Vec::from_iter(tensor_onnx::operators());
    operators.sort_by_key(|operator| operator.name());
    assert!(operators.windows(2).all(|pair| pair[0].name() != pair[1].name()));
    let mut page = format!(
        "# ONNX operators\n\n[`tensor-onnx`](onnx.md) imports these {} operators, in opsets 7 to 27. It refuses any other attribute, and \
         any value\nbut those in brackets. [Its limits](onnx.md#limits) say what must be known before a run.\n\n\
         | Operator | Attributes |\n|---|---|\n",
        operators.len()
    );
    for operator in operators {
        let show = |entry: &str| match entry.split_once('=') {
            Some((name, values)) => format!("`{name}` ({})", values.replace('|', ", ")),
            None => format!("`{entry}`"),
        };
        page += &format!(
            "| `{}` | {} |\n",
            operator.name(),
            Vec::from_iter(operator.attributes().map(show)).join(", ")
        );
    }
    if std::env::var_os("TENSOR_TEST_WRITE").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    assert!(fs::read_to_string(PAGE).unwrap() == page, "run this test with TENSOR_TEST_WRITE=1");
}
