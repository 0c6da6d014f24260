//! Reading an equation, and turning it into diagonals, sums and one batched product.

use std::fmt;

use tensor_core::op::Size;
use tensor_core::{MAX_RANK, Result, bail};

/// What an equation calls an axis. Those that `...` stands for are counted from its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Letter(char),
    Dots(usize),
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Label::Letter(letter) => write!(f, "the label {letter}"),
            Label::Dots(_) => write!(f, "an axis of `...`"),
        }
    }
}

/// What is done to one operand, in this order.
#[derive(Debug)]
pub struct Preparation<S> {
    /// Pairs of axes, of which the first becomes their diagonal and the second goes.
    pub diagonals: Vec<[usize; 2]>,
    /// Axes of size 1 that go, from the last one down.
    pub squeezed: Vec<usize>,
    /// The axes that are summed.
    pub summed: Vec<usize>,
    /// The order of the rest.
    pub order: Vec<usize>,
    /// The shape that they then take: `[batch, m, k]` for the first of two operands, and `[batch, k, n]` for the second.
    pub shape: [S; 3],
}

/// How an equation is computed. One operand is the result once it is in order. Two are multiplied.
#[derive(Debug)]
pub struct Plan<S> {
    /// What is done to each operand.
    pub operands: Vec<Preparation<S>>,
    /// The shape that the product takes.
    pub shape: Vec<S>,
    /// The order that its axes then take.
    pub order: Vec<usize>,
}

/// The labels of a term, whose `...` stands for `dots(letters)` axes.
fn labels(term: &str, dots: impl Fn(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) = term.split_once("...").unzip();
    let parts = [before.unwrap_or(term), after.unwrap_or_default()];
    if let Some(other) = parts.concat().chars().find(|c| !c.is_ascii_alphabetic()) {
        bail!(
            InvalidArgument,
            "the term {term:?} has {other:?}, and may have only letters and one `...`"
        );
    }
    let count = if after.is_some() { dots(term.len() - 3) } else { 0 };
    let [before, after] = parts.map(|part| part.chars().map(Label::Letter));
    Ok(before.chain((0..count).rev().map(Label::Dots)).chain(after).collect())
}

fn place(labels: &[Label], label: Label) -> Option<usize> {
    labels.iter().position(|&other| other == label)
}

/// The labels of each operand and of the result.
fn parse<S: Size>(equation: &str, shapes: &[&[S]]) -> Result<(Vec<Vec<Label>>, Vec<Label>)> {
    let equation = String::from_iter(equation.split_whitespace());
    let (left, right) = equation.split_once("->").unzip();
    let terms = Vec::from_iter(left.unwrap_or(&equation).split(','));
    if terms.len() != shapes.len() || terms.len() > 2 {
        let (terms, operands) = (terms.len(), shapes.len());
        bail!(
            InvalidArgument,
            "it names {terms} operands and has {operands}, and there must be one or two"
        );
    }
    let mut inputs = Vec::new();
    for (term, shape) in terms.into_iter().zip(shapes) {
        inputs.push(labels(term, |letters| shape.len().saturating_sub(letters))?);
        if inputs[inputs.len() - 1].len() != shape.len() {
            bail!(Shape, "the term {term:?} does not have one label for each axis of {shape:?}");
        }
    }
    let all = inputs.concat();
    let dots = (0..MAX_RANK).take_while(|&i| all.contains(&Label::Dots(i))).count();
    let Some(right) = right else {
        // With no arrow, the result has the dots, and then the letters that come once, in their own order.
        let comes_once = |label: &Label| all.iter().filter(|&other| other == label).count() == 1;
        let mut letters = Vec::from_iter(all.iter().copied().filter(comes_once));
        letters.retain(|label| matches!(label, Label::Letter(_)));
        letters.sort();
        return Ok((inputs, (0..dots).rev().map(Label::Dots).chain(letters).collect()));
    };
    let output = labels(right, |_| dots)?;
    if dots > 0 && !right.contains("...") {
        bail!(InvalidArgument, "`...` stands for {dots} axes, and the result leaves it out");
    }
    for (i, &label) in output.iter().enumerate() {
        if !all.contains(&label) {
            bail!(InvalidArgument, "the result has {label}, and no operand does");
        } else if output[..i].contains(&label) {
            bail!(InvalidArgument, "the result has {label} twice");
        }
    }
    Ok((inputs, output))
}

/// An operand's axes, as they are being worked on.
struct Operand<S> {
    axes: Vec<(Label, S)>,
    steps: Preparation<S>,
}

