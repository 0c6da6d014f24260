//! Convolution, and transposed convolution.

use tensor_blas::Activation;
use tensor_core::backend::{RawView, Work};
use tensor_core::op::{
    Op, Queueing, Results, Shape, Size, Typed, floats, operands, same_shape, same_type,
};
use tensor_core::{ErrorKind, Result, bail};

use crate::backend::{ConvKernels, FilterBank, Images, Problem, Slide, three};
use crate::options::{ConvOptions, LIMIT, MAX_AXES, Window};

/// The settings of a convolution, with the shape of its filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layer {
    pub(crate) options: ConvOptions,
    transposed: bool,
    shape: [usize; 2 + MAX_AXES],
    axes: usize,
}

impl Layer {
    /// Checks all that does not depend on the input.
    ///
    /// # Errors
    /// Fails for a setting that is out of range, or does not suit the filters.
    pub fn new<S: Size>(options: ConvOptions, transposed: bool, filters: &[S]) -> Result<Layer> {
        let (axes, groups, mut shape) = (filters.len().wrapping_sub(2), options.groups, [0; _]);
        if !(1..=MAX_AXES).contains(&axes) {
            bail!(
                Shape,
                "the filters are {filters:?}, and must have two axes of channels and 1 to 3 spatial ones"
            );
        }
        for (axis, (to, size)) in shape.iter_mut().zip(filters).enumerate() {
            *to = match size.fixed() {
                Some(size) if axis < 2 || (1..=LIMIT).contains(&size) => size,
                Some(_) => bail!(
                    Shape,
                    "the filters are {filters:?}, and each spatial size must be from 1 to {LIMIT}"
                ),
                None => bail!(Shape, "the filters are {filters:?}, and must have fixed sizes"),
            };
        }
        if groups == 0 || !shape[0].is_multiple_of(groups) || shape[1].checked_mul(groups).is_none()
        {
            bail!(
                Shape,
                "the {} channels of the filters {filters:?} do not divide into {groups} groups",
                shape[0]
            );
        }
        let layer = Layer { options, transposed, shape, axes };
        for (axis, &extra) in
            options.output_padding.numbers("output padding", axes, 0)?.iter().enumerate()
        {
            let Window { stride, dilation, .. } = layer.window(axis)?;
            if extra > 0 && !transposed {
                bail!(
                    InvalidArgument,
                    "the output padding is {extra}, and only a transposed convolution has one"
                );
            } else if extra >= stride.max(dilation) {
                bail!(
                    InvalidArgument,
                    "the output padding is {extra}, and must be less than the stride {stride} or the dilation {dilation}"
                );
            }
        }
        Ok(layer)
    }

