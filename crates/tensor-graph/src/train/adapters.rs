//! Low-rank adapters (LoRA): two small matrices whose product is added to a frozen weight.

use tensor_core::{AnyTensor, Result, Tensor, bail, with_float};
use tensor_rand::Uniform;

use super::held::{Parts, passing};
use super::parameters::{Adapter, Parameters};
use crate::build::Function;
use crate::ir::Value;

impl Parameters {
    /// Freezes the matrix `weight` of `[outputs, inputs]`, and gives it an adapter of this rank: the parameters
    /// `WEIGHT.lora_a` of `[rank, inputs]`, which is random, and `WEIGHT.lora_b` of `[outputs, rank]`, which is zeros.
    /// [`Function::linear_layer`] then acts as if the weight were `weight + alpha / rank * lora_b lora_a`.
    ///
    /// # Errors
    /// Fails unless the store has such a matrix with no adapter and no tie, and the rank is from 1 to its shorter side.
    pub fn add_adapter(&mut self, weight: &str, rank: usize, alpha: f64) -> Result<()> {
        let index = self.catalog.find("add_adapter", weight)?;
        if self.catalog.names.values().filter(|&&place| place == index).count() > 1 {
            bail!(
                InvalidArgument,
                "add_adapter: {weight:?} is tied, so merging an adapter would change its other uses"
            );
        }
        let ty = self.catalog.entries[index].ty.clone();
        let [outputs, inputs] = match ty.largest()?.shape() {
            &[outputs, inputs]
                if (1..=outputs.min(inputs)).contains(&rank) && alpha.is_finite() =>
            {
                [outputs, inputs]
            }
            _ => bail!(
                InvalidArgument,
                "add_adapter: {weight:?} is {ty}, and cannot have a rank of {rank} with an alpha of {alpha}"
            ),
        };
        let (down, edge, name) = (
            self.values.len(),
            1.0 / (inputs as f64).sqrt(),
            self.catalog.entries[index].name.clone(),
        );
        let mut scope = self.scope(&name);
        with_float!(ty.dtype, T => {
            scope.random::<T>("lora_a", [rank, inputs], Uniform::new(-edge, edge)?)?;
            scope.full("lora_b", [outputs, rank], T::default())?;
        });
        let entry = &mut self.catalog.entries[index];
        (entry.frozen, entry.adapter) =
            (true, Some(Adapter { down, up: down + 1, scale: alpha / rank as f64 }));
        Ok(())
    }
}

impl Function<'_> {
    /// [`Function::linear`] with the parameter `SCOPE.weight`, with `SCOPE.bias` if the store has one, and with any
    /// [adapter](Parameters::add_adapter) of the weight.
    ///
    /// # Errors
    /// Fails as [`Function::parameter`] and [`Function::linear`] do.
    pub fn linear_layer(&self, store: &Parameters, scope: &str, x: Value) -> Result<Value> {
        let (weight, bias) = (format!("{scope}.weight"), format!("{scope}.bias"));
        let bias = store.contains(&bias).then(|| self.parameter(store, &bias)).transpose()?;
        let entry = |index: usize| &store.catalog.entries[index];
        let plain = || self.linear(x, self.parameter(store, &weight)?, bias);
        let Some(Adapter { down, up, scale }) =
            entry(store.catalog.find("linear_layer", &weight)?).adapter
        else {
            return plain();
        };
        let narrow =
            self.mul(self.linear(x, self.parameter(store, &entry(down).name)?, None)?, scale)?;
        self.add(self.linear(narrow, self.parameter(store, &entry(up).name)?, None)?, plain()?)
    }
}

/// A function that takes a weight's pieces in turn, and passes each on with its rows of `scale * up down` added.
pub(super) fn merging<'a>(
    [down, up]: [AnyTensor; 2],
    scale: f64,
    visit: Parts<'a>,
) -> Result<impl FnMut(&AnyTensor) -> Result<()> + 'a> {
    let (down, up, mut first) = (down.convert::<f64>()?, up.convert::<f64>()?, 0);
    Ok(move |piece: &AnyTensor| {
        let (rows, wide) = (first..first + piece.shape()[0], passing(piece.convert::<f64>()?));
        first = rows.end;
        let sum: Tensor<f64> = tensor_blas::Matmul::new(up.view().slice(0, rows)?, &down)
            .scale(scale)
            .residual(wide.view::<f64>()?)
            .run()?;
        drop(wide);
        let sum = passing(sum);
        visit(&with_float!(piece.dtype(), T => passing(sum.convert::<T>()?)))
    })
}
