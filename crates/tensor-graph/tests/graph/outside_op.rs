//! An op from another crate, with two results of computed sizes.

use tensor_core::ErrorKind::Shape;
use tensor_core::backend::{RawView, Work};
use tensor_core::op::{Eager, Input, Op, Results, Size, Typed, operands};
use tensor_core::{DType, Device, Result, UninitView, View, bail};
use tensor_graph::op::{Backprop, Gradient};
use tensor_graph::{Compiler, Dim, Module, Pass, Value};
use tensor_testkit::{TestDevice, fails};

use crate::{counting, cpu};

/// Cuts an f32 vector of at least `least` elements into its first `1 / parts` and the rest.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Cut {
    parts: usize,
    least: usize,
}

const THIRDS: Cut = Cut { parts: 3, least: 2 };

// SAFETY: the two copies write the whole of the two outputs.
unsafe impl Op for Cut {
    type Kernels = Device;

    fn name(&self) -> &'static str {
        "cut"
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let [x] = operands(inputs)?;
        let (DType::F32, &[len]) = (x.dtype(), x.shape()) else {
            bail!(Shape, "x is no f32 vector")
        };
        results.require(
            self.least.into(),
            len,
            Shape,
            format_args!("{len} elements are too few"),
        )?;
        let head = len.checked_div(self.parts).unwrap();
        results.push(DType::F32, &[&[head]])?;
        results.push(DType::F32, &[&[len.checked_sub(head).unwrap()]])
    }

    fn work_bytes(&self, _: &Device, _: &[RawView<'_>], _: &[RawView<'_>]) -> Result<usize> {
        Ok(0)
    }

    unsafe fn launch(
        &self,
        device: &Device,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        _: Work<'_>,
    ) -> Result<()> {
        let ([x], [head, tail]) = (operands(inputs)?, operands(outputs)?);
        // SAFETY: the rule has found all three to hold f32. `x` is written, and the others are exclusive.
        unsafe {
            let x = View::<f32>::from_raw_parts(device, x.ptr().cast(), x.shape(), x.strides())?;
            for (range, to) in [(0..head.shape()[0], head), (head.shape()[0]..x.len(), tail)] {
                x.slice(0, range)?.copy_into(UninitView::new(
                    to.ptr().cast(),
                    *to.layout(),
                    device,
                ))?;
            }
        }
        Ok(())
    }
}

impl Gradient for Cut {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        Ok(vec![Some(node.f.concat(&node.gradients, 0)?)])
    }
}

#[test]
fn one_definition_serves_an_eager_call_and_a_graph_of_any_size() -> Result<()> {
    let (mut module, len) = (Module::new(), Dim::symbol("len", 10)?);
    let f = module.function("f")?;
    let x = f.placeholder::<f32>("x", [len])?;
    let parts = f.apply(THIRDS, &[f.neg(x)?])?;
    assert_eq!([f.shape(parts[0])?, f.shape(parts[1])?], [[len / 3], [len - len / 3]]);
    f.output("head", f.neg(parts[0])?)?;
    f.output("tail", f.neg(parts[1])?)?;
    assert!(
        module.to_string().contains("%2, %2.1: f32 [len/3], f32 [(2*len + 2)/3] = cut(%1)"),
        "{module}"
    );

    for (device, passes) in
        [(cpu(1), Pass::ALL), (cpu(1), &[]), ((*TestDevice::new()).clone(), Pass::ALL)]
    {
        let mut context = Compiler::new().passes(passes).compile(&module, &device)?.context()?;
        for len in 2..=10 {
            let elements = counting(&device, &[len], 0)?;
            let (head, tail) =
                Eager::new(&THIRDS, &[Input::of(&elements)]).allocate_pair::<f32, f32>()?;
            context.bind(x, &elements)?;
            let outputs = context.run("f")?;
            for (name, eager, range) in [("head", head, 0..len / 3), ("tail", tail, len / 3..len)] {
                let expected = Vec::from_iter(range.map(|i| i as f32));
                assert_eq!(
                    [outputs.get::<f32>(name)?.to_vec()?, eager.to_vec()?],
                    [&expected[..]; 2]
                );
            }
        }
        let short = counting(&device, &[1], 0)?;
        let eager = Eager::new(&THIRDS, &[Input::of(&short)]).allocate_pair::<f32, f32>();
        fails(eager, Shape, "cut: 1 elements are too few");
        context.bind(x, &short)?;
        fails(
            context.run("f"),
            Shape,
            r#"run "f": node %2 (cut): len elements are too few, with len = 1"#,
        );
    }
    Ok(())
}

