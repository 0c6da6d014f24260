//! The loss curve, drawn in text.

const WIDTH: usize = 60;
const HEIGHT: usize = 10;

/// The mean loss of each `unit`, such as an epoch, from `first` on, on a logarithmic scale. A long run shares columns
/// between them. `None` if there are not two to compare.
pub fn draw(unit: &str, first: u64, losses: &[f64]) -> Option<String> {
    if losses.len() < 2 {
        return None;
    }
    // A loss can round to zero.
    let log_mean = |part: &[f64]| (part.iter().sum::<f64>() / part.len() as f64).max(1e-12).ln();
    let logs = Vec::from_iter(losses.chunks(losses.len().div_ceil(WIDTH)).map(log_mean));
    let top = logs.iter().copied().fold(f64::MIN, f64::max);
    let rise = (top - logs.iter().copied().fold(f64::MAX, f64::min)) / (HEIGHT - 1) as f64;
    let pitch = WIDTH / logs.len();

    let mut lines = vec![format!("{:>9}", "loss")];
    for row in 0..HEIGHT {
        let mark = |log: &f64| if ((top - log) / rise).round() as usize == row { '*' } else { ' ' };
        let marks = String::from_iter(logs.iter().map(|log| format!("{:pitch$}", mark(log))));
        let label = (top - rise * row as f64).exp();
        lines.push(format!("{label:>9.1e} |{}", marks.trim_end()));
    }
    let (width, last) = ((logs.len() - 1) * pitch + 1, first + losses.len() as u64 - 1);
    lines.push(format!("{:>11}{}", '+', "-".repeat(width)));
    lines.push(format!("{:>9}  {first:<20}{last:>1$}", unit, width - 20));
    Some(lines.join("\n"))
}
