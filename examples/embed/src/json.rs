//! A limit on the size of a model's JSON files.

use anyhow::{Result, ensure};

/// Fails if `json` has more than about `most` values, each of which may cost a parser hundreds of
/// bytes. The count is never too low: it takes in the commas and brackets within strings too.
pub fn check_json_values(json: &str, most: usize) -> Result<()> {
    let values = json.bytes().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count();
    ensure!(values <= most, "it has about {values} values, and the limit is {most}");
    Ok(())
}
