//! The laws on versions, stated apart from the product. They go by the story and by what each host serves, and never by
//! the operator's annotations or reasons. A version is its position in the vault.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    command::Failed,
    story::{Backup, Manner, NAMESPACES, Name, Step, Verb},
    vault::{Issued, Upload, Vault},
    world::{Moment, play},
};

/// The one whose own commands are taken out of the story, to see that they made no difference to the others.
const TENANT: &str = "three";

/// The first law that the story breaks.
pub fn check(story: &[Step]) -> Result<(), String> {
    let moments = play(story);
    let mut account = Account::default();
    let mut before = &Moment::default();
    for (step, after) in story.iter().zip(&moments) {
        account
            .check(*step, before, after)
            .map_err(|breach| format!("{breach}, at {step:?}"))?;
        before = after;
    }

    let once = |(step, _): (Step, &Moment)| match step {
        Step::Run(verb, namespace, _) => Step::Run(verb, namespace, Manner::Once),
        step => step,
    };
    same_when_retold("a command states an end", story, &moments, once, |_| true)?;

    let unless_failed = |(step, moment): (Step, &Moment)| {
        if moment.failure == Some(Failed::Wholly) {
            Step::Nothing
        } else {
            step
        }
    };
    same_when_retold(
        "a command that fails changes nothing",
        story,
        &moments,
        unless_failed,
        |_| true,
    )?;

    // A command with `-A` rightly looks at what has been served, and with no listing so does the operator.
    let goes_by_all = |step: &Step| matches!(step, Step::Run(_, None, _) | Step::ForbidListing);
    let story = &story[..story.iter().position(goes_by_all).unwrap_or(story.len())];
    let without_the_tenant = |(step, _): (Step, &Moment)| match step {
        Step::Run(_, Some(TENANT), _) | Step::Plant(TENANT) => Step::Nothing,
        step => step,
    };
    same_when_retold(
        "no namespace decides for another",
        story,
        &moments,
        without_the_tenant,
        |name| name.namespace != TENANT,
    )
}

/// Plays the story again with some steps changed. These hosts must serve the same after each step.
fn same_when_retold(
    law: &str,
    story: &[Step],
    moments: &[Moment],
    retell: impl Fn((Step, &Moment)) -> Step,
    counts: impl Fn(&Name) -> bool,
) -> Result<(), String> {
    let retold: Vec<_> = story.iter().copied().zip(moments).map(retell).collect();
    if retold == story {
        return Ok(());
    }
    for (at, (one, other)) in moments.iter().zip(play(&retold)).enumerate() {
        for name in one.served.keys().filter(|name| counts(name)) {
            let (served, otherwise) = (one.version(name), other.version(name));
            require(served == otherwise, || {
                format!("{law}: after step {at}, {name:?} serves {served:?} and not {otherwise:?}")
            })?;
        }
    }
    Ok(())
}

