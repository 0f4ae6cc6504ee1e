//! The `cuzk` program.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    cuzk_daemon::main(std::env::args_os(), &|config| config)
}
