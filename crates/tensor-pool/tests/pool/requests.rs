//! What requests mean, and which are refused.

use tensor_core::{ErrorKind::*, Result};
use tensor_pool::{Greedy, Lifespan::*, Pool, Requests};
use tensor_testkit::fails;

use crate::{add, cpu};

#[test]
fn the_same_steps_plan_differently_for_each_lifespan() -> Result<()> {
    let cases =
        [(Transient, 1..3, 256, 384), (Persistent, 0..5, 384, 384), (External, 0..5, 128, 128)];
    for (lifespan, validity, bytes, without_reuse) in cases {
        let mut requests = Requests::new();
        let x = add(&mut requests, "x", 256, lifespan, &[1, 2])?;
        add(&mut requests, "later", 100, Transient, &[3, 4])?;
        assert_eq!((requests.lifespan(x)?, requests.validity(x)?), (lifespan, validity));
        let plan = requests.plan(&Greedy)?;
        assert_eq!((plan.bytes(), plan.bytes_without_reuse()), (bytes, without_reuse));
    }
    Ok(())
}

#[test]
fn a_later_use_or_a_views_use_extends_validity() -> Result<()> {
    let mut requests = Requests::new();
    let x = add(&mut requests, "x", 64, Transient, &[0])?;
    add(&mut requests, "y", 64, Transient, &[3])?;
    let before = requests.plan(&Greedy)?;
    requests.read(requests.find::<u8>("x")?, 2)?;
    assert_eq!((requests.validity(x)?, requests.plan(&Greedy)?.bytes()), (0..3, 64));
    let view = x.reshape([2, 4, 8])?.permute([2, 0, 1])?.select(0, 1)?;
    let from_the_end = x.reshape([2, -1, 8])?.permute([-1, 0, 1])?.select(-3, 1)?.slice(-1, 1..)?;
    assert_eq!(from_the_end.shape(), [2, 3]);
    requests.read(view, 3)?;
    assert_eq!((requests.validity(x)?, requests.plan(&Greedy)?.bytes()), (0..4, 128));
    assert_eq!((requests.validity(view)?, before.requests().validity(x)?), (0..4, 0..1));
    Ok(())
}

