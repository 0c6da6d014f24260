//! Copying one store's values to another, or moving them part of the way.

use tensor_core::op::{Eager, Input};
use tensor_core::{AnyTensor, DType, Float, Result, Tensor, View, bail, with_float};
use tensor_ops::__private::map::Map;
use tensor_ops::backend::{Formula, Pointwise};

use super::held::Held;
use super::parameters::{Catalog, Parameters};
use crate::ir::{Type, is_half};

impl Parameters {
    /// Takes the values and the [states](Parameters::states) of a store on any device.
    ///
    /// # Errors
    /// Fails, changing nothing, unless it has the same names, types and shapes, though f32 and a
    /// half type may stand for each other. If a device fails midway, some values have changed.
    pub fn copy_from(&mut self, other: &Parameters) -> Result<()> {
        self.take_from("copy_from", other, 1.0)
    }

    /// Moves each value towards that of `other`, by `weight` of the way from 0 to 1, and copies its states.
    ///
    /// # Errors
    /// Fails as [`Parameters::copy_from`] does, for any other weight, or if this store has a half
    /// type that would round so small a move away: one below 1/32 for bf16, or 1/256 for f16. Keep
    /// such an average in a [widened](Parameters::widened) store.
    pub fn blend_from(&mut self, other: &Parameters, weight: f64) -> Result<()> {
        self.take_from("blend_from", other, weight)
    }

    /// A copy in which each parameter of a half type is f32, to keep a moving average in.
    ///
    /// # Errors
    /// Fails if the device is out of memory.
    pub fn widened(&self) -> Result<Parameters> {
        let mut wide = self.map(&self.device, AnyTensor::try_clone)?;
        for index in 0..wide.values.len() {
            if is_half(wide.catalog.entries[index].ty.dtype) {
                wide.values[index] = Held::Memory(wide.in_memory(index)?.convert::<f32>()?.into());
                wide.catalog.entries[index].ty.dtype = DType::F32;
            }
        }
        Ok(wide)
    }

    fn take_from(&mut self, op: &str, other: &Parameters, weight: f64) -> Result<()> {
        let sources = self.check_blend(op, &other.catalog, weight)?;
        for (index, source) in sources.into_iter().enumerate() {
            blend_held(
                self.in_memory(index)?,
                &other.values[source],
                &other.catalog.entries[source].ty,
                weight,
            )?;
        }
        for (name, state) in &other.states {
            self.states.insert(name.clone(), state.to_device(&self.device)?);
        }
        Ok(())
    }

    /// For each parameter, the place in `other` of the one that it moves towards.
    pub(super) fn check_blend(&self, op: &str, other: &Catalog, weight: f64) -> Result<Vec<usize>> {
        if !(0.0..=1.0).contains(&weight) {
            bail!(InvalidArgument, "{op}: the weight is {weight}, and must be from 0 to 1");
        }
        let stands_for = |a, b| is_half(a) && b == DType::F32;
        let places =
            self.catalog.matching(op, other, |a, b| stands_for(a, b) || stands_for(b, a))?;
        for entry in &self.catalog.entries {
            // Four times the type's epsilon. Below it, a gap of an eighth of a value may not move it.
            let least = match entry.ty.dtype {
                DType::Bf16 => 1.0 / 32.0,
                DType::F16 => 1.0 / 256.0,
                _ => 0.0,
            };
            if 0.0 < weight && weight < least {
                bail!(
                    InvalidArgument,
                    "{op}: the weight is {weight}, and {:?} is {}, which rounds away a move of less than {least}: keep the average in `store.widened()`",
                    entry.name,
                    entry.ty.dtype
                );
            }
        }
        Ok(places)
    }
}

/// As [`blend`], towards a value of the type `ty` that may be in a file.
pub(super) fn blend_held(
    ours: &mut AnyTensor,
    theirs: &Held,
    ty: &Type,
    weight: f64,
) -> Result<()> {
    match theirs {
        Held::Memory(theirs) => {
            with_float!(ty.dtype, T => blend::<T>(ours, theirs.view()?, weight))
        }
        Held::File(_) => {
            blend_held(ours, &Held::Memory(theirs.load(ty, ours.device())?), ty, weight)
        }
    }
}

/// They have one shape, and types that [`Parameters::check_blend`] allows.
pub(super) fn blend<T: Float>(
    ours: &mut AnyTensor,
    theirs: View<'_, T>,
    weight: f64,
) -> Result<()> {
    if weight == 0.0 {
        return Ok(());
    }
    if weight == 1.0 && ours.dtype() == T::DTYPE {
        return theirs.transfer_into(ours.view_mut()?);
    }
    let near = (!ours.device().shares_memory_with(theirs.device()))
        .then(|| theirs.to_device(ours.device()))
        .transpose()?;
    let theirs = near.as_ref().map_or(theirs, Tensor::view);
    let formula = formula(ours.dtype(), T::DTYPE, weight)?;
    with_float!(ours.dtype(), U => {
        let ours = ours.view_mut::<U>()?;
        // SAFETY: the first operand is `ours`, and `theirs` cannot borrow what that borrows exclusively.
        unsafe { Eager::new(&Map(&formula), &[Input::of(&ours), Input::of(&theirs)]).update(&ours) }
    })
}

/// `ours + weight (theirs - ours)`, in one pass that rounds a half type once.
fn formula(ours: DType, theirs: DType, weight: f64) -> Result<Formula> {
    use Pointwise::{Add, Cast, Eq, IfElse, Mul, Sub};
    let (mut f, real) = (Formula::EMPTY, if ours == DType::F64 { ours } else { DType::F32 });
    let [from, to] = [ours, theirs].map(|x| f.input(x).and_then(|x| f.apply(Cast(real), &[x])));
    let (from, to) = (from?, to?);
    let mut result = to;
    if weight < 1.0 {
        let [weight, rest] = [weight, 1.0 - weight].map(|x| f.constant(x, real));
        let (weight, rest) = (weight?, rest?);
        let gap = f.apply(Sub, &[to, from])?;
        let moved = f.apply(Mul, &[gap, weight]).and_then(|x| f.apply(Add, &[from, x]))?;
        // The weighted sum is less exact, but needs no gap that is finite.
        let parts = [f.apply(Mul, &[from, rest])?, f.apply(Mul, &[to, weight])?];
        let sum = f.apply(Add, &parts)?;
        let is_finite = f.apply(Sub, &[gap, gap]).and_then(|zero| f.apply(Eq, &[zero, zero]))?;
        result = f.apply(IfElse, &[is_finite, moved, sum])?;
    }
    f.apply(Cast(ours), &[result]).and_then(|result| f.output(result)).map(|()| f)
}