    /// What errors and listings call it.
    pub fn name(transposed: bool) -> &'static str {
        if transposed { "conv_transpose" } else { "conv" }
    }

    /// The shape of the filters.
    pub fn filters(&self) -> &[usize] {
        &self.shape[..2 + self.axes]
    }

    /// Whether it is a transposed convolution.
    pub fn is_transposed(&self) -> bool {
        self.transposed
    }

    /// The channels of the input and of the result.
    pub fn channels(&self) -> [usize; 2] {
        let (whole, grouped) = (self.shape[0], self.shape[1] * self.options.groups);
        if self.transposed { [whole, grouped] } else { [grouped, whole] }
    }

    /// The layer that takes the gradient of this one's result to that of its input, with the same filters.
    pub fn reversed(&self) -> Layer {
        Layer { options: self.options.output_padding(0), transposed: !self.transposed, ..*self }
    }

    /// The settings that a listing shows.
    pub fn settings(&self) -> Vec<String> {
        self.options.settings()
    }

    fn window(&self, axis: usize) -> Result<Window> {
        self.options.sliding.window(axis, self.axes, self.shape[2 + axis])
    }

    /// Fails unless `shape` is that of a batch with the channels of the input, or with `side` 1 of the result.
    pub(crate) fn check_images<S: Size>(&self, name: &str, shape: &[S], side: usize) -> Result<()> {
        let (filters, groups, channels) =
            (self.filters(), self.options.groups, self.channels()[side]);
        if shape.len() != filters.len() {
            bail!(
                Shape,
                "{name} is {shape:?}, and the filters {filters:?} need a batch, channels and {} spatial axes",
                self.axes
            );
        }
        match shape[1].fixed() {
            Some(given) if given == channels => Ok(()),
            Some(given) if !given.is_multiple_of(groups) => {
                bail!(
                    Shape,
                    "the {given} channels of {name} {shape:?} do not divide into {groups} groups"
                )
            }
            _ => bail!(
                Shape,
                "{name} is {shape:?}, and the filters {filters:?} with `groups({groups})` need {channels} channels"
            ),
        }
    }

    /// The shape of the result. With a `size`, that is its spatial part, as a gradient needs.
    ///
    /// # Errors
    /// Fails if `x` does not suit the filters.
    pub fn result<S: Size>(
        &self,
        x: &[S],
        size: Option<&[S]>,
        results: &mut Results<S>,
    ) -> Result<Shape<S>> {
        self.check_images("x", x, 0)?;
        let mut shape =
            Shape::join(&[&[x[0], self.channels()[1].into()], size.unwrap_or(&x[2..])])?;
        self.check_images("the result", &shape, 1)?;
        for axis in (0..self.axes).filter(|_| size.is_none()) {
            let (window, size) = (self.window(axis)?, x[2 + axis]);
            shape[2 + axis] = match self.transposed {
                true => self.spread_size(window, axis, size, results)?,
                false => window.places("filter", &x[2..], axis, 0, results)?,
            };
        }
        Ok(shape)
    }

    /// The size of a transposed convolution's result.
    fn spread_size<S: Size>(
        &self,
        window: Window,
        axis: usize,
        size: S,
        results: &mut Results<S>,
    ) -> Result<S> {
        let extra = self.options.output_padding.numbers("output padding", self.axes, 0)?[axis];
        results.require(
            1.into(),
            size,
            ErrorKind::Shape,
            format_args!("a spatial axis of x is {size}, and must not be 0"),
        )?;
        let steps =
            size.checked_sub(1.into()).and_then(|steps| steps.checked_mul(window.stride.into()));
        let (whole, cut) = (
            steps.and_then(|x| x.checked_add((window.extent() + extra).into())),
            window.before + window.after,
        );
        if let Some(whole) = whole {
            let problem =
                format_args!("the padding of {cut} leaves nothing of a result of {whole}");
            results.require((cut + 1).into(), whole, ErrorKind::Shape, problem)?;
        }
        match whole.and_then(|whole| whole.checked_sub(cut.into())) {
            Some(size) => Ok(size),
            None => {
                bail!(Overflow, "an axis of {size} is too long for a stride of {}", window.stride)
            }
        }
    }

    /// How to arrange its filters as the matrix that is packed.
    pub fn matrix(&self) -> FilterMatrix {
        FilterMatrix::of(self.filters(), self.transposed.then_some(self.options.groups))
    }

    /// The bank of filters that have their natural shape.
    pub(crate) fn bank(&self, filters: RawView<'_>) -> FilterBank {
        let strides = filters.strides();
        let (output, input) =
            if self.transposed { (strides[1], strides[0]) } else { (strides[0], strides[1]) };
        let group = strides[0].wrapping_mul((self.shape[0] / self.options.groups) as isize);
        FilterBank {
            ptr: filters.ptr(),
            group,
            output,
            input,
            taps: three(&strides[2..], 0),
            panels: None,
        }
    }

    /// The same, given the columns of their [matrix](Layer::matrix).
    fn bank_of_columns(&self, columns: FilterBank) -> FilterBank {
        let ([inputs, outputs], [depth, height, _]) =
            (self.channels().map(|all| all / self.options.groups), three(&self.filters()[2..], 1));
        let times = |count: usize, step: isize| step.wrapping_mul(count as isize);
        let row = times(inputs, columns.input);
        let taps = [times(height, row), row, times(depth, times(height, row))];
        FilterBank { group: times(outputs, columns.output), taps, ..columns }
    }

    /// The problem as if it were not transposed, with no addends.
    pub(crate) fn problem<'a>(
        &self,
        x: RawView<'_>,
        filters: FilterBank,
        y: RawView<'a>,
    ) -> Result<Problem<'a>> {
        let mut slides = [Slide::NONE; MAX_AXES];
        for (axis, slide) in slides[MAX_AXES - self.axes..].iter_mut().enumerate() {
            let Window { taps, stride, dilation, before, .. } = self.window(axis)?;
            *slide = Slide { taps, stride, dilation, before: before as isize };
        }
        let (device, x, y, groups) =
            (y.device(), Images::of(x), Images::of(y), self.options.groups);
        Ok(Problem {
            device,
            x,
            filters,
            slides,
            groups,
            bias: None,
            residual: None,
            activation: None,
            y,
        })
    }
}

