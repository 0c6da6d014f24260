//! The frequencies of draws, against the probabilities that the settings give.

use generate::sampler::{Sampler, Sampling};
use tensor_rand::Generator;

#[test]
fn draws_follow_the_temperature_then_top_k_then_top_p() {
    let logits = [1.0f32, 8.0, 2.0, 1.0, 4.0].map(f32::ln);
    let cases = [
        ((1.0, 0, 1.0), [1.0, 8.0, 2.0, 1.0, 4.0]),
        ((0.5, 9, 1.0), [1.0, 64.0, 4.0, 1.0, 16.0]),
        ((1.0, 4, 1.0), [1.0, 8.0, 2.0, 0.0, 4.0]),
        ((1.0, 2, 1.0), [0.0, 8.0, 0.0, 0.0, 4.0]),
        ((1.0, 0, 0.8), [0.0, 8.0, 2.0, 0.0, 4.0]),
        ((1.0, 3, 0.8), [0.0, 8.0, 0.0, 0.0, 4.0]),
        ((1.0, 0, 0.0), [0.0, 1.0, 0.0, 0.0, 0.0]),
        ((0.0, 0, 1.0), [0.0, 1.0, 0.0, 0.0, 0.0]),
        ((1e-320, 0, 1.0), [0.0, 1.0, 0.0, 0.0, 0.0]),
    ];
    for ((temperature, top_k, top_p), weights) in cases {
        let mut sampler = Sampler::new(Sampling { temperature, top_k, top_p }, 5);
        let (mut generator, mut counts) = (Generator::new(1), [0.0f64; 5]);
        (0..20_000)
            .for_each(|_| counts[sampler.draw(&logits, &mut generator).unwrap() as usize] += 1.0);
        for (count, weight) in counts.iter().zip(weights) {
            let expected = 20_000.0 * weight / weights.iter().sum::<f64>();
            assert!(
                (count - expected).abs() <= 4.0 * expected.sqrt(),
                "{counts:?} for {weights:?}"
            );
        }
        assert!(sampler.draw(&[0.0, f32::NAN], &mut generator).is_err());
    }
}
