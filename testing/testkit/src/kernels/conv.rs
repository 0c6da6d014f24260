//! The kernels of `tensor-conv`.

use tensor_conv::backend::{ConvKernels, FilterBank, Images, PoolProblem, Problem};
use tensor_core::Result;
use tensor_core::backend::{Layout, RawView, Work};

use super::Relay;

fn layout(images: &Images) -> Result<Layout> {
    Layout::strided(
        &[&images.size[..], &[images.channels]].concat(),
        &[&images.strides[..], &[images.across]].concat(),
    )
}

fn layout_of_filters(problem: &Problem<'_>) -> Result<Layout> {
    let (bank, taps) = (problem.filters, problem.slides.map(|slide| slide.taps));
    let (outputs, steps) = match bank.panels {
        Some((width, apart)) => ([problem.y.channels.div_ceil(width), width], [apart, 1]),
        None => ([problem.groups, problem.outputs()], [bank.group, bank.output]),
    };
    Layout::strided(
        &[&outputs[..], &[problem.inputs()], &taps].concat(),
        &[&steps[..], &[bank.input], &bank.taps].concat(),
    )
}

impl Relay {
    fn local_images(&self, mut images: Images) -> Result<Images> {
        images.ptr =
            self.local(RawView::new(images.ptr, images.dtype, &layout(&images)?, &self.work)).ptr();
        Ok(images)
    }

    fn local_convolution<'a>(&'a self, problem: &Problem<'a>) -> Result<Problem<'a>> {
        let (mut local, filters) = (*problem, layout_of_filters(problem)?);
        for images in
            [Some(&mut local.x), Some(&mut local.y), local.bias.as_mut(), local.residual.as_mut()]
                .into_iter()
                .flatten()
        {
            *images = self.local_images(*images)?;
        }
        local.filters.ptr =
            self.local(RawView::new(local.filters.ptr, local.x.dtype, &filters, &self.work)).ptr();
        local.device = &self.work;
        Ok(local)
    }

    fn local_pool(&self, mut problem: PoolProblem) -> Result<PoolProblem> {
        (problem.x, problem.y) = (self.local_images(problem.x)?, self.local_images(problem.y)?);
        Ok(problem)
    }

    /// # Safety
    /// `out` is writable on the host, and nothing else uses it.
    unsafe fn write(
        &self,
        out: Images,
        kernel: impl FnOnce(&tensor_core::Cpu) -> Result<()>,
    ) -> Result<()> {
        let layout = layout(&out)?;
        assert!(!layout.is_empty(), "empty: {out:?}");
        // SAFETY: the view is those images.
        unsafe { self.launch(RawView::new(out.ptr, out.dtype, &layout, &self.work), kernel) }
    }
}

// SAFETY: each kernel is the CPU's, and one that is made to fail leaves valid values in its destination.
unsafe impl ConvKernels for Relay {
    fn packed(&self, ptr: *mut u8, packing: usize, shape: [usize; 2]) -> FilterBank {
        self.memory.cpu().packed(ptr, packing, shape)
    }

    fn convolve_bytes(&self, largest: &Problem<'_>) -> Result<usize> {
        self.memory.cpu().convolve_bytes(largest)
    }

    unsafe fn convolve(&self, problem: &Problem<'_>, work: Work<'_>) -> Result<()> {
        let ((_lease, work), local) = (
            self.local_work(work, self.convolve_bytes(problem)?)?,
            self.local_convolution(problem)?,
        );
        // SAFETY: these are the same elements, at the host's addresses.
        unsafe { self.write(local.y, |cpu| cpu.convolve(&local, work)) }
    }

    fn filter_gradient_bytes(&self, largest: &Problem<'_>) -> Result<usize> {
        self.memory.cpu().filter_gradient_bytes(largest)
    }

    unsafe fn filter_gradient(&self, problem: &Problem<'_>, work: Work<'_>) -> Result<()> {
        let ((_lease, work), local) = (
            self.local_work(work, self.filter_gradient_bytes(problem)?)?,
            self.local_convolution(problem)?,
        );
        let filters = layout_of_filters(&local)?;
        // SAFETY: these are the same elements, at the host's addresses.
        unsafe {
            self.launch(
                RawView::new(local.filters.ptr, local.x.dtype, &filters, &self.work),
                |cpu| cpu.filter_gradient(&local, work),
            )
        }
    }

    unsafe fn pool(&self, problem: &PoolProblem) -> Result<()> {
        let local = self.local_pool(*problem)?;
        // SAFETY: these are the same elements, at the host's addresses.
        unsafe { self.write(local.y, |cpu| cpu.pool(&local)) }
    }

    unsafe fn pool_gradient(&self, problem: &PoolProblem, winners: Option<Images>) -> Result<()> {
        let (local, winners) = (
            self.local_pool(*problem)?,
            winners.map(|winners| self.local_images(winners)).transpose()?,
        );
        // SAFETY: these are the same elements, at the host's addresses.
        unsafe { self.write(local.x, |cpu| cpu.pool_gradient(&local, winners)) }
    }
}
