//! The header that gives the kernels the CPU's constants.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use crate::backend::PermutationArgs;
use crate::coefficients::{CENTRE, COSINE, FAR_TAIL, LOG, SINE, TAIL};
use crate::philox::{BLOCKS, MULTIPLIERS, ROUNDS};
use crate::quantile::{LEAST, MOST};

/// A macro for each constant. A polynomial's is its coefficients, with commas between.
pub(super) fn header() -> String {
    let mut text = String::new();
    let mut define = |name: &str, value: String| text += &format!("#define {name} {value}\n");
    define("ROUNDS", ROUNDS.to_string());
    define("PERMUTING_ROUNDS", PermutationArgs::ROUNDS.to_string());
    define("BLOCKS", format!("{BLOCKS}ull"));
    for (i, multiplier) in MULTIPLIERS.iter().enumerate() {
        define(&format!("MULTIPLIER_{i}"), format!("{multiplier}u"));
    }
    for (name, x) in
        [("SQRT_HALF", FRAC_1_SQRT_2), ("LN_2", LN_2), ("LEAST", LEAST), ("MOST", MOST)]
    {
        define(name, literal(x));
    }
    for (name, terms) in [("LOG", &LOG[..]), ("SINE", &SINE), ("COSINE", &COSINE)] {
        define(name, Vec::from_iter(terms.iter().map(|&x| literal(x.into()) + "f")).join(", "));
    }
    for (name, ratio) in [("CENTRE", CENTRE), ("TAIL", TAIL), ("FAR_TAIL", FAR_TAIL)] {
        for (part, terms) in ["NUMERATOR", "DENOMINATOR"].iter().zip(ratio) {
            define(&format!("{name}_{part}"), terms.map(literal).join(", "));
        }
    }
    text
}

/// A normal number in hexadecimal, which leaves a compiler nothing to round.
fn literal(x: f64) -> String {
    debug_assert!(x.is_normal());
    let (sign, bits) = (if x < 0.0 { "-" } else { "" }, x.abs().to_bits());
    format!("{sign}0x1.{:013x}p{}", bits % (1 << 52), (bits >> 52) as i32 - 1023)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literals_are_exact() {
        assert_eq!(literal(1.0), "0x1.0000000000000p0");
        assert_eq!(literal(-0.1), "-0x1.999999999999ap-4");
        assert_eq!(literal(0.1f32.into()), "0x1.99999a0000000p-4");
        assert_eq!(literal(1024.0 + 1.0 / 1024.0), "0x1.0000100000000p10");
        assert_eq!(literal(LEAST), "0x1.0000000000000p-1022");
        assert_eq!(literal(MOST), "0x1.fffffffffffffp-1");
    }
}
