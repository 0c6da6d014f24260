//! Operands and destinations of any strides, inside a bigger buffer on a device.

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::op::{Op, RawCall};
use tensor_core::{
    AnyTensor, AsView, DType, Device, Element, Result, Tensor, View, ViewMut, with_element,
};
use tensor_fill::full;

use crate::compare::{doubles, rounded, to_bits};

pub type Rng = rand::rngs::Xoshiro256PlusPlus;

/// Makes the element with a row-major index.
pub type Values = fn(&mut Rng, usize) -> f64;

pub const UNIT: Values = |rng, _| rng.random_range(-1.0..1.0);
pub const UNWRITTEN: Values = |_, _| f64::NAN;

/// Elements on each side, which leave the first one as aligned as its allocation.
const MARGIN: usize = 256;
/// What surrounds a destination. An operand has NaN there, which spoils a result that reads it.
const CANVAS: f64 = 77.0;

pub fn seeded(seed: u64) -> Rng {
    Rng::seed_from_u64(seed)
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices.choose(rng).expect("there is a choice").clone()
}

/// A size on either side of a vector's, a warp's or a tile's.
pub fn any_size(rng: &mut Rng) -> usize {
    pick(rng, &[1, 1, 1, 2, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 24, 31, 32, 33, 64, 65, 70])
}

/// A small shape with at least one axis, which is sometimes empty.
pub fn any_shape(rng: &mut Rng) -> Vec<usize> {
    let mut shape = Vec::from_iter((0..rng.random_range(1..=4)).map(|_| any_size(rng)));
    while shape.iter().product::<usize>() > 1500 {
        let axis = rng.random_range(0..shape.len());
        shape[axis] = shape[axis].div_ceil(3);
    }
    if rng.random_ratio(1, 12) {
        let axis = rng.random_range(0..shape.len());
        shape[axis] = 0;
    }
    shape
}

/// A shape that broadcasts to `shape`.
pub fn narrowed(rng: &mut Rng, shape: &[usize]) -> Vec<usize> {
    let dropped = if rng.random_ratio(1, 3) { rng.random_range(0..=shape.len()) } else { 0 };
    shape[dropped..].iter().map(|&size| if rng.random_ratio(1, 4) { 1 } else { size }).collect()
}

/// Every index of `shape`, in row-major order.
pub fn indices_of(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    let inner = |axis: usize| shape[axis + 1..].iter().product::<usize>();
    (0..shape.iter().product()).map(move |position: usize| {
        (0..shape.len()).map(|axis| position / inner(axis) % shape[axis]).collect()
    })
}

/// Problems that are large only to start threads, or none under a tool that sets `TENSOR_TEST_SMALL`.
pub fn large<T>(problems: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    problems.into_iter().filter(|_| std::env::var_os("TENSOR_TEST_SMALL").is_none())
}

/// How elements lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Row-major, and the whole of its allocation, so that a memory checker sees any stray read.
    Rows,
    /// The last two axes are swapped in memory.
    Columns,
    /// Row-major, with a gap that keeps rows aligned.
    PaddedRows,
    /// Column-major, with a gap of one element.
    PaddedColumns,
    /// Row-major, and one element past an aligned address.
    Misaligned,
    /// No axis has a stride of 1.
    Stepped,
    /// One axis runs backwards.
    Flipped,
    /// The axes are in any order, and any may run backwards.
    Shuffled,
    /// One axis has a stride of 0. As a destination, it is `Rows`.
    Repeated,
}

impl Form {
    pub const ALL: [Form; 9] = {
        use Form::*;
        [Rows, Columns, PaddedRows, PaddedColumns, Misaligned, Stepped, Flipped, Shuffled, Repeated]
    };

    /// Any form, with the usual one more often.
    pub fn any(rng: &mut Rng) -> Form {
        Form::ALL.get(rng.random_range(0..12)).copied().unwrap_or(Form::Rows)
    }

    fn lay_out(self, rng: &mut Rng, shape: &[usize]) -> Spot {
        let mut fastest_first = Vec::from_iter((0..shape.len()).rev());
        match self {
            Form::Columns | Form::PaddedColumns if shape.len() > 1 => fastest_first.swap(0, 1),
            Form::Shuffled => fastest_first.shuffle(rng),
            _ => {}
        }
        let odd_one = rng.random_range(0..shape.len().max(1));
        let margin = if self == Form::Rows { 0 } else { MARGIN };
        let mut first = margin + usize::from(self == Form::Misaligned);
        let mut strides = vec![0; shape.len()];
        let mut extent = if self == Form::Stepped { 2 } else { 1 };
        for (depth, axis) in fastest_first.into_iter().enumerate() {
            if self == Form::Repeated && axis == odd_one {
                continue;
            }
            let size = shape[axis].max(1);
            strides[axis] = extent as isize;
            if self == Form::Flipped && axis == odd_one || self == Form::Shuffled && rng.random() {
                strides[axis] *= -1;
                first += extent * (size - 1);
            }
            extent = match (self, depth) {
                (Form::PaddedRows, 0) => size.next_multiple_of(8) + 8,
                (Form::PaddedColumns, 0) => size + 1,
                _ => extent * size,
            };
        }
        Spot { strides, first, buffer_len: extent + 2 * margin }
    }
}

