use rand::RngExt;
use tensor_core::{Device, Float, Result, View, bf16, f16};
use tensor_ops::{Pairing, mul, rotary, rotary_into, rotary_tables, sum};

use crate::harness::{Placed, assert_close, doubles, narrowed, seeded, shape};

fn check<T: Float, C: Float>() {
    let rng = &mut seeded(26);
    let (count, large) =
        (tensor_testkit::cases(40), crate::harness::large(vec![vec![12, 130, 64]]));
    let shapes: Vec<_> = (0..count).map(|_| shape(rng, 1)).chain(large).collect();
    for shape in shapes {
        let (&d, rows) = shape.split_last().unwrap();
        let pairs = if rng.random() { d / 2 } else { rng.random_range(0..=d / 2) };
        let pairing = if rng.random() { Pairing::Halves } else { Pairing::Interleaved };
        let x = Placed::<T>::random(rng, &shape, 4.0);
        let tables = [(); 2].map(|()| {
            let shape = [narrowed(rng, rows), vec![pairs]].concat();
            Placed::<C>::random(rng, &shape, 1.0)
        });
        let [cos, sin] = tables.each_ref().map(Placed::view);
        let wide =
            |table: View<'_, C>| doubles(table.broadcast_to([rows, &[pairs]].concat()).unwrap());
        let values = doubles(x.view());
        let mut expected: Vec<_> = values.iter().map(|&x| (x, 0.0)).collect();
        for (at, (cos, sin)) in wide(cos).into_iter().zip(wide(sin)).enumerate() {
            let (start, i) = (at / pairs * d, at % pairs);
            let places =
                if pairing == Pairing::Halves { [i, i + pairs] } else { [2 * i, 2 * i + 1] };
            let [first, second] = places.map(|place| start + place);
            let (a, b) = (values[first], values[second]);
            expected[first] = (a * cos - b * sin, (a * cos).abs() + (b * sin).abs());
            expected[second] = (a * sin + b * cos, (a * sin).abs() + (b * cos).abs());
        }
        assert_close(rng, &shape, (&expected, 1.5), &|out| {
            rotary_into(x.view(), cos, sin, pairing, out)
        });
    }
}

#[test]
fn rotary_turns_the_pairs_copies_the_rest_and_rounds_halves_once() {
    check::<f32, f32>();
    check::<f64, f64>();
    check::<f32, f64>();
    check::<f16, f16>();
    check::<bf16, f32>();
}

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
