//! The tour of the playground works as its page says.

use std::{fs, process::Command};

use crate::prelude::{playground::Playground, *};

/// A command, and what the page shows that it prints.
struct Step {
    command: String,
    shown: Vec<String>,
}

fn steps(page: &str) -> Vec<Step> {
    let blocks = page.split("```console\n").skip(1);
    let mut steps: Vec<Step> = Vec::new();
    for line in blocks.flat_map(|block| block.split("```").next().unwrap().lines()) {
        match (line.strip_prefix("$ "), steps.last_mut()) {
            (Some(command), _) => steps.push(Step {
                command: command.to_owned(),
                shown: Vec::new(),
            }),
            (None, Some(step)) if step.command.ends_with('\\') => {
                step.command += &format!("\n{line}")
            }
            (None, step) => step.unwrap().shown.push(line.to_owned()),
        }
    }
    steps
}

impl Step {
    /// Spacing does not count, and an ellipsis stands for any text.
    fn is_shown_by(&self, ended: &Run) -> bool {
        let squeeze = |text: &str| text.split_whitespace().collect::<String>();
        let printed = squeeze(&format!("{}{}", ended.stdout, ended.stderr));
        let mut parts = self.shown.iter().flat_map(|line| line.split('…'));
        // A command whose output is not shown only has to succeed.
        parts.all(|part| printed.contains(&squeeze(part)))
            && (ended.code == Some(0) || !self.shown.is_empty())
    }
}

#[test]
fn each_command_of_the_tour_prints_what_the_page_shows() {
    let (playground, home) = (Playground::start(KVTLS), scratch("home"));
    let steps = steps(&fs::read_to_string(project("docs/playground.md")).unwrap());
    assert!(steps.len() > 20);
    for step in steps {
        let script = format!(". {}\n{}", playground.shell_file.display(), step.command);
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &script])
            .current_dir(project(""))
            .env("HOME", &home);
        // A reader is slower than Traefik, and a test is not.
        if step.command.starts_with("visit") {
            wait_until(&format!("{:?} from {}", step.shown, step.command), || {
                step.is_shown_by(&run(&mut shell, ""))
            });
        } else {
            let ended = run(&mut shell, "");
            assert!(
                step.is_shown_by(&ended),
                "{}\n{}{}",
                step.command,
                ended.stdout,
                ended.stderr
            );
        }
    }
}
