use std::path::Path;

use serde_json::{Value, json};

use crate::stores::*;
use crate::support::*;

/// Runs the command, which must exit with `status`, and returns its output.
#[track_caller]
fn run(words: &[&str], dir: &Path, status: i32) -> String {
    let mut command = assert_cmd::Command::new(env!("CARGO_BIN_EXE_ringstore"));
    let done = command.args(words).arg(dir).assert().code(status).stderr("");
    String::from_utf8(done.get_output().stdout.clone()).unwrap()
}

#[test]
fn verify_and_repair_report_in_words_json_and_status() {
    let (dir, receipts) = closed_store();
    let (dir, at) = (dir.path(), receipts[4].log_offset.0);
    assert!(run(&["verify"], dir, 0).contains("checked 900 messages"));
    run(&["repair", "--dry-run"], dir, 0);

    flip_log_bit(dir, at + 90);
    let place = format!("damaged: {} at byte {at}: ", segment_path(dir, at).display());
    assert!(run(&["verify"], dir, 1).starts_with(&place));
    let found: Value = serde_json::from_str(&run(&["verify", "--json"], dir, 1)).unwrap();
    assert_eq!((&found["messages"], &found["problems"][0]["at"]), (&json!(899), &json!(at)));
    let planned: Value =
        serde_json::from_str(&run(&["repair", "--dry-run", "--json"], dir, 1)).unwrap();
    let lost = json!([{"topic": "b", "queue": 0, "queue_offsets": {"start": 1, "end": 2}}]);
    assert_eq!(planned["lost_messages"], lost);

    assert!(run(&["repair"], dir, 0).contains("lost: topic b queue 0 offset 1\n"));
    run(&["verify"], dir, 0);
}
