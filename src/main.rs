//! The `ringstore` command.

mod cli;
mod lab;

fn main() -> std::process::ExitCode {
    cli::main()
}
