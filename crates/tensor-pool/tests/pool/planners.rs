//! The planners against brute force, and the checker against a look at every pair.

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use tensor_core::{ErrorKind::*, Result};
use tensor_pool::{Block, Greedy, Lifespan, NoReuse, Placement, Planner, Requests, Search};
use tensor_testkit::fails;

struct Fixed(Vec<usize>);

impl Planner for Fixed {
    fn place(&self, _: &[Block], _: Option<usize>) -> Vec<usize> {
        self.0.clone()
    }
}

fn clash(a: &Block, x: usize, b: &Block, y: usize) -> bool {
    a.steps.start.max(b.steps.start) < a.steps.end.min(b.steps.end)
        && x.max(y) < (x + a.bytes).min(y + b.bytes)
}

fn is_valid(blocks: &[Block], offsets: &[usize]) -> bool {
    (0..blocks.len())
        .all(|i| (0..i).all(|j| !clash(&blocks[i], offsets[i], &blocks[j], offsets[j])))
}

/// Tries every offset for every block.
fn can_fit(blocks: &[Block], capacity: usize, offsets: &mut Vec<usize>) -> bool {
    let Some(block) = blocks.get(offsets.len()) else { return true };
    (0..(capacity + 1).saturating_sub(block.bytes)).any(|offset| {
        if blocks.iter().zip(&*offsets).any(|(other, &at)| clash(block, offset, other, at)) {
            return false;
        }
        offsets.push(offset);
        let fits = can_fit(blocks, capacity, offsets);
        offsets.pop();
        fits
    })
}

/// Some have no steps or no bytes.
fn scattered(rng: &mut Rng, count: usize, steps: usize, bytes: usize) -> Vec<Block> {
    let block = |_| {
        let (start, longest) = (rng.random_range(0..steps), rng.random_range(1..=steps));
        Block::new(start..start + rng.random_range(0..=longest), rng.random_range(0..=bytes))
    };
    (0..count).map(block).collect()
}

/// The live sizes add up to `load` at every step, so that the lower bound is often out of reach.
fn saturated(rng: &mut Rng, steps: usize, load: usize) -> Vec<Block> {
    let mut blocks = Vec::<Block>::new();
    for step in 0..steps {
        let mut room = load;
        for block in blocks.iter_mut().filter(|block| block.steps.end == step) {
            if rng.random_bool(0.6) {
                (block.steps.end, room) = (step + 1, room - block.bytes);
            }
        }
        while room > 0 {
            let bytes = rng.random_range(1..=load / 2 + 1).min(room);
            blocks.push(Block::new(step..step + 1, bytes));
            room -= bytes;
        }
    }
    blocks
}

/// Tiles a rectangle from the bottom up, so there is a plan of `capacity` with no hole.
fn tiled(rng: &mut Rng, steps: usize, capacity: usize) -> Vec<Block> {
    let (mut skyline, mut blocks) = (vec![0; steps], Vec::new());
    while let Some(start) =
        (0..steps).filter(|&s| skyline[s] < capacity).min_by_key(|&s| skyline[s])
    {
        let floor = skyline[start];
        let valley = skyline[start..].iter().take_while(|&&height| height == floor).count();
        let end = start + rng.random_range(1..=steps / 2).min(valley);
        let beside = [start.wrapping_sub(1), end].map(|s| skyline.get(s).copied());
        let level = beside.into_iter().flatten().filter(|&height| height > floor).min();
        let any = (floor + rng.random_range(1..=capacity / 3)).min(capacity);
        let top = level.filter(|_| rng.random()).unwrap_or(any);
        skyline[start..end].fill(top);
        blocks.push(Block::new(start..end, top - floor));
    }
    blocks
}

#[test]
fn the_search_reaches_the_optimum_of_tiny_problems() -> Result<()> {
    let (mut rng, mut above_bound, mut beats_greedy) = (Rng::seed_from_u64(1), 0, 0);
    for case in 0..16_000 {
        let blocks = match case % 4 {
            0 => scattered(&mut rng, 7, 6, 4),
            more => saturated(&mut rng, 8, 4 + more),
        };
        let found = Placement::new(blocks.clone(), &Search::default(), None)?;
        let best = found.bytes();
        assert!(is_valid(&blocks, found.offsets()), "{blocks:?}");
        if best > found.lower_bound() {
            assert!(!can_fit(&blocks, best - 1, &mut Vec::new()), "{blocks:?}");
            above_bound += 1;
        }
        assert!(case % 64 != 1 || can_fit(&blocks, best, &mut Vec::new()), "{blocks:?}");
        Placement::new(blocks.clone(), &Search::default(), Some(best))?.check_fits(best)?;
        beats_greedy += usize::from(best < Placement::new(blocks, &Greedy, None)?.bytes());
    }
    assert!(above_bound >= 10 && beats_greedy >= 100, "{above_bound}, {beats_greedy}");
    Ok(())
}

