//! kube refuses a `NO_PROXY` with an empty item, which other tools take and which `NO_PROXY=$NO_PROXY,x` leaves behind.

use std::{env, os::unix::process::CommandExt, process::Command};

/// kube reads the variable itself, and only unsafe code may change it. So the program starts again with a tidy one.
pub fn tidy() {
    let untidy = |name: &'static str| {
        let value = env::var(name).ok()?;
        let items: Vec<_> = value
            .split(',')
            .filter(|item| !item.trim().is_empty())
            .collect();
        (items.join(",") != value).then(|| (name, items.join(",")))
    };
    let tidied: Vec<_> = ["NO_PROXY", "no_proxy"]
        .into_iter()
        .filter_map(untidy)
        .collect();
    let mut arguments = env::args_os();
    if let (false, Ok(program), Some(name)) =
        (tidied.is_empty(), env::current_exe(), arguments.next())
    {
        // If that fails, kube says what is wrong with the variable.
        let _failure = Command::new(program)
            .arg0(name)
            .args(arguments)
            .envs(tidied)
            .exec();
    }
}
