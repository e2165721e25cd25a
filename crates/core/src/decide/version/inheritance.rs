//! A new Secret does what its predecessor did, or else its namespace, or else what was asked of the whole cluster.

use super::{
    Answer, Basis, Choice,
    start::{Awaited, Start},
};
use crate::rollout::WishKind;

pub(super) fn follow(choice: &Choice) -> Answer {
    Start::by(choice, first_that_applies)
}

fn first_that_applies(start: &mut Start) -> Result<Answer, Awaited> {
    let choice = start.choice;
    // Once a Secret has been filled, its own annotations say what people want of it.
    let has_been_filled = choice.present().is_some();
    if has_been_filled && choice.versions.approval.is_some() {
        return Ok(Answer::pass());
    }
    // A wish that is no guide still ends the search, which keeps the cluster's pin away from a canary.
    for wish in &choice.found.precedents.wishes {
        if has_been_filled && wish.kind == WishKind::Pin {
            continue;
        }
        let is_named = wish.command.as_ref().is_some_and(|command| command.named);
        let read = if is_named {
            Start::read_even_if_revoked
        } else {
            Start::read
        };
        let Some(version) = read(start, &wish.version)? else {
            continue;
        };
        let answer = match wish.kind {
            WishKind::Pin => start.offer(version, Basis::Pinned),
            // That a version did no harm to other hosts says nothing about these.
            WishKind::Rotation if choice.found.precedents.last_good.is_some() => break,
            _ if version.info.uncovered(choice.hosts.wanted).is_empty() => {
                start.catch_up(version, &[])?
            }
            _ => break,
        };
        // An approval would also let hosts move that serve something else now.
        let is_taken_over =
            wish.kind == WishKind::Pin || wish.kind == WishKind::Approval && !choice.awaits_cutover;
        return Ok(if is_taken_over && answer.picks(version) {
            answer.inheriting(wish)
        } else {
            answer
        });
    }
    Ok(Answer::pass())
}
