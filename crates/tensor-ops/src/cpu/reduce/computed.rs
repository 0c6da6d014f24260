//! The operand of a reduction that a formula gives, which is computed a piece at a time.

use tensor_core::Isa;
use tensor_core::backend::{Layout, RawView};

use crate::backend::{Formula, MapArgs, MapReduceArgs, Numbering};
use crate::parts::moved;

pub(super) struct Computed<'a> {
    pub(super) isa: Isa,
    pub(super) args: &'a MapReduceArgs<'a>,
    pub(super) numbering: &'a Numbering,
}

impl Computed<'_> {
    /// Writes packed lines of the elements whose numbers go from `first` on, by `steps` along a line and to the
    /// next. `shape` is their width and height.
    ///
    /// # Safety
    /// The inputs are written and on the host, and the numbers are those of elements. `to` is aligned and
    /// writable for them.
    pub(super) unsafe fn write(
        &self,
        first: isize,
        steps: [isize; 2],
        [width, height]: [usize; 2],
        to: *mut u8,
    ) {
        let (MapReduceArgs { formula, inputs, out, .. }, places) =
            (*self.args, &self.numbering.places);
        let [start, along, down] =
            [first, steps[0], steps[1]].map(|number| places.offsets(number as usize));
        let layout = |strides: [isize; 2]| {
            Layout::strided(&[height, width], &strides).expect("a piece is small")
        };
        let packed = layout([width as isize, 1]);
        let mut layouts = [const { None }; Formula::MAX_INPUTS];
        let mut views = [inputs[0]; Formula::MAX_INPUTS];
        for (i, (slot, view)) in layouts.iter_mut().zip(&mut views).enumerate().take(inputs.len()) {
            *view =
                moved(inputs[i], start[i]).with_layout(slot.insert(layout([down[i], along[i]])));
        }
        let outputs =
            &[RawView::new(to, formula.dtype(formula.outputs()[0]), &packed, out.device())];
        let map = MapArgs { formula, inputs: &views[..inputs.len()], outputs };
        // SAFETY: each view is a piece of an input, with the output's shape, and the output is apart from them.
        unsafe { map.compute(self.isa, None) }
    }
}
