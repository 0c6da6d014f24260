//! Einstein summation of one or two operands.

mod plan;

use tensor_blas::matmul;
use tensor_core::{AsView, Float, Result, Tensor, View};

use super::elementwise::{is_finite, mul};
use super::reduce::sum;
use super::statistics::all;
pub use plan::{Plan, Preparation};

/// Einstein summation of one or two operands, in NumPy's notation. Each axis has a letter, and `...` stands for
/// any number of axes, which broadcast. The letters that the result lacks are summed over, and one that an operand
/// repeats takes its diagonal. With no `->`, the result has the letters that come once, in alphabetical order.
///
/// Two operands are multiplied by one batched [`matmul`]. An operand is copied first if its axes cannot be
/// grouped where they lie, and so is the product if the result has another order.
///
/// ```
/// # use tensor_core::View;
/// use tensor_ops::einsum;
///
/// let x = View::from_slice([2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
/// assert_eq!(einsum("ij,kj->ik", &[x, x])?.as_slice()?, [5.0, 11.0, 11.0, 25.0]);
/// assert_eq!(einsum("ii", &[x])?.get([])?, 5.0);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if the equation is malformed or does not fit the operands, or [as any op can](crate#errors).
pub fn einsum<X: AsView<Elem: Float>>(equation: &str, operands: &[X]) -> Result<Tensor<X::Elem>> {
    let views = Vec::from_iter(operands.iter().map(X::as_view));
    let plan = Plan::new(equation, &Vec::from_iter(views.iter().map(View::shape)))?;
    for x in &views {
        views[0].device().check_operand("einsum", "an operand", x.device())?;
    }
    let result = match &plan.operands[..] {
        // A half type is rounded once, so it has no sums of its own on the way, nor products that are yet to be added.
        [a, b] if size_of::<X::Elem>() == 2 && (plan.sums_first() || is_short_dots(a, b)) => {
            in_f32(&plan, &views)
        }
        _ => run(&plan, &views),
    };
    result.map_err(|error| error.within("einsum"))
}

/// Whether the result is dot products that are not worth a matrix product each.
fn is_short_dots(a: &Preparation<usize>, b: &Preparation<usize>) -> bool {
    matches!((a.shape, b.shape), ([_, 1, ..64], [_, _, 1]))
}

fn in_f32<T: Float>(plan: &Plan<usize>, operands: &[View<'_, T>]) -> Result<Tensor<T>> {
    let [a, b] = [operands[0].convert::<f32>()?, operands[1].convert()?];
    run(plan, &[a.view(), b.view()])?.convert()
}

fn run<T: Float>(plan: &Plan<usize>, operands: &[View<'_, T>]) -> Result<Tensor<T>> {
    let ([first, second], &[a, b]) = (&plan.operands[..], operands) else {
        let (steps, x) = (&plan.operands[0], distinct(&plan.operands[0], operands[0])?);
        return match &steps.summed[..] {
            [] => x.permute(&steps.order)?.to_tensor(),
            summed => in_order(sum(x, summed)?, &steps.order),
        };
    };
    let (mut for_a, mut for_b) = ([None, None], [None, None]);
    let (a, b) = (matrices(first, a, &mut for_a)?, matrices(second, b, &mut for_b)?);
    let mut product = match (first.shape, second.shape) {
        ([_, _, 1], _) => mul(a, b)?,
        ([_, 1, _], [_, _, 1]) if size_of::<T>() > 2 && a.device().as_cpu().is_some() => {
            // This is quicker, and only `matmul` comes back from a product that overflows.
            let dots = sum(a * b.t(), -1)?;
            if all(is_finite(&dots)?, ..)?.get([])? { dots } else { matmul(a, b)? }
        }
        _ => matmul(a, b)?,
    };
    product.set_shape(&plan.shape[..])?;
    in_order(product, &plan.order)
}

fn in_order<T: Float>(x: Tensor<T>, order: &[usize]) -> Result<Tensor<T>> {
    if order.is_sorted() { Ok(x) } else { x.permute(order)?.to_tensor() }
}

/// `x` with its diagonals taken and its broadcast axes gone.
fn distinct<'a, T: Float>(steps: &Preparation<usize>, x: View<'a, T>) -> Result<View<'a, T>> {
    let (mut shape, mut strides) = (x.shape().to_vec(), x.strides().to_vec());
    for &[first, second] in &steps.diagonals {
        shape.remove(second);
        strides[first] = strides[first].wrapping_add(strides.remove(second));
    }
    // SAFETY: the two axes of a diagonal have one size, so it reaches only elements that `x` borrows.
    let x = unsafe { View::from_raw_parts(x.device(), x.as_raw().ptr().cast(), &shape, &strides) }?;
    steps.squeezed.iter().try_fold(x, |x, &axis| x.squeeze(axis))
}

/// `x` as a batch of matrices. Its sum and its copy, if it needs them, are kept in `temporaries`.
fn matrices<'a, T: Float>(
    steps: &Preparation<usize>,
    x: View<'a, T>,
    [summed, packed]: &'a mut [Option<Tensor<T>>; 2],
) -> Result<View<'a, T>> {
    let mut x = distinct(steps, x)?;
    if !steps.summed.is_empty() {
        x = summed.insert(sum(x, &steps.summed)?).view();
    }
    let x = x.permute(&steps.order)?;
    match x.reshape(steps.shape) {
        Ok(matrices) => Ok(matrices),
        Err(_) => packed.insert(x.to_tensor()?).reshape(steps.shape),
    }
}
