//! Recurrent layers, unrolled over a fixed length.

use std::ops::Range;

use tensor_core::{Result, bail};
use tensor_graph::{Dim, Value};

use super::table::{Operator, many};
use crate::node::{Kind, Node};
use crate::sizes::fixed;

pub(super) const ALL: &[Operator] = &[
    many("RNN", RNN, |n| unroll(n, &["Tanh"], plain)),
    many("GRU", GRU, |n| unroll(n, &["Sigmoid", "Tanh"], gated)),
    many("LSTM", LSTM, |n| unroll(n, &["Sigmoid", "Tanh", "Tanh"], long_short)),
];

macro_rules! attributes {
    ($own:literal) => {
        concat!("activations=Sigmoid|Tanh|Relu clip direction=forward|reverse|bidirectional hidden_size layout=0|1 ", $own)
    };
}

const RNN: &str = attributes!("");
const GRU: &str = attributes!("linear_before_reset");
const LSTM: &str = attributes!("input_forget");

/// The most steps that are unrolled, over all the layers and their directions.
const MOST_STEPS: usize = 8192;

/// One direction of a layer.
struct Layer<'n, 'a, 'm> {
    n: &'n Node<'a, 'm>,
    direction: usize,
    hidden: Dim,
    activations: &'n [&'n [u8]],
    clip: f64,
    /// The weights of the hidden state and their bias, with the rows of one gate after those of another.
    weights: Value,
    bias: Option<Value>,
}

/// The next states, from the layer, what one step's input adds to the gates, and the states. The first is the hidden one.
type Cell = fn(&Layer<'_, '_, '_>, Value, &[Value]) -> Result<Vec<Value>>;

impl Layer<'_, '_, '_> {
    /// The parts of an axis that belong to these gates.
    fn gates(&self, x: Value, axis: isize, gates: Range<usize>) -> Result<Value> {
        self.n.f.slice(x, axis, self.hidden * gates.start, self.hidden * gates.end)
    }

    /// What the hidden state adds to these gates.
    fn recur(&self, hidden: Value, gates: Range<usize>) -> Result<Value> {
        let bias = self.bias.map(|bias| self.gates(bias, 0, gates.clone())).transpose()?;
        self.n.f.linear(hidden, self.gates(self.weights, 0, gates)?, bias)
    }

    fn activate(&self, which: usize, x: Value) -> Result<Value> {
        let f = self.n.f;
        // The cell's state is not clipped.
        let x =
            if self.clip.is_finite() && which < 2 { f.clamp(x, -self.clip, self.clip)? } else { x };
        match self.activations[which] {
            b"Sigmoid" => f.sigmoid(x),
            b"Relu" => f.relu(x),
            _ => f.tanh(x),
        }
    }
}

fn plain(layer: &Layer<'_, '_, '_>, input: Value, states: &[Value]) -> Result<Vec<Value>> {
    Ok(vec![layer.activate(0, layer.n.f.add(layer.recur(states[0], 0..1)?, input)?)?])
}

/// The gates are the update, the reset and the candidate.
fn gated(layer: &Layer<'_, '_, '_>, input: Value, states: &[Value]) -> Result<Vec<Value>> {
    let (f, hidden) = (layer.n.f, states[0]);
    let both =
        layer.activate(0, f.add(layer.recur(hidden, 0..2)?, layer.gates(input, -1, 0..2)?)?)?;
    let (update, reset) = (layer.gates(both, -1, 0..1)?, layer.gates(both, -1, 1..2)?);
    let recalled = match layer.n.flag("linear_before_reset", false)? {
        true => f.mul(reset, layer.recur(hidden, 2..3)?)?,
        false => layer.recur(f.mul(reset, hidden)?, 2..3)?,
    };
    let candidate = layer.activate(1, f.add(recalled, layer.gates(input, -1, 2..3)?)?)?;
    Ok(vec![f.add(f.mul(f.sub(1.0, update)?, candidate)?, f.mul(update, hidden)?)?])
}

/// The gates are those of the input, the output and forgetting, and then the candidate.
fn long_short(layer: &Layer<'_, '_, '_>, input: Value, states: &[Value]) -> Result<Vec<Value>> {
    let (n, f) = (layer.n, layer.n.f);
    let all = f.add(layer.recur(states[0], 0..4)?, input)?;
    let peepholes = n.optional(7).map(|both| f.select(both, 0, layer.direction)).transpose()?;
    let gate = |place: usize, cell: Value| {
        let own = layer.gates(all, -1, place..place + 1)?;
        let peep = |weights| f.add(own, f.mul(layer.gates(weights, 0, place..place + 1)?, cell)?);
        layer.activate(0, peepholes.map_or(Ok(own), peep)?)
    };
    let takes = gate(0, states[1])?;
    let keeps =
        if n.flag("input_forget", false)? { f.sub(1.0, takes)? } else { gate(2, states[1])? };
    let candidate = layer.activate(1, layer.gates(all, -1, 3..4)?)?;
    let cell = f.add(f.mul(keeps, states[1])?, f.mul(takes, candidate)?)?;
    Ok(vec![f.mul(gate(1, cell)?, layer.activate(2, cell)?)?, cell])
}