#[test]
fn every_planner_gives_a_valid_plan_and_true_figures_for_rows_in_any_order() -> Result<()> {
    let mut rng = Rng::seed_from_u64(2);
    for count in (0..300).step_by(7) {
        let steps = rng.random_range(1..200);
        let mut blocks = scattered(&mut rng, count, steps, 1 << (count % 20));
        let live = |step| blocks.iter().filter(move |x| x.steps.contains(&step)).map(|x| x.bytes);
        let bound = (0..2 * steps).map(|step| live(step).sum()).max().unwrap();
        let total = blocks.iter().filter(|x| !x.steps.is_empty()).map(|x| x.bytes).sum();
        let mut sizes = Vec::new();
        for planner in [&NoReuse as &dyn Planner, &Greedy, &Search::with_effort(2)] {
            let mut answers = Vec::new();
            for _ in 0..2 {
                blocks.shuffle(&mut rng);
                let plan = Placement::new(blocks.clone(), planner, None)?;
                assert!(is_valid(&blocks, plan.offsets()));
                assert_eq!((plan.lower_bound(), plan.bytes_without_reuse()), (bound, total));
                let placed = blocks.iter().zip(plan.offsets());
                let placed = placed.filter(|(x, _)| x.bytes > 0 && !x.steps.is_empty());
                let mut placed =
                    Vec::from_iter(placed.map(|(x, at)| (at + x.bytes, *at, x.steps.start)));
                placed.sort();
                assert_eq!(plan.bytes(), placed.last().map_or(0, |top| top.0));
                sizes.push(plan.bytes());
                answers.push(placed);
            }
            // `NoReuse` goes down the list.
            assert!(sizes.len() == 2 || answers[0] == answers[1], "{count} blocks");
        }
        assert!(sizes[0] == total && sizes.is_sorted_by(|a, b| a >= b) && sizes[5] >= bound);
    }
    Ok(())
}

#[test]
fn the_search_finds_packings_that_leave_no_hole() -> Result<()> {
    let (mut rng, mut too_hard_for_greedy) = (Rng::seed_from_u64(3), 0);
    for _ in 0..20 {
        let mut blocks = tiled(&mut rng, 24, 1000);
        blocks.shuffle(&mut rng);
        let plan = Placement::new(blocks.clone(), &Search::default(), Some(1000))?;
        assert!(plan.bytes() == 1000 && is_valid(&blocks, plan.offsets()), "{blocks:?}");
        too_hard_for_greedy += usize::from(Placement::new(blocks, &Greedy, None)?.bytes() > 1000);
    }
    assert!(too_hard_for_greedy >= 15, "{too_hard_for_greedy}");
    Ok(())
}

#[test]
fn the_deepest_search_fits_a_small_stack() -> Result<()> {
    let mut blocks = tiled(&mut Rng::seed_from_u64(3), 24, 1000);
    let capacity = 1000 + 2000 - blocks.len();
    blocks.resize(2000, Block::new(0..24, 1));
    assert!(Placement::new(blocks.clone(), &Greedy, None)?.bytes() > capacity);
    let search =
        move || Placement::new(blocks, &Search::default(), Some(capacity))?.check_fits(capacity);
    std::thread::Builder::new().stack_size(128 << 10).spawn(search).unwrap().join().unwrap()
}

#[test]
fn the_largest_steps_sizes_and_capacities_are_ordinary() -> Result<()> {
    let half = isize::MAX as usize / 2;
    let blocks =
        vec![Block::new(0..usize::MAX, half), Block::new(usize::MAX - 1..usize::MAX, half)];
    for capacity in [None, Some(0), Some(usize::MAX)] {
        let plan = Placement::new(blocks.clone(), &Search::default(), capacity)?;
        assert_eq!(plan.bytes(), 2 * half);
        roxmltree::Document::parse(&plan.to_svg(|index| index)).unwrap();
    }
    Ok(())
}

#[test]
fn a_search_that_gives_up_does_not_say_that_no_plan_exists() -> Result<()> {
    let blocks = tiled(&mut Rng::seed_from_u64(3), 24, 1000);
    let plan = Placement::new(blocks, &Search::with_effort(0), Some(1000))?;
    let best = plan.bytes();
    let gave_up = format!(
        "plan: the planner gave up on 1000 bytes, and its best plan takes {best}; one may exist, since the lower bound is 1000"
    );
    fails(plan.check_fits(1000), OutOfMemory, &gave_up);
    let hopeless = format!(
        "plan: nothing fits 999 bytes, since 1000 are live at step 0; the best plan found takes {best}"
    );
    fails(plan.check_fits(999), OutOfMemory, &hopeless);
    plan.check_fits(best)
}

#[test]
fn the_checker_accepts_exactly_the_valid_answers() {
    let (mut rng, mut accepted) = (Rng::seed_from_u64(4), 0);
    for _ in 0..5000 {
        let blocks = scattered(&mut rng, 7, 6, 5);
        let offsets = Vec::from_iter(blocks.iter().map(|_| rng.random_range(0..12)));
        let valid = is_valid(&blocks, &offsets);
        assert_eq!(Placement::new(blocks, &Fixed(offsets), None).is_ok(), valid);
        accepted += usize::from(valid);
    }
    assert!((1000..4000).contains(&accepted), "{accepted}");
}

#[test]
fn a_bad_answer_or_a_bad_block_is_an_error() -> Result<()> {
    let two = |offsets: &[usize]| {
        Placement::new(vec![Block::new(0..3, 8), Block::new(2..4, 8)], &Fixed(offsets.into()), None)
    };
    let overlap = "plan: the planner gave byte 7 to both block 0 and block 1 at step 2";
    fails(two(&[0, 7]), InvalidArgument, overlap);
    fails(two(&[0]), InvalidArgument, "plan: the planner gave 1 offsets for 2 blocks");
    let far = format!("plan: the planner put block 1, of 8 bytes, at {}", usize::MAX);
    fails(two(&[0, usize::MAX]), Overflow, &far);

    let backwards = vec![Block::new(std::ops::Range { start: 3, end: 1 }, 8)];
    let message = "plan: the steps of block 0, 3..1, run backwards";
    fails(Placement::new(backwards, &Greedy, None), InvalidArgument, message);

    let mut requests = Requests::new();
    crate::add(&mut requests, "a", 8, Lifespan::Transient, &[0])?;
    let message = "plan: the planner's offset 4 is not a multiple of 64";
    fails(requests.plan(&Fixed(vec![4])), InvalidArgument, message);
    Ok(())
}
