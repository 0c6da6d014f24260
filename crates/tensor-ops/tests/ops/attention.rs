use rand::RngExt;
use tensor_core::{Cpu, Element, Float, Tensor, Uninit, View};
use tensor_ops::Attention;

use crate::each_float;
use crate::harness::{
    Expected, Placed, Rng, assert_close, doubles, narrowed, results, seeded, size, sum,
};

#[derive(Clone, Copy)]
struct Case<'a, T: Float> {
    operands: [View<'a, T>; 3],
    mask: Option<View<'a, bool>>,
    causal: bool,
    scale: Option<f64>,
}

impl<'a, T: Float> Case<'a, T> {
    fn plain(operands: [View<'a, T>; 3]) -> Self {
        Case { operands, mask: None, causal: false, scale: None }
    }

    fn attention(&self) -> Attention<'a, T> {
        let [q, k, v] = self.operands;
        let op = Attention::new(q, k, v);
        let op = self.mask.map_or(op, |mask| op.mask(mask));
        let op = self.scale.map_or(op, |scale| op.scale(scale));
        if self.causal { op.causal() } else { op }
    }

    fn check(&self, rng: &mut Rng, batch: &[usize]) {
        self.check_against(rng, batch, self.attention());
    }

    fn check_against(&self, rng: &mut Rng, batch: &[usize], op: Attention<'_, T>) {
        let matrix = |x: View<'_, T>| [x.shape()[x.rank() - 2], x.shape()[x.rank() - 1]];
        let [[queries, d], _, [keys, dv]] = self.operands.map(matrix);
        let wide = |matrix: [usize; 2]| [batch, &matrix].concat();
        let [q, k, v] = self.operands.map(|x| doubles(x.broadcast_to(wide(matrix(x))).unwrap()));
        let mask = self.mask.map(|mask| doubles(mask.broadcast_to(wide([queries, keys])).unwrap()));
        let scale = self.scale.unwrap_or(1.0 / (d.max(1) as f64).sqrt());

        let mut expected: Vec<Expected> = Vec::new();
        for row in 0..batch.iter().product::<usize>() * queries {
            let (first, i) = (row / queries * keys, row % queries);
            let seen: Vec<_> = (0..keys)
                .filter(|j| !self.causal || j + queries <= i + keys)
                .filter(|j| mask.as_ref().is_none_or(|mask| mask[row * keys + j] != 0.0))
                .map(|j| first + j)
                .collect();
            let score =
                |j: &usize| scale * (0..d).map(|c| q[row * d + c] * k[j * d + c]).sum::<f64>();
            let scores: Vec<_> = seen.iter().map(score).collect();
            let max = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let powers: Vec<_> = scores.iter().map(|score| (score - max).exp()).collect();
            let total = sum(&powers);
            expected.extend((0..dv).map(|c| {
                let term = |(j, power): (&usize, &f64)| power / total * v[j * dv + c];
                let terms: Vec<_> = seen.iter().zip(&powers).map(term).collect();
                (sum(&terms), terms.iter().map(|term| term.abs()).sum())
            }));
        }
        assert_close(rng, &wide([queries, dv]), (&expected, 24.0), &|out| op.run_into(out));
    }
}

fn check_random<T: Float>(rng: &mut Rng, batch: &[usize], [queries, keys, d, dv]: [usize; 4]) {
    let mut some = |sizes: &[usize]| -> Vec<_> {
        sizes.iter().map(|&size| if rng.random_bool(0.25) { 1 } else { size }).collect()
    };
    let mask_shape = some(&[batch, &[queries, keys]].concat());
    let shapes =
        [(batch.into(), [queries, d]), (some(batch), [keys, d]), (some(batch), [keys, dv])];
    let placed = shapes.map(|(batch, matrix): (Vec<_>, _)| {
        Placed::<T>::random(rng, &[&batch[..], &matrix].concat(), 1.5)
    });
    let mask = Placed::from_fn(rng, &mask_shape, |rng| rng.random_bool(0.7));
    let case = Case {
        operands: placed.each_ref().map(Placed::view),
        mask: rng.random_bool(0.5).then(|| mask.view()),
        causal: rng.random_bool(0.4),
        scale: rng.random_bool(0.3).then(|| rng.random_range(-0.3..0.3)),
    };
    case.check(rng, batch);
}

#[test]
fn attention_matches_the_reference_with_any_strides_masks_and_broadcasting() {
    fn check<T: Float>() {
        let rng = &mut seeded(10);
        for _ in 0..tensor_testkit::cases(70) {
            let batch: Vec<_> = (0..rng.random_range(0..3)).map(|_| size(rng) % 4).collect();
            let sizes = [(); 4].map(|_| size(rng));
            check_random::<T>(rng, &batch, sizes);
        }
    }
    each_float!(check);
}

#[test]
fn attention_matches_the_reference_over_many_blocks_of_queries_and_keys() {
    fn check<T: Float>() {
        let rng = &mut seeded(11);
        for sizes in [[260, 150, 8, 5], [70, 1100, 4, 9], [1, 3000, 16, 16], [99, 560, 3, 3]] {
            check_random::<T>(rng, &[2], sizes);
            check_random::<T>(rng, &[], sizes);
        }
    }
    each_float!(check);
}

