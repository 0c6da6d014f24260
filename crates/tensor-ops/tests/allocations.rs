//! Once a device has its work memory, an op into a destination leaves the heap alone.

use tensor_core::{Cpu, Result, Tensor};
use tensor_ops::*;
use tensor_testkit::CountingHeap;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

#[test]
fn a_repeated_op_allocates_nothing() -> Result<()> {
    let cpu = Cpu::builder().threads(1).build()?;
    let x = Tensor::from_fn(&cpu, [40, 40], |i| (i[0] * i[1] % 7) as f32)?;
    let indices = Tensor::from_fn(&cpu, [40], |i| i[0] as u32 / 2)?;
    let mut out = x.try_clone()?;
    let mut run_ops = || -> Result<()> {
        for x in [x.view(), x.t()] {
            let row = x.select(0, 1)?;
            add_into(x, row, &mut out)?;
            add_assign(&mut out, x)?;
            gelu_into(x, &mut out)?;
            gather_into(x, 0, &indices, &mut out)?;
            layer_norm_into(x, row, row, 1e-5, &mut out)?;
            softmax_into(x, 1, &mut out)?;
            mean_into(x, 0, out.view_mut().select(0, 0)?)?;
            (1.0 - x * row / 3.0).eval_into(&mut out)?;
            softmax_into(x.permute([-1, 0])?, -1, &mut out)?;
            max_into(x, Keep([-1]), out.view_mut().reshape((-1, 40))?.slice(-1, ..1)?)?;
            clamp_into(x, 0.0, row, &mut out)?;
            sum_into(x, .., out.view_mut().select(0, 0)?.select(0, 0)?)?;
            log_softmax_into(x, 0, &mut out)?;
            rms_norm_into(x, row, 1e-5, &mut out)?;
            scatter_add_into(x, 1, &indices, x, &mut out)?;
            concat_into(&[x.slice(1, 9..)?, x.slice(1, ..9)?], 1, &mut out)?;
            rotary_into(x, x.slice(1, ..9)?, row.slice(0, ..9)?, Pairing::Halves, &mut out)?;
            Attention::new(x, x, x).causal().run_into(&mut out)?;
        }
        Ok(())
    };
    let mut count = || {
        let (outcome, heap) = CountingHeap::measure(&mut run_ops);
        outcome.map(|()| heap.allocations)
    };
    assert!(count()? > 0);
    assert_eq!(count()?, 0);
    Ok(())
}
