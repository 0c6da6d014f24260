//! The tables of `rotary_tables`.

use tensor_core::{Device, Result, View};
use tensor_ops::{Pairing, mul, rotary, rotary_tables, sum};

#[test]
fn the_tables_are_accurate_at_far_positions() -> Result<()> {
    let (cos, sin) = rotary_tables::<f32>(&Device::cpu(), 10_000_000..10_000_002, 2, 1e4)?;
    let angles = [1e7, 1e5, 10_000_001.0, 100_000.01];
    assert_eq!(cos.shape(), [2, 2]);
    assert_eq!(cos.to_vec()?, angles.map(|angle| libm::cos(angle) as f32));
    assert_eq!(sin.to_vec()?, angles.map(|angle| libm::sin(angle) as f32));
    Ok(())
}

#[test]
fn a_score_depends_only_on_how_far_apart_its_positions_are() -> Result<()> {
    let turned = |x: &[f64; 4], positions| {
        let (cos, sin) = rotary_tables::<f64>(&Device::cpu(), positions, 2, 100.0)?;
        rotary(View::from_slice([4], x)?.broadcast_to([9, 4])?, cos, sin, Pairing::Halves)
    };
    let (q, k) = ([1.0, 2.0, -3.0, 0.5], [0.3, -1.0, 2.0, 4.0]);
    let [near, far] =
        [1..10, 3..12].map(|at| sum(mul(turned(&q, at)?, turned(&k, 0..9)?)?, 1)?.to_vec());
    let (near, far) = (near?, far?);
    assert!(far.iter().all(|score| (score - far[0]).abs() < 1e-12), "{far:?}");
    assert!((near[0] - far[0]).abs() > 0.1);
    Ok(())
}
