//! Plays seeded stories against the real decisions, and checks after each step that the promises about versions hold.
//!
//! `MODEL_SEEDS=1..1000000 cargo test --release -p kvtls-core --test model` is the long run.

mod cluster;
mod operator;
mod promises;
mod story;
mod vault;
mod world;

use std::{ops::Range, thread};

use promises::Promises;
use story::Step;
use world::World;

const SEEDS: Range<u64> = 0..2000;
/// Those of the long run whose stories none of the above tells.
const RARE_SEEDS: [u64; 3] = [4014, 31823, 35258];

/// The first promise that the story breaks.
fn play(story: &[Step]) -> Result<(), String> {
    let mut world = World::new();
    let mut promises = Promises::default();
    for step in story {
        world.take(*step);
        promises.check(*step, &world)?;
    }
    Ok(())
}

/// Leaves out steps for as long as the story still fails.
fn shrink(mut story: Vec<Step>, fails: impl Fn(&[Step]) -> bool) -> Vec<Step> {
    let without = |story: &[Step], at: usize| [&story[..at], &story[at + 1..]].concat();
    while let Some(shorter) = (0..story.len())
        .rev()
        .map(|at| without(&story, at))
        .find(|shorter| fails(shorter))
    {
        story = shorter;
    }
    story
}

fn seeds() -> Range<u64> {
    let Ok(seeds) = std::env::var("MODEL_SEEDS") else {
        return SEEDS;
    };
    let (first, past) = seeds.split_once("..").expect("MODEL_SEEDS is FIRST..PAST");
    first.parse().unwrap()..past.parse().unwrap()
}

#[test]
fn no_story_breaks_a_promise() {
    let threads = thread::available_parallelism().unwrap().get();
    let first_failure = |offset| {
        seeds()
            .skip(offset)
            .step_by(threads)
            .find(|seed| play(&story::seeded(*seed)).is_err())
    };
    let failure = thread::scope(|scope| {
        let searches: Vec<_> = (0..threads)
            .map(|offset| scope.spawn(move || first_failure(offset)))
            .collect();
        searches
            .into_iter()
            .filter_map(|search| search.join().unwrap())
            .min()
    });
    if let Some(seed) = failure {
        let story = shrink(story::seeded(seed), |story| play(story).is_err());
        let lines: Vec<_> = story.iter().map(|step| format!("  {step:?}\n")).collect();
        panic!(
            "seed {seed}:\n{}{}",
            lines.concat(),
            play(&story).unwrap_err()
        );
    }
}

#[test]
fn nor_do_the_rare_ones() {
    for seed in RARE_SEEDS {
        assert_eq!(play(&story::seeded(seed)), Ok(()), "seed {seed}");
    }
}

#[test]
fn a_failure_is_shrunk_to_the_steps_that_cause_it() {
    let story = [
        story::seeded(1),
        vec![Step::Restart, Step::DisableNewest],
        story::seeded(2),
    ]
    .concat();
    let fails =
        |story: &[Step]| story.contains(&Step::Restart) && story.contains(&Step::DisableNewest);
    assert_eq!(shrink(story, fails).len(), 2);
}
