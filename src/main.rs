//! The `ringstore` command.

mod broker;
mod cli;
mod event_loop;
mod lab;
mod remoting;

fn main() -> std::process::ExitCode {
    cli::main()
}