#[test]
fn equal_ops_are_merged_and_each_result_is_folded_or_assigned() -> Result<()> {
    let mut module = Module::new();
    let f = module.function("f")?;
    let (x, state) = (f.placeholder::<f32>("x", [6])?, f.state::<f32>("state", [4])?);
    let table = f.constant("table", counting(&cpu(1), &[6], 10)?)?;
    let halves = f.apply(Cut { parts: 2, ..THIRDS }, &[x])?;
    let (head, tail) = (f.apply(THIRDS, &[x])?[0], f.apply(THIRDS, &[x])?[1]);
    let folded = f.apply(THIRDS, &[table])?;
    f.output("y", f.concat(&[halves[1], head, folded[1], state], 0)?)?;
    f.assign(state, tail)?;

    let program = module.compile(&cpu(1))?;
    assert_eq!(program.to_string().matches("= cut(").count(), 2, "{program}");
    assert_eq!(program.constant_bytes(), 4 * size_of::<f32>());
    let mut context = program.context()?;
    context.bind(x, counting(&cpu(1), &[6], 0)?)?;
    for state in [[0, 0, 0, 0], [2, 3, 4, 5]] {
        let expected = [3, 4, 5, 0, 1, 12, 13, 14, 15].into_iter().chain(state).map(|i| i as f32);
        assert_eq!(context.run("f")?.get::<f32>("y")?.to_vec()?, Vec::from_iter(expected));
    }
    Ok(())
}

#[test]
#[cfg(feature = "train")]
fn a_gradient_flows_through_either_result() -> Result<()> {
    let mut module = Module::new();
    let f = module.function("f")?;
    let x = f.placeholder::<f32>("x", [3])?;
    let parts = f.apply(THIRDS, &[x])?;
    let [head, tail] = [0, 1].map(|i| f.sum(f.mul(parts[i], parts[i]).unwrap(), ..).unwrap());
    let gradients = [head, tail, f.sub(head, tail)?].map(|y| f.gradients(y, &[x]).unwrap()[0]);
    f.output("y", f.concat(&gradients, 0)?)?;
    let y = crate::call(&mut module.compile(&cpu(1))?.context()?, "f", x, &[1.0, 2.0, 3.0])?;
    assert_eq!(y, [2.0, 0.0, 0.0, 0.0, 4.0, 6.0, 2.0, -4.0, -6.0]);
    Ok(())
}

#[test]
#[cfg(feature = "train")]
fn a_rule_that_gives_a_gradient_of_another_shape_is_refused() -> Result<()> {
    use tensor_graph::Type;
    use tensor_graph::op::{Launch, Operation};

    /// An op that is never run, and whose rule gives ones of this shape.
    #[derive(Debug, PartialEq)]
    struct Careless {
        shape: &'static [usize],
        accumulates: bool,
    }

    // SAFETY: no run succeeds.
    unsafe impl Operation for Careless {
        fn name(&self) -> &str {
            "careless"
        }

        fn results(&self, _: &[&Type], results: &mut Results<Dim>) -> Result<()> {
            results.push(DType::F32, &[])
        }

        unsafe fn run(&self, _: &Launch<'_>) -> Result<()> {
            bail!(Unsupported, "it is never run")
        }
    }

    impl Gradient for Careless {
        fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
            Ok(vec![Some(node.f.full(self.shape, DType::F32, 1.0)?)])
        }

        fn accumulates(&self) -> bool {
            self.accumulates
        }
    }

    let mut module = Module::new();
    let f = module.function("f")?;
    let x = f.placeholder::<f32>("x", [3])?;
    for (shape, accumulates) in [(&[][..], false), (&[2], false), (&[2, 3], true)] {
        let y = f.apply(Careless { shape, accumulates }, &[x])?[0];
        let problem = format!("its rule gave {shape:?} for operand 0, which is [3]");
        fails(f.gradients(y, &[x]), Shape, &format!("gradients: node {y:?} (careless): {problem}"));
    }
    Ok(())
}
