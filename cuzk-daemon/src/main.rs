//! The `cuzk` program.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    cuzk_daemon::main()
}
