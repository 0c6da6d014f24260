//! Convolution, pooling and resizing against f64. `layer` describes a convolution and computes it plainly.

mod convolutions;
mod layer;
mod pools;

use tensor_core::{Element, Result, View, ViewMut};

use crate::case::Case;
use crate::placed::{Form, Placed, Placer, UNWRITTEN, Values};

pub fn cases() -> Vec<Case> {
    convolutions::cases().into_iter().chain(pools::cases()).collect()
}

/// Images whose axes are placed as they are, or with the channels last.
#[derive(Debug)]
struct Images {
    placed: Placed,
    /// The placed axis of each of theirs.
    order: Vec<usize>,
}

/// How images lie in memory: whether they are channels-last, and their form then.
type Arrangement = (bool, Form);

const PLANES: Arrangement = (false, Form::Rows);
const CHANNELS_LAST: Arrangement = (true, Form::Rows);

fn any_arrangement(placer: &mut Placer) -> Arrangement {
    (rand::RngExt::random_ratio(&mut placer.rng, 2, 3), Form::any(&mut placer.rng))
}

impl Images {
    /// With no values, they are a destination.
    fn new(
        placer: &mut Placer,
        shape: &[usize],
        (is_turned, form): Arrangement,
        values: Option<Values>,
    ) -> Result<Images> {
        let (mut placed, mut order) = (shape.to_vec(), Vec::from_iter(0..shape.len()));
        placed[1..].rotate_left(is_turned.into());
        order[1..].rotate_right(is_turned.into());
        let placed = match values {
            Some(values) => placer.operand(placer.dtype, &placed, form, &values)?,
            None => placer.destination(&placed, form, UNWRITTEN)?,
        };
        Ok(Images { placed, order })
    }

    fn view<T: Element>(&self) -> View<'_, T> {
        self.placed.view().permute(&self.order).expect("the order is a permutation")
    }

    fn view_mut<T: Element>(&mut self) -> ViewMut<'_, T> {
        self.placed.view_mut().permute(&self.order).expect("the order is a permutation")
    }

    fn row_major(&self, placed: &[f64]) -> Result<Vec<f64>> {
        View::from_slice(&self.placed.shape, placed)?.permute(&self.order)?.to_vec()
    }

    fn values(&self) -> Result<Vec<f64>> {
        self.row_major(&self.placed.values)
    }

    /// What a destination holds now. Panics if anything around it has changed.
    fn result(&self, case: &str) -> Result<Vec<f64>> {
        self.row_major(&self.placed.result(case)?)
    }
}
