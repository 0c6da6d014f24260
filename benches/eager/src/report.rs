//! The means of a run's ratios, and its slowest cases.

use std::collections::BTreeMap;

use tensor_core::DType;

use crate::operands::Form;

/// No case should be under this ratio.
const FLOOR: f64 = 0.9;

pub struct Timed {
    pub dtype: DType,
    pub form: Form,
    /// NumPy's time over ours.
    pub ratio: f64,
}

fn cells(ratios: &[f64]) -> String {
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let least = ratios.iter().copied().fold(f64::INFINITY, f64::min);
    let slow = ratios.iter().filter(|&&ratio| ratio < FLOOR).count();
    format!("{} | {mean:.2} | {least:.2} | {slow}", ratios.len())
}

pub fn print(all: &[Timed]) {
    println!("\n| Cases | Count | Geometric mean | Least | Under {FLOOR} |\n|---|--:|--:|--:|--:|");
    let groupings: [fn(&Timed) -> Option<String>; _] = [
        |_| Some("all".into()),
        // NumPy computes half types one element at a time, which flatters us.
        |case| (case.dtype.size() != 2).then(|| "without half types".into()),
        |case| Some(case.dtype.to_string()),
        |case| Some(format!("{:?}", case.form.size)),
        |case| Some(format!("{:?}", case.form.layout).to_lowercase()),
    ];
    for group_of in groupings {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (name, case) in all.iter().filter_map(|case| Some((group_of(case)?, case))) {
            groups.entry(name).or_default().push(case.ratio);
        }
        groups.iter().for_each(|(name, ratios)| println!("| {name} | {} |", cells(ratios)));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_mean_is_geometric() {
        assert_eq!(super::cells(&[0.5, 8.0]), "2 | 2.00 | 0.50 | 1");
    }
}