/// Where a view lies in its buffer.
struct Spot {
    strides: Vec<isize>,
    first: usize,
    buffer_len: usize,
}

fn upload(device: &Device, dtype: DType, all: &[f64]) -> Result<AnyTensor> {
    Ok(with_element!(dtype, T => {
        Tensor::<T>::from_iter(device, [all.len()], all.iter().map(|x| x.cast()))?.into()
    }))
}

/// A view's worth of elements on a device, and the host's record of them.
pub struct Placed {
    buffer: AnyTensor,
    first: usize,
    layout: Layout,
    /// Where each element is in the buffer, in row-major order.
    places: Vec<usize>,
    pub shape: Vec<usize>,
    /// What the elements held at the start, in row-major order.
    pub values: Vec<f64>,
}

/// Makes [`Placed`] elements of one type on one device.
pub struct Placer {
    pub device: Device,
    pub dtype: DType,
    pub rng: Rng,
}

impl Placer {
    pub fn new(device: Device, dtype: DType) -> Placer {
        Placer { device, dtype, rng: seeded(dtype as u64) }
    }

    /// An operand of any form.
    pub fn any(&mut self, shape: &[usize], values: Values) -> Result<Placed> {
        let form = Form::any(&mut self.rng);
        self.operand(self.dtype, shape, form, &values)
    }

    /// An unwritten destination of any form.
    pub fn any_destination(&mut self, shape: &[usize]) -> Result<Placed> {
        let form = Form::any(&mut self.rng);
        self.destination(shape, form, UNWRITTEN)
    }

    pub fn operand(
        &mut self,
        dtype: DType,
        shape: &[usize],
        form: Form,
        values: &dyn Fn(&mut Rng, usize) -> f64,
    ) -> Result<Placed> {
        let spot = form.lay_out(&mut self.rng, shape);
        self.place(dtype, shape, spot, values, f64::NAN)
    }

    pub fn destination(&mut self, shape: &[usize], form: Form, values: Values) -> Result<Placed> {
        self.destination_of(self.dtype, shape, form, &values)
    }

    pub fn destination_of(
        &mut self,
        dtype: DType,
        shape: &[usize],
        form: Form,
        values: &dyn Fn(&mut Rng, usize) -> f64,
    ) -> Result<Placed> {
        let form = if form == Form::Repeated { Form::Rows } else { form };
        let spot = form.lay_out(&mut self.rng, shape);
        self.place(dtype, shape, spot, values, CANVAS)
    }

    /// An operand with exactly these strides, none of which is negative.
    pub fn strided(
        &mut self,
        shape: &[usize],
        strides: &[isize],
        values: Values,
    ) -> Result<Placed> {
        let reach = shape.iter().zip(strides).map(|(size, &stride)| (size - 1) * stride as usize);
        let spot = Spot { strides: strides.into(), first: 0, buffer_len: reach.sum::<usize>() + 1 };
        self.place(self.dtype, shape, spot, &values, f64::NAN)
    }

    fn place(
        &mut self,
        dtype: DType,
        shape: &[usize],
        Spot { strides, first, buffer_len }: Spot,
        values: &dyn Fn(&mut Rng, usize) -> f64,
        around: f64,
    ) -> Result<Placed> {
        let mut places = vec![first];
        for (&size, &stride) in shape.iter().zip(&strides) {
            let line =
                |start: usize| (0..size).map(move |i| start.strict_add_signed(i as isize * stride));
            places = places.into_iter().flat_map(line).collect();
        }
        let mut all = vec![around; buffer_len];
        for (index, &place) in places.iter().enumerate() {
            all[place] = rounded(dtype, values(&mut self.rng, index));
        }
        let buffer = upload(&self.device, dtype, &all)?;
        let values = places.iter().map(|&place| all[place]).collect();
        let layout = Layout::strided(shape, &strides)?;
        Ok(Placed { buffer, first, layout, places, shape: shape.into(), values })
    }
}

impl Placed {
    /// A copy with the same strides on `device`.
    pub fn moved_to(&self, device: &Device) -> Result<Placed> {
        let (places, shape, values) =
            (self.places.clone(), self.shape.clone(), self.values.clone());
        Ok(Placed { buffer: self.buffer.to_device(device)?, places, shape, values, ..*self })
    }

