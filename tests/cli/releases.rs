//! What each release stored opens, whole. `scripts/release-fixture` makes the fixtures.

use std::fs;

use serde_json::Value;

use crate::support::Scratch;

const RELEASES: [&str; 3] = ["0.1.0", "0.2.0", "0.3.0"];

#[test]
fn the_stores_of_every_release_open_whole() {
    for (release, store) in RELEASES.into_iter().flat_map(|it| [(it, "closed"), (it, "killed")]) {
        let scratch = Scratch::new();
        scratch.write("small.conf", "");
        scratch.unpack(&format!("ringstore-{release}"));
        let objects = |suffix: &str| -> Vec<Value> {
            let text = fs::read_to_string(scratch.path(&format!("{store}.{suffix}"))).unwrap();
            text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
        };
        let (all, run) = (objects("jsonl"), |call: &str| scratch.run(&call.replace('@', store)));
        assert!(all.len() > 200);

        for _opened_for_writing in [false, true] {
            assert!(run("dump @").objects() == all);
            let mut queued = [0, 1]
                .map(|topic| run(&format!("get @ -t t{topic} --format jsonl")).objects())
                .concat();
            queued.sort_by_key(|message| message["log_offset"].as_u64());
            assert!(queued == all);
            for message in [&all[0], &all[all.len() - 1]] {
                let find = format!(
                    "find @ -t {} --key {} --format jsonl",
                    message["topic"], message["keys"][0]
                );
                assert_eq!(run(&find).objects(), std::slice::from_ref(message));
            }
            assert_eq!(run("get @ -t deleted").text(), "");
            run("verify @").ok();
            run("put @ -t t0").ok();
        }
        assert_eq!(
            run("get @ -t t0 -q 0 --group g -n 1 --format jsonl").objects(),
            objects("next")
        );
        let last =
            all.iter().rfind(|message| message["topic"] == "t1" && message["queue"] == 0).unwrap();
        let receipt = &scratch.feed(&format!("put {store} -t t1 --receipts"), "new").objects()[0];
        assert_eq!(receipt["queue_offset"], last["queue_offset"].as_u64().unwrap() + 1);
    }
}