#[test]
fn a_name_is_used_once_and_found_only_with_its_type() -> Result<()> {
    let mut requests = Requests::new();
    requests.tensor::<f32>("w", [2], Persistent)?;
    let repeated = r#"pool: there is already a tensor named "w""#;
    fails(requests.tensor::<u8>("w", [3], Transient), InvalidArgument, repeated);
    fails(requests.find::<f32>("v"), InvalidArgument, r#"pool: there is no tensor named "v""#);
    fails(requests.find::<u8>("w"), DType, r#"pool: "w" holds f32, not u8"#);
    Ok(())
}

#[test]
fn a_handle_from_another_pool_or_from_after_the_plan_is_refused() -> Result<()> {
    let (mut requests, mut others) = (Requests::new(), Requests::new());
    add(&mut requests, "x", 8, Persistent, &[0])?;
    let foreign = add(&mut others, "x", 8, Persistent, &[0])?;
    let mut pool = Pool::new(&cpu(), &requests.plan(&Greedy)?)?;
    let newer = add(&mut requests, "y", 8, Persistent, &[0])?;
    let message = |op| {
        format!("{op}: the handle, of shape [8], is from another pool, or is newer than the plan")
    };
    fails(requests.read(foreign, 0), InvalidArgument, &message("read"));
    fails(requests.validity(foreign), InvalidArgument, &message("validity"));
    for handle in [foreign, newer] {
        fails(pool.write(handle), InvalidArgument, &message("write"));
        fails(pool.iteration()?.step(0)?.read(handle), InvalidArgument, &message("read"));
    }
    Ok(())
}

#[test]
fn sizes_and_steps_that_overflow_are_errors() -> Result<()> {
    let (mut requests, huge) = (Requests::new(), isize::MAX as usize / 2 + 1);
    let message = format!(r#"pool: "x": f32 [{huge}] has more bytes than can be addressed"#);
    fails(requests.tensor::<f32>("x", [huge], Transient), Overflow, &message);
    let x = add(&mut requests, "x", huge, Transient, &[0])?;
    let message = format!("read: step {} is past the last that there can be", usize::MAX);
    fails(requests.read(x, usize::MAX), Overflow, &message);
    add(&mut requests, "y", huge, Transient, &[0])?;
    let message =
        format!("plan: the sizes add up to {} bytes, more than can be addressed", 2 * huge);
    fails(requests.plan(&Greedy), Overflow, &message);
    fails(requests.plan_within(64, &Greedy), Overflow, &message);
    Ok(())
}

#[test]
fn a_budget_that_is_too_small_gives_the_step_and_the_least_that_works() -> Result<()> {
    let mut requests = Requests::new();
    add(&mut requests, "a", 100, Persistent, &[10, 30])?;
    add(&mut requests, "b", 300, Transient, &[20, 30])?;
    add(&mut requests, "c", 64, Transient, &[10, 40])?;
    let message = r#"plan: the budget is 447 bytes, and the least that would work is 448: step 30 needs that much, of which "b" takes 300"#;
    fails(requests.plan_within(447, &Greedy), OutOfMemory, message);
    assert_eq!(requests.plan_within(448, &Greedy)?.bytes(), 448);
    assert_eq!(requests.plan_within(512, &Greedy)?.offload_bytes(), 0);
    Ok(())
}

#[test]
fn persistent_tensors_that_no_step_uses_add_to_no_steps_need() -> Result<()> {
    let mut requests = Requests::new();
    let x = add(&mut requests, "x", 128, Transient, &[0, 1])?;
    let idle = [requests.tensor("a", [128], Persistent)?, requests.tensor("b", [100], Persistent)?];
    let plan = requests.plan_within(128, &Greedy)?;
    let mut pool = Pool::with_offload(&cpu(), &plan, tensor_pool::Offload::Device(cpu()))?;
    for (value, tensor) in (1u8..).zip(idle) {
        tensor_fill::fill(pool.write(tensor)?, value)?;
    }
    tensor_fill::fill(pool.iteration()?.step(0)?.write(x)?, 9)?;
    assert_eq!(pool.read(idle[0])?.to_vec()?, [1; 128]);
    assert_eq!(pool.read(idle[1])?.to_vec()?, [2; 100]);

    requests.tensor::<u8>("c", [192], Persistent)?;
    let message = r#"plan: the budget is 128 bytes, and the least that would work is 192: "c" needs that much to be lent between iterations"#;
    fails(requests.plan_within(128, &Greedy), OutOfMemory, message);
    assert_eq!(requests.plan_within(192, &Greedy)?.bytes(), 192);
    Ok(())
}

#[test]
fn the_picture_is_xml_with_each_name_as_text() -> Result<()> {
    let mut requests = Requests::new();
    roxmltree::Document::parse(&requests.plan(&Greedy)?.to_svg()).unwrap();
    add(&mut requests, "</title><script>&\"é\0", 128, Transient, &[0, 1])?;
    add(&mut requests, "b", 64, Transient, &[1, 2])?;
    let svg = requests.plan(&Greedy)?.to_svg();
    let svg = roxmltree::Document::parse(&svg).unwrap();
    let titles = Vec::from_iter(svg.descendants().filter(|node| node.has_tag_name("title")));
    let wanted = [
        "</title><script>&\"é\\u{0}: 128 bytes at 0, steps 0 to 1",
        "b: 64 bytes at 128, steps 1 to 2",
    ];
    assert_eq!(Vec::from_iter(titles.iter().filter_map(|title| title.text())), wanted);
    let [a, b] = [titles[0], titles[1]].map(|title| {
        ["x", "y", "width", "height"]
            .map(|name| title.parent().unwrap().attribute(name).unwrap().parse::<f64>().unwrap())
    });
    let errors = [b[0] - a[0] - a[2] / 2.0, b[1] + b[3] - a[1], a[3] - 2.0 * b[3]];
    assert!(errors.iter().all(|error| error.abs() < 0.05), "{a:?} {b:?}");
    Ok(())
}
