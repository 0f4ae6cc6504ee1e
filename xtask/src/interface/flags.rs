//! Commands, flags and arguments, as `-h` lists them.

use anyhow::{ensure, Result};

use super::facts::Facts;
use crate::sandbox::Sandbox;

/// Observes `command` and, in turn, each of its subcommands.
pub fn observe(sandbox: &Sandbox, command: &str, facts: &mut Facts) -> Result<()> {
    let output = sandbox.command(&format!("{command} -h")).output()?;
    ensure!(output.status.success(), "`{command} -h` fails: {output:?}");
    for subcommand in read_help(command, &String::from_utf8(output.stdout)?, facts) {
        observe(sandbox, &format!("{command} {subcommand}"), facts)?;
    }
    Ok(())
}

/// Adds the facts of one help page, and returns the subcommands that it names.
fn read_help(command: &str, help: &str, facts: &mut Facts) -> Vec<String> {
    facts.add(format!("command {command}"));
    let mut subcommands = Vec::new();
    let mut section = "";
    let mut arguments = 0;
    for line in help.lines() {
        let Some(entry) = line.strip_prefix("  ").map(str::trim_start) else {
            section = line;
            continue;
        };
        // Two spaces part what is typed from its description.
        let typed = entry.split("  ").next().unwrap_or_default();
        // A description may also stand on lines of its own, which are indented further.
        let is_description = line.len() - entry.len() > "  -x, ".len();
        if is_description || typed == "help" {
            continue;
        } else if section == "Commands:" {
            subcommands.push(typed.to_owned());
        } else if section == "Arguments:" {
            arguments += 1;
            facts.add(format!("argument {command}: number {arguments}"));
        } else {
            let kind = if typed.contains('<') {
                "option"
            } else {
                "switch"
            };
            for flag in typed.split([' ', ',']).filter(|word| word.starts_with('-')) {
                facts.add(format!("{kind} {command}: {flag}"));
            }
        }
    }
    for list in help.split("[possible values: ").skip(1) {
        for value in list.split(']').next().unwrap_or_default().split(", ") {
            facts.add(format!("value {command}: {value}"));
        }
    }
    subcommands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_read_from_their_column_and_not_from_descriptions() {
        let help = "\
Commands:
  check  Needs --params
  help   Print this message

Arguments:
  [STAGES]...  The stages [possible values: rows, ntt]

Options:
  -o, --output <PROOF>  The file, or - for standard output
      --json
          --text is no more
";
        let mut facts = Facts::default();
        assert_eq!(read_help("cuzk", help, &mut facts), ["check"]);
        let expected = "\
argument cuzk: number 1
command cuzk
option cuzk: --output
option cuzk: -o
switch cuzk: --json
value cuzk: ntt
value cuzk: rows
";
        assert_eq!(facts.listing(), expected);
    }
}