#[test]
fn grouped_heads_equal_keys_and_values_that_are_repeated() {
    let rng = &mut seeded(16);
    for _ in 0..tensor_testkit::cases(30) {
        let [groups, each, batch] = [2..4, 2..4, 1..3].map(|range| rng.random_range(range));
        let ([queries, keys, d, dv], heads) = ([(); 4].map(|_| size(rng) % 20), groups * each);
        let (k_heads, v_heads) =
            [(groups, groups), (groups, 1), (1, groups)][rng.random_range(0..3)];
        let shapes =
            [&[batch, heads, queries, d][..], &[batch, k_heads, keys, d], &[v_heads, keys, dv]];
        let [q, k, v] = shapes.map(|shape| Placed::<f32>::random(rng, shape, 1.5));
        let mask_shape = narrowed(rng, &[batch, heads, queries, keys]);
        let mask = Placed::from_fn(rng, &mask_shape, |rng| rng.random_bool(0.7));
        let [all_k, all_v] = [k.view(), v.view()].map(|x| {
            let axis = x.rank() - 3;
            let shape = [&x.shape()[..axis], &[heads], &x.shape()[axis + 1..]].concat();
            let repeated = Tensor::from_fn(x.device(), shape, |index| {
                let mut index = index.to_vec();
                index[axis] = index[axis] / each % x.shape()[axis];
                x.get(index).unwrap()
            });
            repeated.unwrap()
        });
        let case = Case {
            mask: Some(mask.view()),
            causal: rng.random(),
            ..Case::plain([q.view(), all_k.view(), all_v.view()])
        };
        let grouped = Case { operands: [q.view(), k.view(), v.view()], ..case };
        case.check_against(rng, &[batch, heads], grouped.attention());
    }
}

#[test]
fn attention_reads_heads_from_a_fused_projection() {
    let rng = &mut seeded(12);
    let fused: Vec<f32> = (0..77 * 1152).map(|_| rng.random_range(-1.5..1.5)).collect();
    let fused = View::from_slice([77, 3, 12, 32], &fused).unwrap().permute([1, 2, 0, 3]).unwrap();
    Case::plain([0, 1, 2].map(|i| fused.select(0, i).unwrap())).check(rng, &[12]);
}

#[test]
fn attention_over_very_many_keys_stays_accurate() {
    let many = |x| View::from_slice([1, 1], x).unwrap().broadcast_to([300_000, 1]).unwrap();
    let (k, v) = (many(&[1.0f32]), many(&[1.0 + 1.0 / 16384.0]));
    Case::plain([k.slice(0, ..2).unwrap(), k, v]).check(&mut seeded(13), &[]);
}

#[test]
fn a_nan_or_infinity_reaches_only_the_queries_that_attend_to_its_key() {
    fn check<T: Float>() {
        let rng = &mut seeded(14);
        for (keys, causal, masked) in [(40, true, false), (40, false, true), (600, true, true)] {
            let mut spoiled = |shape: &[usize], bad: &[f64], count: usize| {
                let mut values = Placed::<T>::random(rng, shape, 1.0).view().to_vec().unwrap();
                for &bad in bad.iter().cycle().take(count) {
                    let at = values.len() - 1 - rng.random_range(0..25 * shape[1]);
                    values[at] = bad.cast();
                }
                Placed::new(rng, shape, &values)
            };
            let (q, k) = (spoiled(&[30, 8], &[], 0), spoiled(&[keys, 8], &[f64::NAN], 1));
            let v = spoiled(&[keys, 9], &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY], 6);
            let mask = Placed::from_fn(rng, &[30, keys], |rng| rng.random_bool(0.5));
            let plain = Case::plain([q.view(), k.view(), v.view()]);
            Case { causal, mask: masked.then(|| mask.view()), ..plain }.check(rng, &[]);
        }
    }
    each_float!(check);
}

#[test]
fn what_padding_holds_changes_no_bit_and_a_fully_masked_row_is_zero() {
    let (rng, cpu) = (&mut seeded(15), tensor_core::Device::cpu());
    let values: Vec<f32> = (0..50 * 32).map(|_| rng.random_range(-1.0..1.0)).collect();
    let mask = Tensor::from_fn(&cpu, [50, 50], |i| i[0] > 0 && i[1] < 37).unwrap();
    let run = |padding: f32| {
        let mut padded = values.clone();
        padded[37 * 32..].fill(padding);
        let [q, kv] = [&values, &padded].map(|x| View::from_slice([50, 32], x).unwrap());
        results(&mut seeded(0), &[50, 32], &|out| {
            Attention::new(q, kv, kv).mask(&mask).run_into(out)
        })
    };
    let clean = run(0.0);
    assert!(clean.iter().all(|(_, result)| result[..32] == [0.0; 32] && result[32] != 0.0));
    for padding in [f32::NAN, f32::INFINITY, -3e38] {
        assert!(run(padding) == clean, "padding of {padding}");
    }
}

#[test]
fn work_memory_is_counted_reused_and_far_smaller_than_the_scores() {
    let device = Cpu::builder().threads(1).build().unwrap();
    let x = Tensor::from_fn(&device, [2000, 4], |i| (i[0] % 7) as f32 / 7.0).unwrap();
    let op = Attention::new(&x, &x, &x).causal();
    let mut out = op.run_into(Uninit::new(&device, [2000, 4]).unwrap()).unwrap();
    let stats = device.stats();
    assert!((1..2000 * 2000 * 4 / 16).contains(&stats.kept_scratch_bytes), "{stats:?}");
    op.run_into(&mut out).unwrap();
    assert_eq!(device.stats(), stats);
}