fn unroll(n: &Node<'_, '_>, defaults: &[&str], cell: Cell) -> Result<Vec<Value>> {
    let (f, way, batch_first) = (n.f, n.text("direction", "forward")?, n.flag("layout", false)?);
    let swapped = |x: Value| if batch_first { f.permute(x, [1, 0, 2]) } else { Ok(x) };
    let (x, directions) = (swapped(n.input(0)?)?, 1 + usize::from(way == "bidirectional"));
    let ([length, batch, _], [_, rows, hidden]) = (n.shape(x)?, n.shape(n.input(2)?)?);
    let length = fixed(length, "the length of the sequence")?;
    n.unrolled.set(n.unrolled.get().saturating_add(length.saturating_mul(directions)));
    if length == 0 || n.unrolled.get() > MOST_STEPS {
        bail!(
            Unsupported,
            "the sequence has {length} steps, and a model's recurrent layers may have 1 to {MOST_STEPS} in all"
        );
    }
    let activations = match n.attribute("activations", Kind::Strings)? {
        Some(given) => Vec::from_iter(given.texts.iter().map(Vec::as_slice)),
        None => Vec::from_iter(defaults.repeat(directions).into_iter().map(str::as_bytes)),
    };
    if activations.len() < defaults.len() * directions {
        bail!(
            Format,
            "it has {} activations, and needs {}",
            activations.len(),
            defaults.len() * directions
        );
    }

    // The outputs of each direction: the sequence, and then each last state.
    let mut outputs = vec![Vec::new(); if defaults.len() == 3 { 3 } else { 2 }];
    for direction in 0..directions {
        let own = |place| f.select(n.input(place)?, 0, direction);
        let bias = |first: Dim| {
            n.optional(3).map(|_| f.slice(own(3)?, 0, first, first + rows)).transpose()
        };
        let (activations, clip) =
            (&activations[direction * defaults.len()..], n.float("clip", f32::INFINITY)?);
        let layer =
            Layer { n, direction, hidden, activations, clip, weights: own(2)?, bias: bias(rows)? };
        let first = |place| match n.optional(place) {
            Some(given) => n.equate(
                f.select(swapped(given)?, 0, direction).and_then(|x| n.shape::<2>(x).and(Ok(x)))?,
                0,
                batch,
            ),
            None => f.full([batch, hidden], f.dtype(x)?, 0.0),
        };
        let states = (5..4 + outputs.len()).map(first).collect::<Result<_>>()?;
        let mut steps = Vec::from_iter(0..length);
        if direction == 1 || way == "reverse" {
            steps.reverse();
        }
        let results = run(&layer, cell, f.linear(x, own(1)?, bias(0.into())?)?, states, &steps)?;
        outputs.iter_mut().zip(results).for_each(|(all, own)| all.push(own));
    }
    let sequence = f.stack(&outputs[0], 1)?;
    let sequence = if batch_first { f.permute(sequence, [2, 0, 1, 3]) } else { Ok(sequence) };
    [sequence]
        .into_iter()
        .chain(outputs[1..].iter().map(|last| swapped(f.stack(last, 0)?)))
        .collect()
}

/// The hidden state after each of the steps, and then each last state. Past a sequence's own length, its states stay as they
/// are and its output is zero.
fn run(
    layer: &Layer<'_, '_, '_>,
    cell: Cell,
    inputs: Value,
    mut states: Vec<Value>,
    steps: &[usize],
) -> Result<Vec<Value>> {
    let (n, f) = (layer.n, layer.n.f);
    let batch = n.shape::<3>(inputs)?[1];
    let lengths =
        n.optional(4).map(|lengths| n.equate(n.along(lengths, 0, 2)?, 0, batch)).transpose()?;
    let mut sequence = vec![inputs; steps.len()];
    for &step in steps {
        let mut next = cell(layer, f.select(inputs, 0, step)?, &states)?;
        sequence[step] = next[0];
        if let Some(lengths) = lengths {
            let goes_on = f.gt(lengths, Dim::from(step))?;
            sequence[step] = f.if_else(goes_on, next[0], 0.0)?;
            next = next
                .iter()
                .zip(states)
                .map(|(&new, old)| f.if_else(goes_on, new, old))
                .collect::<Result<_>>()?;
        }
        states = next;
    }
    Ok([vec![f.stack(&sequence, 0)?], states].concat())
}