    /// An unwritten destination with the same strides on `device`, which lies `shift` elements
    /// further into its buffer.
    pub fn blank_on(&self, device: &Device, shift: usize) -> Result<Placed> {
        let mut all = vec![CANVAS; self.buffer.as_raw().layout().len() + shift];
        let places = Vec::from_iter(self.places.iter().map(|place| place + shift));
        places.iter().for_each(|&place| all[place] = f64::NAN);
        let values = vec![rounded(self.dtype(), f64::NAN); places.len()];
        let (buffer, first) = (upload(device, self.dtype(), &all)?, self.first + shift);
        Ok(Placed { buffer, first, places, values, shape: self.shape.clone(), ..*self })
    }

    fn first<T: Element>(&self) -> *mut T {
        assert_eq!(self.buffer.dtype(), T::DTYPE);
        self.buffer.as_raw().ptr().cast::<T>().wrapping_add(self.first)
    }

    pub fn view<T: Element>(&self) -> View<'_, T> {
        let (device, first) = (self.buffer.device(), self.first());
        // SAFETY: `place` reached every element inside the buffer, which is borrowed.
        unsafe { View::from_raw_parts(device, first, &self.shape, self.layout.strides()) }
            .expect("each axis has a stride")
    }

    pub fn view_mut<T: Element>(&mut self) -> ViewMut<'_, T> {
        assert!(!self.layout.strides().contains(&0), "a destination has no repeated axis");
        let (device, first) = (self.buffer.device(), self.first());
        // SAFETY: as in `view`, and each stride passes all that the faster axes reach.
        unsafe { ViewMut::from_raw_parts(device, first, &self.shape, self.layout.strides()) }
            .expect("each axis has a stride")
    }

    pub fn dtype(&self) -> DType {
        self.buffer.dtype()
    }

    fn raw(&self) -> RawView<'_> {
        let first = with_element!(self.dtype(), T => self.first::<T>().cast());
        RawView::new(first, self.dtype(), &self.layout, self.buffer.device())
    }

    /// As [`Placed::result`], but as [`Placed::spread_bits`] gives them.
    #[track_caller]
    pub fn result_bits(&self, case: &str) -> Result<Vec<u64>> {
        self.result(case)?;
        self.spread_bits(&self.shape)
    }

    /// The bits that the elements have now, broadcast to `shape`, with one pattern for every NaN.
    pub fn spread_bits(&self, shape: &[usize]) -> Result<Vec<u64>> {
        with_element!(self.dtype(), T => {
            let key = |x: T| if x.cast::<f64>().is_nan() { u64::MAX } else { to_bits(x) };
            Ok(self.view::<T>().broadcast_to(shape)?.to_vec()?.into_iter().map(key).collect())
        })
    }

    /// The row-major position of an index. Any index along an axis of size 1 means its one element.
    pub fn position(&self, index: &[usize]) -> usize {
        self.shape.iter().zip(index).fold(0, |before, (size, i)| before * size + i % size)
    }

    /// The first value at an index, as for [`Placed::position`].
    pub fn at(&self, index: &[usize]) -> f64 {
        self.values[self.position(index)]
    }

    /// The first values, broadcast to `shape`.
    pub fn spread(&self, shape: &[usize]) -> Result<Vec<f64>> {
        View::from_slice(&self.shape, &self.values)?.broadcast_to(shape)?.to_vec()
    }

    /// What a destination holds now. Panics if anything around it has changed.
    #[track_caller]
    pub fn result(&self, case: &str) -> Result<Vec<f64>> {
        let dtype = self.buffer.dtype();
        let mut all = with_element!(dtype, T => doubles(self.buffer.view::<T>()?))?;
        let canvas = rounded(dtype, CANVAS);
        let take = |&place: &usize| std::mem::replace(&mut all[place], canvas);
        let values = self.places.iter().map(take).collect();
        let stray = all.iter().position(|&x| x != canvas);
        assert_eq!(stray, None, "{case}: a write outside the destination, {self:?}");
        Ok(values)
    }
}

/// Runs `op` as a graph would, in no more work memory than it asks for. An input may be among the
/// outputs only if the op allows that.
pub fn run(op: impl Op, inputs: &[&Placed], outputs: &[&Placed]) -> Result<()> {
    let [inputs, outputs] =
        [inputs, outputs].map(|all| Vec::from_iter(all.iter().map(|x| x.raw())));
    let call = RawCall::new(&op, &inputs);
    let (device, bytes) = (outputs[0].device(), call.work_bytes(&outputs)?);
    let memory = full(device, [bytes], u8::MAX)?;
    // SAFETY: each `Placed` is written, and has a buffer of its own, of which no view is held. So
    // is the work memory, and the run starts when the check is done with it.
    unsafe {
        let work = Work::lent(device, memory.as_raw().ptr(), bytes);
        call.check(&outputs, work)?;
        call.run(&outputs, work)
    }
}

impl std::fmt::Debug for Placed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Placed { shape, layout, first, buffer, .. } = self;
        write!(f, "{} {shape:?} by {:?} from {first}", buffer.dtype(), layout.strides())
    }
}
