//! Which elements of an axis each result of a pool or a resizing reads. `cuda/pool.cu` has the same formulas.

use std::ops::Range;

use crate::options::{Interpolation, Window};

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(i64)]
enum Rule {
    /// A window whose mean is over the elements that it meets.
    Window,
    /// A window whose mean is over the padding too.
    PaddedWindow,
    Adaptive,
    Nearest,
    Linear,
    LinearAligned,
}

/// How the results along one axis read the input.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Spread {
    rule: Rule,
    input: usize,
    output: usize,
    window: Window,
}

/// The evenly spaced elements that one result reads. All are within the input.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Reads {
    /// The first of them.
    pub first: usize,
    /// Their number.
    pub count: usize,
    /// The step from one to the next.
    pub step: usize,
    /// The weight of the first in a sum, and that of each other.
    pub weights: [f64; 2],
    /// What the sum is then divided by. A mean's weights are a power of two, so that it neither rounds its terms nor
    /// overflows.
    pub divisor: f64,
}

impl Reads {
    /// Each element, with its weight.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (usize, f64)> {
        (0..self.count).map(move |i| (self.first + i * self.step, self.weights[usize::from(i > 0)]))
    }

    /// The weight of an element, if it is among them.
    #[inline]
    pub fn weight(&self, element: usize) -> Option<f64> {
        let distance = element.checked_sub(self.first)?;
        let is_read =
            distance < self.count * self.step && (self.step == 1 || distance % self.step == 0);
        is_read.then(|| self.weights[usize::from(distance > 0)] / self.divisor)
    }
}

impl Spread {
    /// An axis that the user's images lack.
    pub(crate) const NONE: Spread = Spread {
        rule: Rule::Window,
        input: 1,
        output: 1,
        window: Window { taps: 1, stride: 1, dilation: 1, before: 0, after: 0 },
    };

    pub(crate) fn window(
        window: Window,
        counts_padding: bool,
        [input, output]: [usize; 2],
    ) -> Spread {
        Spread {
            rule: if counts_padding { Rule::PaddedWindow } else { Rule::Window },
            input,
            output,
            window,
        }
    }

    /// An interpolation, or with none the bins of an adaptive pool. Both sizes fit 31 bits.
    pub(crate) fn fitted(
        interpolation: Option<Interpolation>,
        [input, output]: [usize; 2],
    ) -> Spread {
        let rule = match interpolation {
            None => Rule::Adaptive,
            Some(Interpolation::Nearest) => Rule::Nearest,
            Some(Interpolation::Linear) => Rule::Linear,
            Some(Interpolation::LinearAligned) => Rule::LinearAligned,
        };
        Spread { rule, input, output, ..Spread::NONE }
    }

    /// What the result at `place` reads.
    #[inline]
    pub fn reads(&self, place: usize) -> Reads {
        let Spread { input, output, .. } = *self;
        let mean = |first, count, step, of: usize| {
            let weight = 1.0 / of.next_power_of_two() as f64;
            Reads { first, count, step, weights: [weight; 2], divisor: of.max(1) as f64 * weight }
        };
        let between = |at: usize, unit: usize| match (at / unit, at % unit) {
            (first, part) if part == 0 || first + 1 == input => mean(first, 1, 1, 1),
            (first, part) => Reads {
                first,
                count: 2,
                step: 1,
                weights: [unit - part, part].map(|x| x as f64 / unit as f64),
                divisor: 1.0,
            },
        };
        match self.rule {
            Rule::Window | Rule::PaddedWindow => {
                let Window { taps, stride, dilation, before, after } = self.window;
                let start = place * stride;
                let taps_before = |end: usize| match end.saturating_sub(start) {
                    room if dilation == 1 => room.min(taps),
                    room => room.div_ceil(dilation).min(taps),
                };
                let skipped = taps_before(before);
                let count = taps_before(before + input) - skipped;
                let of = if self.rule == Rule::Window {
                    count
                } else {
                    taps_before(before + input + after)
                };
                mean((start + skipped * dilation).saturating_sub(before), count, dilation, of)
            }
            Rule::Adaptive => {
                let first = place * input / output;
                let count = ((place + 1) * input).div_ceil(output) - first;
                mean(first, count, 1, count)
            }
            // PyTorch rounds the ratio to f32, and models were trained on what that picks.
            Rule::Nearest if input.max(output) < 1 << 24 => mean(
                ((place as f32 * (input as f32 / output as f32)) as usize).min(input - 1),
                1,
                1,
                1,
            ),
            Rule::Nearest => mean(place * input / output, 1, 1, 1),
            Rule::Linear => between(((2 * place + 1) * input).saturating_sub(output), 2 * output),
            Rule::LinearAligned => between(place * (input - 1), (output - 1).max(1)),
        }
    }

    /// The results whose reads begin at or before an element, and end at or after it. All that read it are among them.
    #[inline]
    pub fn near(&self, element: usize) -> Range<usize> {
        if matches!(self.rule, Rule::Window | Rule::PaddedWindow) {
            let (at, stride) = (element + self.window.before, self.window.stride);
            return (at + 1).saturating_sub(self.window.extent()).div_ceil(stride)
                ..(at / stride + 1).min(self.output);
        }
        // Both ends of the reads only move forwards.
        let first_where = |is_past: &dyn Fn(Reads) -> bool| {
            let (mut low, mut high) = (0, self.output);
            while low < high {
                let middle = low.midpoint(high);
                if is_past(self.reads(middle)) { high = middle } else { low = middle + 1 }
            }
            low
        };
        first_where(&|reads| reads.first + reads.count > element)..first_where(&|reads| {
            reads.first > element
        })
    }
}