/// What people have said so far, and what hosts have served.
#[derive(Default)]
struct Account {
    cluster_pin: Option<Option<usize>>,
    /// That pin is a rollback's.
    is_rolled_back: bool,
    adopters: BTreeSet<&'static str>,
    /// Rolled back from with `-A`.
    out: BTreeSet<usize>,
    hosts: BTreeMap<Name, Host>,
    /// Each namespace that has said something of its own. Its new Secrets may go by that, or have lost it.
    have_spoken: BTreeSet<&'static str>,
    /// By the namespace that it was said for, or `None` for all: a version that a person has asked for by name or
    /// approved, and whether it was revoked then.
    asked_for: BTreeSet<(Option<&'static str>, usize, bool)>,
    /// Each version that a host of this namespace was rolled back from. Its other hosts may keep that out too.
    left: BTreeSet<(&'static str, usize)>,
    /// By any host.
    served: BTreeSet<usize>,
}

#[derive(Default)]
struct Host {
    wish: Wish,
    /// Rolled back from in its namespace.
    out: BTreeSet<usize>,
    served: BTreeSet<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Wish {
    #[default]
    Rotation,
    Pin(usize),
    /// The laws leave it open.
    Unknown,
}

impl Account {
    fn check(&mut self, step: Step, before: &Moment, after: &Moment) -> Result<(), String> {
        let is_new = |name: &Name| {
            before.served.get(name).is_none_or(Option::is_none)
                || step == Step::Replace(*name)
                || before.secrets.get(name) != after.secrets.get(name)
                || matches!(
                    step,
                    Step::Restore(Backup::WithoutSecrets | Backup::ObjectsFirst)
                )
        };
        self.hosts.retain(|name, _| after.served.contains_key(name));
        for name in after
            .served
            .keys()
            .filter(|name| is_new(name) || before.version(name).is_none())
        {
            self.note_a_new_secret(*name, step, before, after);
        }
        match step {
            Step::Run(verb, namespace, _) => {
                self.check_a_command(verb, namespace, before, after)?
            }
            Step::Adopt(namespace) => _ = self.adopters.insert(namespace),
            Step::Plant(namespace) => {
                self.have_spoken.insert(namespace);
                self.asked_for
                    .extend([(Some(namespace), 0, false), (Some(namespace), 0, true)]);
                for name in after
                    .served
                    .keys()
                    .filter(|name| name.namespace == namespace)
                {
                    self.lose_track_of(name, before);
                }
            }
            _ => {}
        }
        for name in after.served.keys() {
            let had = before
                .served
                .get(name)
                .copied()
                .flatten()
                .filter(|_| !is_new(name));
            // A Secret that is renamed or restored, or that outlives its owner, brings its host nothing new.
            let is_carried_over = match step {
                Step::RenameListener(_) | Step::Restore(Backup::ObjectsFirst) => {
                    before.version(name) == after.version(name)
                }
                Step::Create(_) | Step::Replace(_) | Step::Restore(_) => {
                    !name.is_gateway && self.adopters.contains(name.namespace)
                }
                _ => false,
            };
            let had = had.or(after.served[name].filter(|_| is_carried_over));
            self.gains_nothing_bad(name, had, step, after)
                .map_err(|breach| format!("{name:?} {breach}"))?;
            self.serves_what_it_should(name, had, after)
                .map_err(|breach| format!("{name:?} {breach}"))?;
        }
        for (name, host) in &mut self.hosts {
            host.served.extend(after.version(name));
            self.served.extend(after.version(name));
        }
        Ok(())
    }

    fn note_a_new_secret(&mut self, name: Name, step: Step, before: &Moment, after: &Moment) {
        // An object that is made again within the hour finds what its Secret was told.
        let is_renamed = before.secrets.get(&name) != after.secrets.get(&name);
        if (step == Step::Replace(name) || is_renamed)
            && before
                .version(&name)
                .is_some_and(|had| is_available(had, &after.vault))
            && !after.vault.is_down
        {
            // Its history is not handed on.
            self.hosts.entry(name).or_default().served.clear();
            return;
        }
        let wish = match self.cluster_pin {
            _ if self.have_spoken.contains(name.namespace) => Wish::Unknown,
            Some(Some(pin))
                if is_available(pin, &after.vault)
                    && !after.vault.is_down
                    && (after.served[&name].is_none() || after.version(&name).is_some()) =>
            {
                Wish::Pin(pin)
            }
            Some(_) => {
                self.have_spoken.insert(name.namespace);
                Wish::Unknown
            }
            None => Wish::Rotation,
        };
        self.hosts.insert(
            name,
            Host {
                wish,
                ..Host::default()
            },
        );
    }

    fn check_a_command(
        &mut self,
        verb: Verb,
        namespace: Option<&'static str>,
        before: &Moment,
        after: &Moment,
    ) -> Result<(), String> {
        let vault = &after.vault;
        let names: Vec<_> = before
            .served
            .keys()
            .filter(|name| namespace.is_none_or(|only| name.namespace == only))
            .copied()
            .collect();
        if after.failure.is_some() {
            // What each has had just before the bad version is there to go back to.
            let can_go_back = |name: &Name| {
                let host = &self.hosts[name];
                let newest = vault.versions.len() - 1;
                host.wish == Wish::Rotation
                    && before.version(name) == Some(newest)
                    && newest > 0
                    && host.served.contains(&(newest - 1))
                    && is_available(newest - 1, vault)
                    && !self.is_out(name, newest - 1)
                    && vault.versions[newest - 1].issued.kind == Upload::Good
            };
            let had_to_work = verb == Verb::Rollback
                && !vault.is_down
                && !names.is_empty()
                && names.iter().all(can_go_back);
            require(!had_to_work, || {
                "a rollback that had a way back failed".to_owned()
            })?;
        }
        match after.failure {
            Some(Failed::Wholly) => return Ok(()),
            Some(Failed::Partly) => {
                if verb == Verb::Approve {
                    self.ask_for(vault.versions.len() - 1, namespace, vault);
                }
                for name in &names {
                    let moved_to = after
                        .version(name)
                        .filter(|has| before.version(name) != Some(*has));
                    moved_to
                        .into_iter()
                        .for_each(|has| self.ask_for(has, namespace, vault));
                    self.lose_track_of(name, before);
                }
                return Ok(());
            }
            None => {}
        }
        self.have_spoken.extend(namespace);
        let latest = names.iter().filter_map(|name| before.version(name)).max();
        let now = names.iter().filter_map(|name| after.version(name)).max();
        match verb {
            Verb::RollbackToATypo => return Err("a rollback to no version succeeded".to_owned()),
            Verb::Approve => {
                let gained = names
                    .iter()
                    .filter(|name| after.version(name) != before.version(name));
                let approved = gained.filter_map(|name| after.version(name));
                // In an outage an approval cannot be followed, and so has failed.
                for version in Vec::from_iter(approved) {
                    self.ask_for(version, namespace, vault);
                }
                return Ok(());
            }
            Verb::RollbackToFirst => self.ask_for(0, namespace, vault),
            _ => {}
        }
        for name in &names {
            let (had, has) = (before.version(name), after.version(name));
            let host = self.hosts.get_mut(name).unwrap();
            match verb {
                Verb::Pause => require(had == has || had.is_none(), || {
                    format!("a pause moved {name:?}")
                })?,
                Verb::RollbackToFirst => require(has == Some(0) || had.is_none(), || {
                    format!("{name:?} is not on the version that was named")
                })?,
                // It is in force, and a canary that has moved on comes back to it.
                Verb::Rollback
                    if namespace.is_none()
                        && self.is_rolled_back
                        && after.cluster_pin == self.cluster_pin =>
                {
                    require(has <= had || had.is_none(), || {
                        format!("a rollback took {name:?} forward")
                    })?;
                }
                Verb::Rollback if host.wish != Wish::Unknown && had.is_some() => {
                    require(has <= had, || format!("a rollback took {name:?} forward"))?;
                    let is_in_force = had
                        .is_some_and(|had| host.out.iter().chain(&self.out).any(|out| *out > had));
                    let is_on_the_bad_one = had == self.served.last().copied()
                        && host.wish == Wish::Rotation
                        && !is_in_force;
                    require(has < had || !is_on_the_bad_one, || {
                        format!("a rollback left {name:?} where it was")
                    })?;
                    let mut passed_over = host
                        .served
                        .iter()
                        .filter(|served| has < Some(**served) && Some(**served) < had.min(latest));
                    let is_too_far = passed_over.any(|served| {
                        is_available(*served, vault)
                            && vault.versions[*served].issued.kind == Upload::Good
                            && !vault.versions[*served].was_disabled
                            && !self.left.contains(&(name.namespace, *served))
                            && !host.out.contains(served)
                            && !self.out.contains(served)
                    });
                    require(!is_too_far, || {
                        format!("a rollback took {name:?} back too far")
                    })?;
                }
                _ => {}
            }
            if let (Verb::Rollback | Verb::RollbackToFirst, Some(has), Some(had)) = (verb, has, had)
            {
                self.left
                    .extend((has < had).then_some((name.namespace, had)));
                let out = if namespace.is_some() {
                    &mut host.out
                } else {
                    &mut self.out
                };
                out.extend(
                    (has + 1..=had).filter(|version| namespace.is_some() || Some(*version) > now),
                );
            }
            host.wish = match (verb, has) {
                (Verb::Resume, _) => Wish::Rotation,
                (_, Some(has)) if had.is_some() => Wish::Pin(has),
                _ => Wish::Unknown,
            };
            // A rollback may rightly put a host on a version that lacks it, and a pause keeps what it finds.
            if verb != Verb::Resume {
                self.asked_for
                    .extend(has.map(|has| (namespace, has, false)));
            }
        }
        if namespace.is_none() {
            // A namespace's new Secrets go by its others, which a pause or a hold may have left elsewhere.
            let apart = names
                .iter()
                .filter(|name| after.version(name) != after.cluster_pin.unwrap_or(now));
            self.have_spoken.extend(apart.map(|name| name.namespace));
            let is_still_available =
                |pin: Option<usize>| pin.is_some_and(|pin| is_available(pin, vault));
            let goes_on = verb == Verb::Rollback
                && self.is_rolled_back
                && after.cluster_pin != self.cluster_pin;
            require(
                !goes_on || !self.cluster_pin.is_some_and(is_still_available),
                || "a rollback that was in force went further".to_owned(),
            )?;
            self.is_rolled_back = matches!(verb, Verb::Rollback | Verb::RollbackToFirst);
            self.cluster_pin = after.cluster_pin;
            // Among them may be one that was served once, and is disabled now.
            if let (Verb::Rollback | Verb::RollbackToFirst, Some(Some(pin))) =
                (verb, self.cluster_pin)
            {
                let later = self.served.range(pin + 1..);
                self.left
                    .extend(later.flat_map(|version| NAMESPACES.map(|it| (it, *version))));
            }
            self.asked_for
                .extend(after.cluster_pin.flatten().map(|pin| (None, pin, false)));
            require((verb == Verb::Resume) == self.cluster_pin.is_none(), || {
                "the command was not recorded".to_owned()
            })?;
        }
        Ok(())
    }

    /// Its namespace has done something to it that the laws leave open.
    fn lose_track_of(&mut self, name: &Name, before: &Moment) {
        self.have_spoken.insert(name.namespace);
        self.left
            .extend(before.version(name).map(|had| (name.namespace, had)));
        let host = self.hosts.get_mut(name).unwrap();
        host.wish = Wish::Unknown;
        host.out.clear();
    }

    fn ask_for(&mut self, version: usize, namespace: Option<&'static str>, vault: &Vault) {
        self.asked_for.extend([
            (namespace, version, false),
            (namespace, version, vault.versions[version].is_revoked),
        ]);
        if namespace.is_none() {
            self.out.remove(&version);
        }
    }

    fn is_asked_for(&self, name: &Name, version: usize, as_revoked: bool) -> bool {
        [None, Some(name.namespace)]
            .iter()
            .any(|namespace| self.asked_for.contains(&(*namespace, version, as_revoked)))
    }

    fn is_out(&self, name: &Name, version: usize) -> bool {
        self.out.contains(&version) || self.hosts[name].out.contains(&version)
    }

    /// `had` is `None` for a new Secret.
    fn gains_nothing_bad(
        &mut self,
        name: &Name,
        had: Option<&Issued>,
        step: Step,
        after: &Moment,
    ) -> Result<(), String> {
        let vault = &after.vault;
        let has = after.served[name];
        let is_covered = has.is_some_and(|has| {
            vault.info(has).covers(&name.host().into()) && !vault.has_expired(has)
        });
        require(is_covered || !after.healthy.contains(name), || {
            "is Healthy with no valid certificate".to_owned()
        })?;
        require(has.is_some() || had.is_none(), || {
            "has lost its certificate".to_owned()
        })?;
        let Some(version) = after
            .version(name)
            .filter(|_| has.map(Issued::id) != had.map(Issued::id))
        else {
            return Ok(());
        };
        let gained = &vault.versions[version];
        // What it could have gone on serving, or started from.
        let sound = |version: &usize| {
            is_available(*version, vault) && vault.versions[*version].issued.is_for(name.host())
        };
        let had_a_choice = match had {
            Some(had) => !vault.has_expired(had),
            None => {
                self.served.iter().any(|served| {
                    sound(served)
                        && !self.is_out(name, *served)
                        && !self.left.contains(&(name.namespace, *served))
                }) && !self.has_met_another_root(vault)
            }
        };
        if !had_a_choice {
            self.hosts.get_mut(name).unwrap().out.remove(&version);
            return Ok(());
        }
        let is_asked_for = self.is_asked_for(name, version, false);
        require(!self.is_out(name, version) || is_asked_for, || {
            "gained a version that was rolled back from".to_owned()
        })?;
        let is_worth_staying_on = |version: usize| {
            let issued = vault.versions[version].issued;
            let is_in_reach = had.is_some() && vault.versions[version].is_enabled
                || is_available(version, vault)
                    && !vault.was_too_young(version)
                    && self.served.contains(&version)
                    && !self.is_out(name, version)
                    && !self.left.contains(&(name.namespace, version));
            is_in_reach
                && !vault.versions[version].is_revoked
                && issued.is_for(name.host())
                && !vault.has_expired(issued)
        };
        let could_wait = match had {
            // It has been on the first version in between.
            Some(_) if step == Step::Plant(name.namespace) && !is_worth_staying_on(0) => false,
            Some(had) => vault.position(had.id()).is_some_and(is_worth_staying_on),
            None => (0..version).any(is_worth_staying_on),
        };
        require(
            !vault.is_too_young(version) || !could_wait || is_asked_for,
            || "gained a version that is too young".to_owned(),
        )?;
        // The root that its namespace has approved is better than another, revoked or not.
        let is_all_that_fits =
            had.is_none() && is_asked_for && gained.issued.kind == Upload::OtherRoot;
        require(
            !gained.is_revoked || self.is_asked_for(name, version, true) || is_all_that_fits,
            || "gained a revoked version".to_owned(),
        )?;
        let worked = had.is_none_or(|had| had.is_for(name.host()));
        let works = gained.issued.is_for(name.host()) && !vault.has_expired(gained.issued);
        // From a version that is disabled, it may return to the private root that it had before.
        let is_disabled = |had: &Issued| {
            vault
                .position(had.id())
                .is_some_and(|at| !vault.versions[at].is_enabled)
        };
        let returns = had.is_some_and(is_disabled) && self.hosts[name].served.contains(&version);
        require(works || !worked || is_asked_for || returns, || {
            "gained a version that its clients refuse".to_owned()
        })
    }

    /// Nothing tells kvtls which of two private roots is the wrong one, if it once had only that to serve.
    fn has_met_another_root(&self, vault: &Vault) -> bool {
        let is_another =
            |version: &usize| vault.versions[*version].issued.kind == Upload::OtherRoot;
        self.served.iter().any(|served| {
            is_another(served)
                && (self.asked_for.contains(&(None, *served, false))
                    || !self.asked_for.iter().any(|(_, asked, _)| asked == served))
        }) || vault
            .versions
            .iter()
            .any(|version| version.issued.kind == Upload::OtherRoot)
            && (vault.have_days_passed || vault.has_had_none_enabled)
    }

    /// The promise that something does happen.
    fn serves_what_it_should(
        &mut self,
        name: &Name,
        had: Option<&Issued>,
        after: &Moment,
    ) -> Result<(), String> {
        let (vault, has) = (&after.vault, after.version(name));
        match self.hosts[name].wish {
            Wish::Pin(pin) if vault.has_expired(vault.versions[pin].issued) => {
                self.hosts.get_mut(name).unwrap().wish = Wish::Unknown;
                Ok(())
            }
            Wish::Pin(pin) => require(has == Some(pin) || has.is_none() && vault.is_down, || {
                format!("serves {has:?}, and is pinned to {pin}")
            }),
            Wish::Rotation if !vault.is_down => {
                let is_fit = |version: &usize| {
                    let is_in_reach = !vault.forbids_listing
                        || version + 1 == vault.versions.len()
                        || self.hosts[name].served.contains(version);
                    is_in_reach
                        && !vault.is_too_young(*version)
                        && is_available(*version, vault)
                        && vault.versions[*version].issued.is_for(name.host())
                };
                // What lies before a version that was rolled back from is no renewal.
                let mut newest_first = (0..vault.versions.len()).rev().take_while(|version| {
                    !self.is_out(name, *version) && !self.left.contains(&(name.namespace, *version))
                });
                let Some(best) = newest_first.find(is_fit) else {
                    return Ok(());
                };
                let trusts_another_root = after.served[name]
                    .is_some_and(|has| has.kind == Upload::OtherRoot)
                    || had.is_none() && self.has_met_another_root(vault);
                let stays = |has: usize| has > best && vault.versions[has].is_enabled;
                require(
                    has == Some(best) || has.is_some_and(stays) || trusts_another_root,
                    || format!("serves {has:?}, though the vault has {best}"),
                )
            }
            _ => Ok(()),
        }
    }
}

fn is_available(version: usize, vault: &Vault) -> bool {
    let version = &vault.versions[version];
    version.is_enabled && !version.is_revoked && !vault.has_expired(version.issued)
}

fn require(is_kept: bool, breach: impl FnOnce() -> String) -> Result<(), String> {
    if is_kept { Ok(()) } else { Err(breach()) }
}