impl<S: Size> Operand<S> {
    /// The operand with no label repeated.
    fn new(labels: Vec<Label>, shape: &[S]) -> Result<Operand<S>> {
        let (diagonals, squeezed, summed, order) = Default::default();
        let steps = Preparation { diagonals, squeezed, summed, order, shape: [1.into(); 3] };
        let mut operand = Operand { axes: Vec::new(), steps };
        for (label, &size) in labels.into_iter().zip(shape) {
            match place(&operand.labels(), label) {
                None => operand.axes.push((label, size)),
                Some(first) if operand.axes[first].1 == size => {
                    operand.steps.diagonals.push([first, operand.axes.len()]);
                }
                Some(first) => {
                    bail!(
                        Shape,
                        "{label} has the sizes {} and {size} in {shape:?}",
                        operand.axes[first].1
                    )
                }
            }
        }
        Ok(operand)
    }

    fn labels(&self) -> Vec<Label> {
        self.axes.iter().map(|&(label, _)| label).collect()
    }

    fn size(&self, label: Label) -> Option<S> {
        place(&self.labels(), label).map(|axis| self.axes[axis].1)
    }

    /// Removes the axes that `goes` chooses, and gives their places from the last one down.
    fn remove(&mut self, goes: impl Fn(Label, S) -> bool) -> Vec<usize> {
        let places = (0..self.axes.len()).rev().filter(|&i| goes(self.axes[i].0, self.axes[i].1));
        let places = Vec::from_iter(places);
        self.axes.retain(|&(label, size)| !goes(label, size));
        places
    }

    /// Puts the axes in the order of `groups`, each of which becomes one axis.
    fn arrange(&mut self, groups: [&[Label]; 3]) -> Result<()> {
        let labels = self.labels();
        self.steps.order =
            groups.concat().into_iter().filter_map(|label| place(&labels, label)).collect();
        for (i, group) in groups.into_iter().enumerate() {
            let mut sizes = group.iter().filter_map(|&label| self.size(label));
            match sizes.try_fold(S::from(1), S::checked_mul) {
                Some(size) => self.steps.shape[i] = size,
                None => bail!(Overflow, "an operand has too many elements"),
            }
        }
        Ok(())
    }
}

impl<S: Size> Plan<S> {
    /// Whether an operand is summed before it is multiplied by another.
    pub fn sums_first(&self) -> bool {
        self.operands.len() == 2 && self.operands.iter().any(|steps| !steps.summed.is_empty())
    }

    /// The plan for operands of these shapes.
    ///
    /// # Errors
    /// Fails, naming the equation, if it is malformed or does not fit the shapes.
    pub fn new(equation: &str, shapes: &[&[S]]) -> Result<Plan<S>> {
        Plan::unnamed(equation, shapes)
            .map_err(|error| error.within(format_args!("einsum: {equation:?}")))
    }

    fn unnamed(equation: &str, shapes: &[&[S]]) -> Result<Plan<S>> {
        let (inputs, output) = parse(equation, shapes)?;
        if output.len() > MAX_RANK {
            bail!(Shape, "the result has {} axes, and the most is {MAX_RANK}", output.len());
        }
        let operands =
            inputs.into_iter().zip(shapes).map(|(labels, shape)| Operand::new(labels, shape));
        let mut operands = operands.collect::<Result<Vec<_>>>()?;
        let mut made = output.clone();
        if let [a, b] = &mut operands[..] {
            // A size of 1 broadcasts, which is as if the operand lacked that label.
            let broadcasts =
                |other: Option<S>, size: S| size.is(1) && other.is_some_and(|other| other != size);
            a.steps.squeezed = a.remove(|label, size| broadcasts(b.size(label), size));
            b.steps.squeezed = b.remove(|label, size| broadcasts(a.size(label), size));
            for &(label, size) in &a.axes {
                if let Some(other) = b.size(label).filter(|&other| other != size) {
                    bail!(
                        Shape,
                        "{label} has the size {size} in {:?} and {other} in {:?}",
                        shapes[0],
                        shapes[1]
                    );
                }
            }
            a.steps.summed =
                a.remove(|label, _| !output.contains(&label) && b.size(label).is_none());
            b.steps.summed =
                b.remove(|label, _| !output.contains(&label) && a.size(label).is_none());
            let [batch, rows, columns] =
                [(true, true), (true, false), (false, true)].map(|wanted| {
                    let is_wanted = |&label: &Label| {
                        (a.size(label).is_some(), b.size(label).is_some()) == wanted
                    };
                    Vec::from_iter(output.iter().copied().filter(is_wanted))
                });
            let inner =
                Vec::from_iter(a.labels().into_iter().filter(|label| !output.contains(label)));
            a.arrange([&batch, &rows, &inner])?;
            b.arrange([&batch, &inner, &columns])?;
            made = [batch, rows, columns].concat();
        } else {
            operands[0].steps.summed = operands[0].remove(|label, _| !output.contains(&label));
            operands[0].arrange([&[], &output, &[]])?;
        }
        let size = |&label: &Label| operands.iter().find_map(|operand| operand.size(label));
        Ok(Plan {
            shape: made.iter().filter_map(size).collect(),
            order: output.iter().filter_map(|&label| place(&made, label)).collect(),
            operands: operands.into_iter().map(|operand| operand.steps).collect(),
        })
    }
}
