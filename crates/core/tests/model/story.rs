//! What can happen to one certificate and the objects that use it.

use crate::vault::Upload;

pub const NAMESPACES: [&str; 3] = ["one", "two", "three"];
const STEPS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Upload(Upload),
    DisableNewest,
    RevokeNewest,
    /// A good one, whose list has it before the vault does.
    UploadRevoked,
    /// Begins or ends one.
    Outage,
    Create(Name),
    /// An Ingress that is created over a working Secret of someone else's.
    Adopt(&'static str),
    Delete(Name),
    Replace(Name),
    RenameListener(&'static str),
    /// In one namespace, or with `-A`.
    Run(Verb, Option<&'static str>),
    /// A tenant pins its Secrets to the first version that there ever was, and takes the pin off again.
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
    Approve,
    Resume,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backup {
    WithoutSecrets,
    /// The operator makes Secrets as the objects come, and the restore then leaves those that exist.
    ObjectsFirst,
    SecretsFirst,
}

impl Step {
    /// That of the tenant whose act it is.
    pub fn namespace(self) -> Option<&'static str> {
        match self {
            Self::Create(name) | Self::Delete(name) | Self::Replace(name) => Some(name.namespace),
            Self::Adopt(namespace) | Self::RenameListener(namespace) | Self::Plant(namespace) => {
                Some(namespace)
            }
            Self::Run(_, namespace) => namespace,
            _ => None,
        }
    }
}

pub fn seeded(seed: u64) -> Vec<Step> {
    let mut random = fastrand::Rng::with_seed(seed);
    let opening = [Step::Upload(Upload::Good), Step::Create(name(&mut random))];
    opening
        .into_iter()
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
    let name = name(random);
    let verb = random
        .choice([
            Verb::Pause,
            Verb::Rollback,
            Verb::Rollback,
            Verb::Approve,
            Verb::Resume,
        ])
        .unwrap();
    match random.u8(..30) {
        0..3 => Step::Upload(Upload::Good),
        3..5 => Step::Upload(Upload::LacksAHost),
        5..7 => Step::Upload(Upload::OtherRoot),
        7 => Step::DisableNewest,
        8 => Step::Outage,
        9..13 => Step::Create(name),
        13 => Step::Adopt(name.namespace),
        14 => Step::Delete(name),
        15..17 => Step::Replace(name),
        17 => Step::RenameListener(name.namespace),
        18..22 => Step::Run(verb, None),
        22..24 => Step::Run(verb, Some(name.namespace)),
        24 => Step::Plant(name.namespace),
        25 => Step::Restart,
        26 => Step::RevokeNewest,
        27 => Step::UploadRevoked,
        _ => Step::Restore(
            random
                .choice([
                    Backup::WithoutSecrets,
                    Backup::ObjectsFirst,
                    Backup::SecretsFirst,
                ])
                .unwrap(),
        ),
    }
}
