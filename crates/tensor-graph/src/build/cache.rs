//! Writing to a cache that many sequences share.

use tensor_core::{DType, Result, bail};
use tensor_ops::__private::gather::{Gather, Indexing};
use tensor_ops::Combine;

use super::function::Function;
use crate::ir::{Dim, Value};

impl Function<'_> {
    /// `cache`, which is `[slots, heads, keys, d]`, with the `new` keys or values of some sequences written into it.
    /// Those are `[sequences, heads, count, d]`, and are cast to the cache's type. Sequence `i`'s go to slot
    /// `slots[i]`, from position `positions[i]` on. Where two go to one place, the later wins.
    ///
    /// [Assigned](Function::assign) back to its state, it writes only the new elements.
    /// [`Attention::cached`](crate::Attention::cached) reads such a cache.
    ///
    /// # Errors
    /// Fails if the shapes do not fit, or unless the slots and the positions are u32, i32 or i64. A run fails for a
    /// slot or a position that the cache lacks.
    pub fn write_cache(
        &self,
        cache: Value,
        slots: Value,
        positions: Value,
        new: Value,
    ) -> Result<Value> {
        self.composite("write_cache", &[cache, slots, positions, new], &|| {
            let (shape, added) = (self.shape(cache)?, self.shape(new)?);
            let (&[room, heads, keys, d], &[sequences, _, count, _]) = (&shape[..], &added[..])
            else {
                bail!(Shape, "the cache and the new elements each need 4 axes");
            };
            if [added[1], added[3]] != [heads, d] {
                bail!(
                    Shape,
                    "the cache and the new elements differ in their heads or their last size"
                );
            }
            let for_each_sequence = |list: Value, indexing: Indexing| {
                Gather::by(indexing).check_type(self.dtype(list)?)?;
                if self.shape(list)? != [sequences] {
                    bail!(
                        Shape,
                        "there must be one slot and one position for each of {sequences} sequences"
                    );
                }
                self.reshape(self.cast(list, DType::I64)?, (sequences, 1, 1))
            };
            let slots =
                self.checked(for_each_sequence(slots, Indexing::Slots)?, room, Indexing::Slots)?;
            let positions = self.add(
                for_each_sequence(positions, Indexing::Positions)?,
                self.positions(0, count)?,
            )?;
            let positions = self.checked(positions, keys, Indexing::Positions)?;

            // As a matrix, the cache has a row for each slot, head and position.
            let head_numbers =
                self.add(self.mul(slots, heads)?, self.positions_along(3, 1, heads)?)?;
            let (rows, written) =
                (self.add(self.mul(head_numbers, keys)?, positions)?, sequences * heads * count);
            let updates = self.reshape(self.cast(new, self.dtype(cache)?)?, (written, d))?;
            let matrix = self.reshape(cache, (room * heads * keys, d))?;
            let matrix = self.scatter(
                matrix,
                0,
                self.reshape(rows, (written, 1))?,
                updates,
                Combine::Replace,
            )?;
            self.reshape(matrix, &shape[..])
        })
    }

    /// The i64 `indices`, by way of a gather that fails unless each is below `count`.
    fn checked(&self, indices: Value, count: Dim, indexing: Indexing) -> Result<Value> {
        let zeros = self.full([count], DType::I64, 0)?;
        self.add(indices, self.apply_one(Gather::by(indexing), &[zeros, indices])?)
    }
}
