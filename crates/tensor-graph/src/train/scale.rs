//! The power of two by which a step multiplies its loss, so that the gradients stay in range.

use tensor_core::DType;

/// Where it starts for f16, the most that it grows to, and the steps that it takes to double.
const FIRST: i32 = 16;
const MOST: i32 = 32;
const PATIENCE: u64 = 2000;

#[derive(Clone, Copy)]
pub(super) struct LossScale {
    /// The float type of least range that a gradient passes through.
    narrowest: DType,
    exponent: i32,
    /// The steps since it last changed.
    pub steps: u64,
}

impl LossScale {
    pub fn new(narrowest: DType) -> LossScale {
        LossScale { narrowest, exponent: if narrowest == DType::F16 { FIRST } else { 0 }, steps: 0 }
    }

    /// As a checkpoint has it, unless no trainer can have written that.
    pub fn restored(self, value: f64, steps: u64) -> Option<LossScale> {
        let mut all = (0..=MOST).map(|exponent| LossScale { exponent, steps, ..self });
        let found = all.find(|scale| scale.value() == value && steps < PATIENCE)?;
        Some(if self.narrowest == DType::F16 { found } else { self })
    }

    pub fn value(self) -> f64 {
        // From its bits, so that it is exact on every platform.
        f64::from_bits(((1023 + self.exponent) as u64) << 52)
    }

    /// The next to try after an overflow.
    ///
    /// In the wider types, what overflows first is a gradient's sum of squares. Two long strides down
    /// bring that into range for any gradient that fits the type.
    pub fn lower(self) -> Option<LossScale> {
        let (stride, least) = match self.narrowest {
            DType::F16 => (1, 0),
            DType::F64 => (272, -544),
            _ => (48, -96),
        };
        (self.exponent > least).then_some(LossScale {
            exponent: self.exponent - stride,
            steps: 0,
            ..self
        })
    }

    /// What the sums of the gradients are first multiplied by to be measured. They are never of a half type.
    pub fn for_sums(self) -> LossScale {
        LossScale::new(if self.narrowest == DType::F16 { DType::F32 } else { self.narrowest })
    }

    /// That of the next micro-batch, after one has succeeded with this.
    pub fn kept(self) -> LossScale {
        if self.narrowest == DType::F16 { self } else { LossScale::new(self.narrowest) }
    }

    /// That of the next step, after one has succeeded with this.
    pub fn next(self) -> LossScale {
        match self.narrowest {
            DType::F16 if self.steps + 1 < PATIENCE => LossScale { steps: self.steps + 1, ..self },
            DType::F16 => LossScale { exponent: MOST.min(self.exponent + 1), steps: 0, ..self },
            other => LossScale::new(other),
        }
    }
}
