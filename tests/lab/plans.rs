//! Sweeps, repeats and scenario files.

use std::fs;

use serde_json::Value;

use crate::support::{Lab, SMALL};

#[test]
fn sweeps_multiply_and_repeats_interleave() {
    let lab = Lab::new();
    let sweeps = "--sweep syncMethod=fdatasync,dsync --sweep messages=3,5";
    let results = lab.results(&format!("{sweeps} --repeat 2 -o saved"));
    let run = |it: &Value| format!("{} {}", it["settings"]["syncMethod"], it["messages"]);
    let round = [r#""fdatasync" 3"#, r#""fdatasync" 5"#, r#""dsync" 3"#, r#""dsync" 5"#];
    assert_eq!(results.iter().map(run).collect::<Vec<_>>(), [round, round].concat());
    assert_eq!(lab.read("saved").lines().count(), 8);
}

#[test]
fn a_result_s_command_repeats_it() {
    let lab = Lab::new();
    fs::write(lab.path("conf"), "writeSize=64KiB\n").unwrap();
    let first = lab.result("'a dir' -c conf --messages 9 --keys --sweep size=5..50");
    let command = first["command"].as_str().unwrap().strip_prefix("ringstore ").unwrap();
    let again: Value =
        serde_json::from_str(&lab.run(&format!("{command} --json --no-ceiling"))).unwrap();
    assert_eq!(again["settings"]["writeSize"], "64KiB");
    for field in ["options", "settings", "messages", "command"] {
        assert_eq!(first[field], again[field]);
    }
}

#[test]
fn a_scenario_may_be_typed_loosely_and_the_command_line_overrides_it() {
    let lab = Lab::new();
    let text = "\u{feff}# A comment\r\nlabel = größe \r\n\r\n--keys\r\nIn_Flight: 4\r\nsize 1 KiB\r\n\
                duration=1h\r\nsyncMethod=dsync\r\nsweep = queues = 1, 2\r\nsweep=batch=1,2";
    fs::write(lab.path("scenario"), text).unwrap();
    let results =
        lab.results("--scenario scenario --messages 8 --batch 4 --set syncMethod=fdatasync");
    assert_eq!(results.len(), 2);
    let (last, options) = (&results[1], &results[1]["options"]);
    assert_eq!([&last["label"], &last["settings"]["syncMethod"]], ["größe", "fdatasync"]);
    let named = ["keys", "in-flight", "queues", "batch"].map(|name| &options[name]);
    assert_eq!(named, ["true", "4", "2", "4"]);

    for (text, cause) in [("keys\nproducer = 2", "line 2"), ("keys\nproducers = many", "line 2")] {
        fs::write(lab.path("scenario"), text).unwrap();
        assert!(lab.ends(2, "bench --scenario scenario").1.contains(cause), "{text}");
    }
}

#[test]
fn the_shipped_scenarios_run() {
    let lab = Lab::new();
    let has_all_backends = lab.result("--messages 1")["io_backend"] == "uring-direct";
    for name in ["sync-methods", "backends", "reactors", "sizes", "rates"] {
        if name == "backends" && !has_all_backends {
            eprintln!("SKIPPED: the sweep over back ends needs io_uring and direct I/O");
            continue;
        }
        let path = format!("{}/bench/{name}.conf", env!("CARGO_MANIFEST_DIR"));
        let short = "--messages 4 --warmup 0s --repeat 1";
        let table = lab.run(&format!("bench {SMALL} --scenario '{path}' {short}"));
        assert!(table.lines().count() > 4, "{table}");
    }
}
