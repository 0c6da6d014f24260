//! BERT in plain f64 loops, with none of the library.

use crate::tiny::{EPSILON, HEADS, HIDDEN, LAYERS, Model, VOCABULARY};

type Rows = Vec<Vec<f64>>;

/// The embedding of these tokens by a model with no recipe.
pub fn embed(model: &Model, tokens: &[&str]) -> Vec<f64> {
    unit(&pool(&encode(model, tokens), "mean"))
}

/// The last layer's rows for these tokens between `[CLS]` and `[SEP]`.
pub fn encode(model: &Model, tokens: &[&str]) -> Rows {
    let table = |name| rows(model, &format!("embeddings.{name}_embeddings.weight"));
    let (words, positions, types) = (table("word"), table("position"), table("token_type"));
    let id = |token| VOCABULARY.iter().position(|known| known == token).unwrap();
    let tokens = [&["[CLS]"], tokens, &["[SEP]"]].concat();
    let x = tokens.iter().map(|token| add(&words[id(token)], &types[0])).collect();
    let mut x = add_and_norm(model, "embeddings", &x, &positions);
    for layer in 0..LAYERS {
        let at = |name: &str| format!("encoder.layer.{layer}.{name}");
        let [q, k, v] = ["query", "key", "value"]
            .map(|part| linear(model, &at(&format!("attention.self.{part}")), &x));
        let attended = linear(model, &at("attention.output.dense"), &attention(&q, &k, &v));
        x = add_and_norm(model, &at("attention.output"), &x, &attended);
        let mut up = linear(model, &at("intermediate.dense"), &x);
        up.iter_mut().flatten().for_each(|x| *x *= (1.0 + libm::erf(*x / 2f64.sqrt())) / 2.0);
        x = add_and_norm(model, &at("output"), &x, &linear(model, &at("output.dense"), &up));
    }
    x
}

/// Makes one row of many. `mode` is the name that sentence-transformers gives the way.
pub fn pool(x: &Rows, mode: &str) -> Vec<f64> {
    let count = x.len() as f64;
    let of_column = |column: Vec<f64>| match mode {
        "cls" => column[0],
        "lasttoken" => column[x.len() - 1],
        "max" => column.into_iter().reduce(f64::max).unwrap(),
        "mean" => column.iter().sum::<f64>() / count,
        "mean_sqrt_len_tokens" => column.iter().sum::<f64>() / count.sqrt(),
        "weightedmean" => {
            let weighted = column.iter().zip(1..).map(|(x, rank)| x * f64::from(rank));
            weighted.sum::<f64>() / (count * (count + 1.0) / 2.0)
        }
        _ => panic!("{mode} is no way to pool"),
    };
    (0..HIDDEN).map(|i| of_column(x.iter().map(|row| row[i]).collect())).collect()
}

pub fn unit(vector: &[f64]) -> Vec<f64> {
    vector.iter().map(|x| x / dot(vector, vector).sqrt()).collect()
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}

fn rows(model: &Model, name: &str) -> Rows {
    let (shape, values) = &model.tensors[name];
    let rows = values.chunks(shape[shape.len() - 1]);
    rows.map(|row| row.iter().map(|&x| x.into()).collect()).collect()
}

fn linear(model: &Model, name: &str, x: &Rows) -> Rows {
    let [weight, bias] = ["weight", "bias"].map(|field| rows(model, &format!("{name}.{field}")));
    x.iter().map(|x| weight.iter().zip(&bias[0]).map(|(w, b)| dot(w, x) + b).collect()).collect()
}

fn add_and_norm(model: &Model, name: &str, a: &Rows, b: &Rows) -> Rows {
    let [weight, bias] =
        ["weight", "bias"].map(|field| rows(model, &format!("{name}.LayerNorm.{field}")).remove(0));
    let norm = |x: Vec<f64>| {
        let mean = x.iter().sum::<f64>() / HIDDEN as f64;
        let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / HIDDEN as f64;
        let scale = (variance + EPSILON).sqrt();
        (0..HIDDEN).map(|i| (x[i] - mean) / scale * weight[i] + bias[i]).collect()
    };
    a.iter().zip(b).map(|(a, b)| norm(add(a, b))).collect()
}

fn attention(q: &Rows, k: &Rows, v: &Rows) -> Rows {
    let size = HIDDEN / HEADS;
    let head = |q: &[f64], start: usize| {
        let score = |k: &Vec<f64>| dot(&q[start..][..size], &k[start..]) / (size as f64).sqrt();
        let weights: Vec<f64> = k.iter().map(|k| score(k).exp()).collect();
        let total: f64 = weights.iter().sum();
        (start..start + size)
            .map(move |i| weights.iter().zip(v).map(|(w, v)| w * v[i]).sum::<f64>() / total)
    };
    q.iter().map(|q| (0..HEADS).flat_map(|index| head(q, index * size)).collect()).collect()
}