/// The way from filters to a matrix that has a column for each output channel. Its rows go by the taps along the width,
/// the depth and the height, and then by a group's input channels.
#[derive(Clone, Copy, Debug)]
pub struct FilterMatrix {
    /// The filters' shape, with its first axis split into groups.
    pub split: Shape<usize>,
    /// The permutation of that.
    pub order: Shape<usize>,
    /// The shape that the permuted filters then take.
    pub shape: [usize; 2],
}

impl FilterMatrix {
    /// For filters of 3 to 5 axes. Those of a transposed convolution come with its groups, which divide their first axis.
    pub(crate) fn of(filters: &[usize], transposed: Option<usize>) -> FilterMatrix {
        let (groups, last) = (transposed.unwrap_or(1), filters.len());
        let join = |parts: &[&[usize]]| Shape::join(parts).expect("filters have at most five axes");
        let split = join(&[&[groups, filters[0] / groups], &filters[1..]]);
        let channels = if transposed.is_some() { [1, 0, 2] } else { [2, 0, 1] };
        let order = join(&[&[last], &[3, 4][..last - 3], &channels]);
        let size = |axes: &[usize]| {
            axes.iter().fold(1, |all: usize, &axis| all.saturating_mul(split[axis]))
        };
        FilterMatrix { split, order, shape: [size(&order[..last - 1]), size(&order[last - 1..])] }
    }
}

/// How the filters are given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// In their own shape.
    Natural,
    /// As their [matrix](Layer::matrix).
    Matrix,
    /// As that matrix in `PackedWeights`, with this number for its arrangement.
    Packed(usize),
}

/// What follows the sums: `activation(sums + bias + residual)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the formula names the fields")]
pub struct Epilogue {
    pub bias: bool,
    pub residual: bool,
    pub activation: Option<Activation>,
}

impl Epilogue {
    /// `x` and the filters, then the bias and the residual.
    ///
    /// # Errors
    /// Fails if there are more or fewer.
    pub fn operands<T: Copy>(&self, inputs: &[T]) -> Result<([T; 2], Option<T>, Option<T>)> {
        let count = 2 + usize::from(self.bias) + usize::from(self.residual);
        if inputs.len() != count {
            bail!(InvalidArgument, "it takes {count} operands, not {}", inputs.len());
        }
        Ok((
            [inputs[0], inputs[1]],
            self.bias.then(|| inputs[2]),
            self.residual.then(|| inputs[count - 1]),
        ))
    }
}

/// The op behind [`Conv`](crate::Conv). Its operands are `x`, the filters, and the addends that it has.
#[derive(Clone, Copy, Debug)]
pub struct Convolve<'a> {
    layer: &'a Layer,
    epilogue: Epilogue,
    form: Form,
    size: Option<&'a [usize]>,
}

impl<'a> Convolve<'a> {
    /// With a `size`, that is the spatial part of the result's shape.
    ///
    /// # Safety
    /// If the form is packed and the op is run, its filters are `PackedWeights` with that arrangement.
    pub unsafe fn new(
        layer: &'a Layer,
        epilogue: Epilogue,
        form: Form,
        size: Option<&'a [usize]>,
    ) -> Self {
        Convolve { layer, epilogue, form, size }
    }

    /// The shape rule, for a `size` that may be symbolic.
    ///
    /// # Errors
    /// Fails unless the operands hold one float type, and have the shapes that the layer needs.
    pub fn rule<T: Typed>(
        &self,
        inputs: &[T],
        size: Option<&[T::Size]>,
        results: &mut Results<T::Size>,
    ) -> Result<()> {
        let (([x, filters], bias, residual), layer) = (self.epilogue.operands(inputs)?, self.layer);
        let (dtype, matrix) = (floats(same_type(x, inputs)?)?, layer.matrix().shape);
        let expected = if self.form == Form::Natural { layer.filters() } else { &matrix };
        if !filters
            .shape()
            .iter()
            .map(|size| size.fixed())
            .eq(expected.iter().map(|&size| Some(size)))
        {
            bail!(Shape, "the filters are {:?}, and must be {expected:?}", filters.shape());
        }
        let shape = layer.result(x.shape(), size, results)?;
        if let Some(bias) = bias.filter(|bias| !same_shape(bias.shape(), &shape[1..2])) {
            bail!(
                Shape,
                "the bias is {:?}, and the result {shape:?} needs [{}]",
                bias.shape(),
                shape[1]
            );
        }
        if let Some(residual) = residual.filter(|residual| !same_shape(residual.shape(), &shape)) {
            bail!(Shape, "the residual is {:?}, and the result {shape:?}", residual.shape());
        }
        results.push(dtype, &[&shape])
    }

