//! What the lab refuses, and what it leaves alone.

use std::process::Stdio;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{Lab, SMALL};

#[test]
fn a_wrong_call_names_its_cause_and_writes_nothing() {
    let lab = Lab::new();
    for (options, cause) in [
        ("--producers 0", "--producers"),
        ("--size 2..1", "smaller"),
        ("--size 5MiB", "maxMessageSize"),
        ("--duration 0s", "above zero"),
        ("--duration 1s --messages 1", "cannot be used"),
        ("--blocking --in-flight 2", "--blocking"),
        ("--cold", "--workload"),
        ("--size 4MiB --in-flight 100000", "in flight"),
        ("--max-disk 1KiB", "at least"),
        ("--producer-cpus 1000", "core 1000"),
        ("--sweep nonsense=1,2", "nonsense"),
        ("--sweep syncMethod=dsync,never", "never"),
        ("--sweep producers=1,many", "many"),
        ("--sweep size=1,", "lacks a value"),
        ("--hlog result", "another output"),
        ("--repeat 0", "runs"),
        ("--scenario missing", "missing"),
        ("--payload missing --no-ceiling", "missing"),
        ("--workload backlog --messages 1000000 --max-disk 8MiB --no-ceiling", "do not fit"),
    ] {
        let (out, error) = lab.ends(2, &format!("bench new/dir -o result {options}"));
        assert!(out.is_empty() && error.contains(cause), "{options}: {error}");
        assert_eq!(lab.entries(), [""; 0], "{options}");
    }
}

#[test]
fn an_existing_store_is_never_written_to() {
    let lab = Lab::new();
    lab.result("store --keep --messages 10");
    let changed = || fs::metadata(lab.path("store")).unwrap().modified().unwrap();
    let before = changed();
    for line in ["bench store", "bench store --keep", "bench store/commitlog/x", "tune store"] {
        assert!(lab.ends(2, line).1.contains("holds a store"), "{line}");
    }
    assert!(lab.run("doctor store").contains("not tried"));
    assert_eq!(changed(), before);
    assert!(lab.ends(2, "bench . --keep").1.contains("empty directory"));
}

#[test]
fn a_result_replaces_no_input_and_lands_in_no_kept_store() {
    let (lab, text) = (Lab::new(), "writesInFlight=2\n");
    fs::write(lab.path("input"), text).unwrap();
    for line in [
        "bench -c input -o input",
        "bench --payload input -o input",
        "bench --scenario input --hlog input",
        "tune . -c input --result input",
    ] {
        assert!(lab.ends(2, line).1.contains("also an input"), "{line}");
        assert_eq!(lab.read("input"), text);
    }
    assert!(lab.ends(2, "bench kept --keep -o kept/result").1.contains("outside"));
    assert_eq!(lab.entries(), ["input"]);
    lab.result("--messages 1 -o result");
    assert!(lab.ends(2, "report result -o page --csv page").1.contains("another output"));
}

#[test]
fn a_failed_run_keeps_an_older_result() {
    let lab = Lab::new();
    fs::write(lab.path("result"), "older").unwrap();
    lab.ends(2, "bench -o result --no-ceiling --payload missing");
    assert_eq!(lab.read("result"), "older");
}

#[test]
fn ctrl_c_removes_the_scratch_directory() {
    for workload in ["append", "tail", "restart"] {
        let lab = Lab::new();
        let line = format!("bench {SMALL} --workload {workload} --rate 100 --duration 1h");
        let mut child = lab.command(&line).stderr(Stdio::piped()).spawn().unwrap();
        while !lab.entries().iter().any(|name| lab.path(name).join("commitlog").exists()) {
            assert!(child.try_wait().unwrap().is_none(), "it ended by itself");
            thread::sleep(Duration::from_millis(10));
        }
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("interrupted"));
        assert_eq!(lab.entries(), [""; 0], "{workload}");
    }
}

#[test]
fn tmpfs_gets_a_warning_from_bench_and_a_fix_from_doctor() {
    let is_tmpfs = rustix::fs::statfs("/dev/shm").is_ok_and(|it| it.f_type == libc::TMPFS_MAGIC);
    let Some(dir) = tempfile::tempdir_in("/dev/shm").ok().filter(|_| is_tmpfs) else {
        return eprintln!("SKIPPED: /dev/shm is not a tmpfs that can be written");
    };
    let (lab, dir) = (Lab::new(), dir.path().display());
    let line = format!("bench {dir} --no-ceiling --max-disk 8MiB --messages 10");
    assert!(lab.ends(0, &line).1.contains("tmpfs"));
    assert!(lab.run(&format!("doctor {dir}")).contains("fix: use a directory on a disk"));
}

#[test]
fn doctor_covers_the_machine_and_has_a_fix_for_each_problem() {
    let lab = Lab::new();
    let findings: Vec<Value> = serde_json::from_str(&lab.run("doctor new --json")).unwrap();
    for check in ["kernel", "seccomp", "memlock", "alignment", "file system", "write cache"] {
        assert!(findings.iter().any(|finding| finding["check"] == check), "{check}");
    }
    assert!(findings.iter().all(|it| (it["status"] == "ok") == it["fix"].is_null()));
    assert!(lab.entries().is_empty());

    fs::write(lab.path("file"), "").unwrap();
    assert!(lab.ends(1, "doctor file/store").0.contains("FAIL"));
}
