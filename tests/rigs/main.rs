//! Real faults on real file systems, and the soak test. `scripts/rigs` and `scripts/soak` run them.

mod disk;
mod full_disk;
mod machines;
mod power_cut;
mod producer;
mod soak;
mod stall;
#[path = "../store/waiting.rs"]
mod waiting;
mod workload;
mod write_error;

/// A value that the scripts pass in the environment.
fn given<T: std::str::FromStr>(name: &str) -> T {
    let value = std::env::var(name).ok().and_then(|text| text.parse().ok());
    value.unwrap_or_else(|| panic!("{name} is not set: run scripts/rigs or scripts/soak"))
}

/// One of the sizes in this process's status, such as `VmRSS:`.
fn memory_bytes(name: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let field = status.split_once(name).unwrap().1.split_whitespace().next();
    field.unwrap().parse::<u64>().unwrap() << 10
}

fn entries_in(dir: impl AsRef<std::path::Path>) -> u64 {
    std::fs::read_dir(dir).unwrap().count() as u64
}
