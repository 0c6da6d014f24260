//! The picture of the losses.

use support::curve::draw;

#[test]
fn a_loss_that_falls_tenfold_each_epoch_is_a_diagonal() {
    let picture = draw("epoch", 5, &Vec::from_iter((0..10).map(|n| 0.1f64.powi(n)))).unwrap();
    let lines = Vec::from_iter(picture.lines());
    for row in 0..10 {
        let label = format!("1.0e{}", -(row as i32));
        assert_eq!(lines[1 + row], format!("{label:>9} |{}*", " ".repeat(6 * row)));
    }
    assert!(lines[12].split_whitespace().eq(["epoch", "5", "14"]));
}

#[test]
fn any_run_fits_the_width_with_one_mark_in_each_column() {
    assert_eq!(draw("epoch", 1, &[1.0]), None);
    for (epochs, marks) in [(2, 2), (31, 31), (61, 31), (6000, 60)] {
        let picture = draw("epoch", 1, &vec![0.0; epochs]).unwrap();
        assert_eq!(picture.matches('*').count(), marks);
        assert!(picture.lines().all(|line| line.len() <= 71));
    }
}
