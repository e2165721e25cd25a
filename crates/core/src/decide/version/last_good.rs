//! A new Secret gets no version that it would have held back, had it been there since the last good one.

use super::{
    Answer, Choice, served,
    start::{Awaited, Start},
};

pub(super) fn catch_up(choice: &Choice) -> Answer {
    Start::by(choice, from_the_last_good)
}

fn from_the_last_good(start: &mut Start) -> Result<Answer, Awaited> {
    let choice = start.choice;
    let Some(last_good) = &choice.found.precedents.last_good else {
        return Ok(Answer::pass());
    };
    // A seed came from one Secret, and counts for no more than the others do.
    if last_good.is_seeded && served::has_one_that_fits(choice) {
        return Ok(Answer::pass());
    }
    for id in &last_good.candidates {
        if let Some(version) = start.read(id)? {
            return start.catch_up(version, last_good.after(id));
        }
    }
    Ok(Answer::pass())
}