    fn problem<'v>(
        &self,
        kernels: &dyn ConvKernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'v>],
    ) -> Result<Problem<'v>> {
        let (([x, filters], bias, residual), [y]) =
            (self.epilogue.operands(inputs)?, operands(outputs)?);
        let bank = match self.form {
            Form::Natural => self.layer.bank(filters),
            Form::Matrix => self.layer.bank_of_columns(FilterBank::columns(
                filters.ptr(),
                [0, 1].map(|i| filters.strides()[i]),
            )),
            Form::Packed(packing) => self.layer.bank_of_columns(kernels.packed(
                filters.ptr(),
                packing,
                self.layer.matrix().shape,
            )),
        };
        let plain = self.layer.problem(x, bank, y)?;
        let repeated = |bias: RawView<'_>| Images {
            ptr: bias.ptr(),
            strides: [0; _],
            across: bias.strides()[0],
            ..plain.y
        };
        let (bias, residual) = (bias.map(repeated), residual.map(Images::of));
        Ok(Problem { bias, residual, activation: self.epilogue.activation, ..plain })
    }
}

/// The part of a transposed convolution whose results along one axis are `phase` past a multiple of the stride. Those
/// all take the same evenly spaced taps, so backwards they are a plain convolution with a stride of 1.
fn phase_of<'a>(mut problem: Problem<'a>, axis: usize, phase: usize) -> Problem<'a> {
    let (Slide { taps, stride, dilation, before }, size) =
        (problem.slides[axis], problem.y.size[1 + axis]);
    let shift = |tap: usize| phase as isize + before - (tap * dilation) as isize;
    let mut taken = (0..taps).rev().filter(|&tap| shift(tap) % stride as isize == 0);
    let (last, next) = (taken.next(), taken.next());
    let (first, apart) = (last.unwrap_or(0), last.zip(next).map_or(1, |(last, next)| last - next));
    problem.slides[axis] = Slide {
        taps: if next.is_some() { first / apart + 1 } else { last.iter().len() },
        stride: 1,
        dilation: if next.is_some() { apart * dilation / stride } else { 1 },
        before: -shift(first) / stride as isize,
    };
    let (filters, element) = (&mut problem.filters, problem.x.dtype.size());
    filters.ptr =
        filters.ptr.wrapping_offset(filters.taps[axis].wrapping_mul((first * element) as isize));
    filters.taps[axis] = filters.taps[axis].wrapping_mul(-(apart as isize));
    for images in [Some(&mut problem.y), problem.bias.as_mut(), problem.residual.as_mut()]
        .into_iter()
        .flatten()
    {
        *images = images.offset(phase as isize * images.strides[1 + axis]);
        images.size[1 + axis] = (size - phase).div_ceil(stride);
        images.strides[1 + axis] *= if images.size[1 + axis] > 1 { stride as isize } else { 0 };
    }
    problem
}

// SAFETY: the kernel writes the whole of a problem's result, and the phases cover that of a transposed convolution. The
// rule has checked the channels and the filters' shape, and kernels read the input only within its bounds.
unsafe impl Op for Convolve<'_> {
    type Kernels = dyn ConvKernels;

    fn name(&self) -> &'static str {
        Layer::name(self.layer.transposed)
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x", "the filters", "an addend", "the residual"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let size = self.size.map(|size| three(size, 0).map(T::Size::from));
        self.rule(inputs, size.as_ref().map(|size| &size[MAX_AXES - self.layer.axes..]), results)
    }

    fn work_bytes(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
    ) -> Result<usize> {
        let mut largest = self.problem(kernels, inputs, outputs)?;
        for slide in largest.slides.iter_mut().filter(|_| self.layer.transposed) {
            slide.stride = 1;
        }
        kernels.convolve_bytes(&largest)
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    unsafe fn launch(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        work: Work<'_>,
    ) -> Result<()> {
        let whole = self.problem(kernels, inputs, outputs)?;
        // SAFETY: the rule has checked the operands, and a phase is a part of the result with some of the taps.
        let run = |problem| unsafe { kernels.convolve(&problem, work) };
        if !self.layer.transposed {
            return run(whole);
        }
        let phases = |of, axis: usize| {
            (0..whole.slides[axis].stride.min(whole.y.size[1 + axis]))
                .map(move |phase| phase_of(of, axis, phase))
        };
        phases(whole, 0)
            .flat_map(|part| phases(part, 1))
            .flat_map(|part| phases(part, 2))
            .try_for_each(run)
    }

    fn settings(&self) -> Vec<String> {
        self.layer.settings()
    }
}
