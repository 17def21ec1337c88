use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// Keeps a run's files small, so that tests side by side do not fill a disk.
pub const SMALL: &str = "--no-ceiling --max-disk 64MiB --set maxHashSlotNum=1000";

/// A working directory on a real disk, which the system's temporary one may not be.
pub struct Lab(TempDir);

impl Lab {
    pub fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn entries(&self) -> Vec<String> {
        let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string();
        fs::read_dir(&self.0).unwrap().map(|entry| name(entry).unwrap()).collect()
    }

    /// `line` is split as a shell would.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringstore"));
        command.current_dir(&self.0).args(shlex::split(line).unwrap());
        command
    }

    /// Standard output and standard error of a call that ends with `status`.
    pub fn ends(&self, status: i32, line: &str) -> (String, String) {
        let output = self.command(line).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        assert_eq!(output.status.code(), Some(status), "{line}\n{out}\n{err}");
        (out, err)
    }

    pub fn run(&self, line: &str) -> String {
        self.ends(0, line).0
    }

    pub fn results(&self, options: &str) -> Vec<Value> {
        let lines = self.run(&format!("bench --json {SMALL} {options}"));
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn result(&self, options: &str) -> Value {
        let [result] = self.results(options).try_into().unwrap();
        result
    }
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// Whether two figures agree within `share` of the second.
pub fn near(one: f64, other: f64, share: f64) -> bool {
    (one - other).abs() <= share * other
}
