//! The model in f64, a token at a time.

use tensor_core::f16;

use crate::tiny::{BASE, EPSILON, HEADS, KEY_HEADS, LAYERS, Model};

/// The logits at each token. Only the keys and the values are rounded, as the cache does.
pub fn logits(model: &Model, ids: &[i64]) -> Vec<f64> {
    let tensor = |name: &str| {
        model.tensors.get(name).map(|x| Vec::from_iter(x.iter().map(|&x| f64::from(x))))
    };
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let linear = |x: &[f64], name: &str| {
        let bias = tensor(&format!("{name}.bias"));
        let rows = model.tensors[&format!("{name}.weight")].chunks(x.len()).enumerate();
        Vec::from_iter(rows.map(|(i, row)| {
            row.iter().zip(x).map(|(&w, x)| f64::from(w) * x).sum::<f64>()
                + bias.as_ref().map_or(0.0, |bias| bias[i])
        }))
    };
    // It normalises each run as long as its weight, and does nothing if the model has none.
    let norm = |x: &[f64], name: &str| {
        let Some(weight) = tensor(&format!("{name}.weight")) else { return x.to_vec() };
        Vec::from_iter(x.chunks(weight.len()).flat_map(|x| {
            let size = (dot(x, x) / x.len() as f64 + f64::from(EPSILON)).sqrt();
            x.iter().zip(&weight).map(move |(x, weight)| x / size * weight)
        }))
    };
    let (head, pairs, slowing) = (model.head, model.turned / 2, tensor("rope_freqs.weight"));
    let turn = |mut x: Vec<f64>, position: usize| {
        for x in x.chunks_mut(head) {
            for pair in 0..pairs {
                let period =
                    f64::from(BASE).powf(pair as f64 / pairs as f64) * f64::from(model.factor);
                let (sin, cos) =
                    (position as f64 / period / slowing.as_ref().map_or(1.0, |x| x[pair]))
                        .sin_cos();
                let (a, b) = if model.architecture == "llama" {
                    (2 * pair, 2 * pair + 1)
                } else {
                    (pair, pair + pairs)
                };
                (x[a], x[b]) = (x[a] * cos - x[b] * sin, x[a] * sin + x[b] * cos);
            }
        }
        x
    };
    let rounded = |x: Vec<f64>| Vec::from_iter(x.into_iter().map(|x| f16::from_f64(x).to_f64()));
    let add = |x: &mut Vec<f64>, y: Vec<f64>| x.iter_mut().zip(y).for_each(|(x, y)| *x += y);

    let (embedding, mut caches, mut all) =
        (tensor("token_embd.weight").unwrap(), vec![Vec::new(); LAYERS], Vec::new());
    for (position, &id) in ids.iter().enumerate() {
        let mut x = embedding[id as usize * model.width..][..model.width].to_vec();
        for (layer, cache) in caches.iter_mut().enumerate() {
            let name = |part: &str| format!("blk.{layer}.{part}");
            let y = norm(&x, &name("attn_norm"));
            let [q, k] = ["attn_q", "attn_k"].map(|part| {
                turn(norm(&linear(&y, &name(part)), &name(&format!("{part}_norm"))), position)
            });
            cache.push([rounded(k), rounded(linear(&y, &name("attn_v")))]);
            let mut mixed = Vec::new();
            for (number, q) in q.chunks(head).enumerate() {
                let at = number / (HEADS / KEY_HEADS) * head;
                let weights = Vec::from_iter(
                    cache.iter().map(|[k, _]| (dot(q, &k[at..]) / (head as f64).sqrt()).exp()),
                );
                let column = |i: usize| {
                    cache
                        .iter()
                        .zip(&weights)
                        .map(|([_, v], weight)| v[at + i] * weight)
                        .sum::<f64>()
                };
                mixed.extend((0..head).map(|i| column(i) / weights.iter().sum::<f64>()));
            }
            add(&mut x, linear(&mixed, &name("attn_output")));
            let y = norm(&x, &name("ffn_norm"));
            let both = linear(&y, &name("ffn_gate")).into_iter().zip(linear(&y, &name("ffn_up")));
            add(
                &mut x,
                linear(
                    &Vec::from_iter(both.map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up)),
                    &name("ffn_down"),
                ),
            );
        }
        let last =
            if model.tensors.contains_key("output.weight") { "output" } else { "token_embd" };
        all.extend(linear(&norm(&x, "output_norm"), last));
    }
    all
}
