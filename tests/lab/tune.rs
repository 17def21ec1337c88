//! `tune` from end to end. Its choices are tested beside it, on a pretended disk.

use ringstore::{Settings, Store};

use crate::support::Lab;

#[test]
fn the_config_loads_and_keeps_durability_and_report_draws_the_trials() {
    let lab = Lab::new();
    let fixed =
        "--set writesInFlight=3 --set ioBackend=pwrite --set sqPoll=false --set zeroAhead=0";
    let files = "-o conf --result trials --max-disk 8MiB";
    lab.run(&format!("tune disk --for latency --duration 100ms {fixed} {files}"));
    assert!(!lab.path("disk").exists());

    let mut settings = Settings::new();
    assert_eq!(settings.load(lab.path("conf")).unwrap(), [""; 0]);
    assert!(lab.read("conf").contains("\nflushDiskType=SYNC_FLUSH\n"));
    assert_eq!(settings.get("writesInFlight").unwrap(), "3");
    Store::open(lab.path("store"), settings.segment_bytes(1 << 20)).unwrap().close().unwrap();

    assert!(lab.read("trials").lines().all(|trial| trial.contains(r#""flush":"sync""#)));
    lab.run("report trials -o page");
    assert!(lab.read("page").contains("p99 latency by syncMethod"));
}
