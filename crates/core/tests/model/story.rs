//! What can happen to one certificate and the objects that use it.

use crate::vault::Upload;

pub const NAMESPACES: [&str; 3] = ["one", "two", "three"];
const STEPS: usize = 14;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Nothing,
    /// The operator has a rotation delay from here on.
    Delay,
    Upload(Upload),
    /// A good one, whose list has it before the vault does.
    UploadRevoked,
    /// The latest that is still enabled.
    Disable,
    EnableAll,
    RevokeNewest,
    /// Begins or ends one.
    Outage,
    /// From now on the identity may only get.
    ForbidListing,
    /// The operator's first few writes of the next step fail.
    FailWrites,
    /// The brief certificates expire.
    DaysPass,
    Create(Name),
    /// An Ingress that is created over a working Secret of someone else's.
    Adopt(&'static str),
    Delete(Name),
    Replace(Name),
    RenameListener(&'static str),
    /// In one namespace, or with `-A`.
    Run(Verb, Option<&'static str>, Manner),
    /// A tenant pins its Secrets by hand to the first version that there ever was, and takes the pin off again.
    Plant(&'static str),
    Restart,
    Restore(Backup),
}

/// Each namespace may have one Ingress and one Gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub namespace: &'static str,
    pub is_gateway: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Pause,
    Rollback,
    RollbackToFirst,
    /// With an id that the vault does not have.
    RollbackToATypo,
    Approve,
    Resume,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    Once,
    Twice,
    /// Each has read the cluster before either writes.
    TwiceAtOnce,
    /// It is killed after its first write, and run again.
    Killed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backup {
    WithoutSecrets,
    /// The operator makes Secrets as the objects come, and the restore then leaves those that exist.
    ObjectsFirst,
    SecretsFirst,
}

pub fn seeded(seed: u64) -> Vec<Step> {
    let mut random = fastrand::Rng::with_seed(seed);
    let first = if random.u8(..4) == 0 {
        Upload::Brief
    } else {
        Upload::Good
    };
    let opening = [Step::Upload(first), Step::Create(name(&mut random))];
    seed.is_multiple_of(3)
        .then_some(Step::Delay)
        .into_iter()
        .chain(opening)
        .chain((0..STEPS).map(|_| step(&mut random)))
        .collect()
}

fn name(random: &mut fastrand::Rng) -> Name {
    Name {
        namespace: random.choice(NAMESPACES).unwrap(),
        is_gateway: random.bool(),
    }
}

fn step(random: &mut fastrand::Rng) -> Step {
    use {Backup::*, Manner::*, Verb::*};
    let name = name(random);
    let verbs = [
        Pause,
        Rollback,
        Rollback,
        Rollback,
        RollbackToFirst,
        RollbackToATypo,
        Approve,
        Approve,
        Resume,
        Resume,
    ];
    let verb = random.choice(verbs).unwrap();
    let manner = random
        .choice([Once, Once, Twice, TwiceAtOnce, Killed])
        .unwrap();
    match random.u8(..44) {
        0..5 => Step::Upload(Upload::Good),
        5..7 => Step::Upload(Upload::LacksAHost),
        7..9 => Step::Upload(Upload::OtherRoot),
        9 => Step::Upload(Upload::Brief),
        10 => Step::UploadRevoked,
        11..13 => Step::Disable,
        13 => Step::EnableAll,
        14 => Step::RevokeNewest,
        15 => Step::Outage,
        16 => Step::ForbidListing,
        17 => Step::FailWrites,
        18 => Step::DaysPass,
        19..24 => Step::Create(name),
        24 => Step::Adopt(name.namespace),
        25 => Step::Delete(name),
        26..28 => Step::Replace(name),
        28 => Step::RenameListener(name.namespace),
        29..36 => Step::Run(verb, None, manner),
        36..40 => Step::Run(verb, Some(name.namespace), manner),
        40 => Step::Plant(name.namespace),
        41 => Step::Restart,
        _ => Step::Restore(
            random
                .choice([WithoutSecrets, ObjectsFirst, SecretsFirst])
                .unwrap(),
        ),
    }
}
