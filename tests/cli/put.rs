use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Ran, Scratch, numbers};

#[test]
fn lines_come_back_byte_for_byte_from_a_file_and_from_a_pipe() {
    let scratch = Scratch::new();
    let mut random = fastrand::Rng::with_seed(1);
    let mut input = b"\xef\xbb\xbf\n\ncr\r\n\0\n\xff\xfe\n".to_vec();
    input.extend((0..1_500_000).map(|_| random.u8(..)).chain(*b"\n"));
    scratch.write("input", &input);
    scratch.run("put store -t file input").ok();
    scratch.feed("put store -t pipe - --set compression=lz4", &input).ok();
    for topic in ["file", "pipe"] {
        assert!(scratch.run(&format!("get store -t {topic}")).ok().0.stdout == input, "{topic}");
    }
}

#[test]
fn a_last_line_needs_no_newline_and_raw_input_is_one_message() {
    let scratch = Scratch::new();
    scratch.feed("put store -t lines", "a\nb").ok();
    assert_eq!(scratch.run("get store -t lines").text(), "a\nb\n");
    assert_eq!(scratch.feed("put store -t raw --format raw --receipts", "a\nb").objects().len(), 1);
    assert_eq!(scratch.run("get store -t raw --format raw").text(), "a\nb");
}

#[test]
fn no_input_makes_an_empty_store() {
    let scratch = Scratch::new();
    scratch.run("put store -t t").ok();
    assert_eq!(scratch.run("stat store --json").objects()[0]["topics"], json!([]));
}

#[test]
fn receipts_come_while_the_input_is_open_and_a_signal_ends_with_an_account() {
    let scratch = Scratch::new();
    let mut put = scratch.start("put store -t t -q 3 --receipts");
    for offset in 0..2 {
        put.send("line\n");
        let receipt: Value = serde_json::from_str(&put.line()).unwrap();
        let stored = &scratch.run("get store -t t --format jsonl").objects()[offset];
        assert_eq!((&receipt["queue"], &receipt["queue_offset"]), (&json!(3), &json!(offset)));
        for field in ["topic", "log_offset", "id"] {
            assert_eq!(receipt[field], stored[field]);
        }
    }
    scratch.feed("put store -t t", "second writer\n").exits(1, "locked");
    put.stop(Signal::INT).exits(1, "interrupted; the first 2 messages were stored");
}

#[test]
fn a_silent_pipe_gets_its_store_and_its_lock_before_any_line() {
    let scratch = Scratch::new();
    let mut put = scratch.start("put store -t t --receipts");
    let has_opened = || scratch.run("stat store").0.status.success();
    assert!((0..6000).any(|_| has_opened() || {
        thread::sleep(Duration::from_millis(10));
        false
    }));
    scratch.feed("put store -t t", "second writer\n").exits(1, "locked");
    put.send("line\n");
    assert!(put.line().contains(r#""queue_offset":0"#));
}

#[test]
fn a_line_too_large_for_an_existing_store_refuses_the_whole_file() {
    let scratch = Scratch::new();
    scratch.run("put store -t t").ok();
    scratch.write("input", numbers(0..3000) + &"x".repeat(300_000));
    let ran = scratch.run("put store -t t input --set mappedFileSizeCommitLog=auto");
    ran.exits(1, "line 3001").exits(1, "no message was stored");
    assert_eq!(scratch.run("dump store").text(), "");
}

#[test]
fn whole_numbers_may_be_text_or_have_a_point_and_utf16_is_named() {
    let scratch = Scratch::new();
    let put = "put store -t t --format jsonl";
    scratch.feed(put, b"\xff\xfe{\0}\0\n\0").exits(1, "UTF-16");
    let input =
        r#"{"body": "", "born_ms": 1700000000000.0, "flag": "-10", "reconsume_times": null}"#;
    scratch.feed(put, input).ok();
    let object = &scratch.run("dump store").objects()[0];
    assert_eq!(json!([object["born_ms"], object["flag"]]), json!([1_700_000_000_000_i64, -10]));
}

#[test]
fn bad_arguments_create_nothing() {
    let scratch = Scratch::new();
    for (arguments, status, cause) in [
        ("", 2, "--topic is required"),
        ("-t ../up", 2, "illegal topic"),
        ("-t t -q -1", 2, "a queue is a whole number"),
        ("-t t -q 1048576", 2, "a queue is a whole number"),
        ("-t t --key 'a b'", 2, "space"),
        ("-t t --property TAGS=x", 2, "reserved"),
        ("-t t --property a", 2, "NAME=VALUE"),
        ("-t t --property a=1 --property a=2", 2, "twice"),
        (&format!("-t t --property a={}", "x".repeat(40_000)), 2, "properties too large"),
        ("-t t --set reactors=0", 2, "reactors"),
        ("-t t missing", 1, "cannot open missing"),
        ("-t t .", 1, "cannot read the input"),
        ("-t t --set maxMessageSize=3", 1, "line 1"),
        ("-t t --set maxMessageSize=4 --format raw", 1, "too large"),
    ] {
        scratch.feed_at_once(&format!("put store {arguments}"), "line\n").exits(status, cause);
        assert!(!scratch.path("store").exists(), "{arguments}");
    }
}

#[test]
fn an_endless_line_is_refused() {
    let scratch = Scratch::new();
    for format in ["lines", "jsonl", "raw"] {
        scratch.run(&format!("put store -t t --format {format} /dev/zero")).exits(1, "too large");
    }
    assert!(!scratch.path("store").exists());
}

#[test]
fn a_body_may_be_exactly_as_large_as_the_limit() {
    let scratch = Scratch::new();
    let line = "x".repeat(4 << 20);
    let put = "put store -t t --set mappedFileSizeCommitLog=16MiB";
    scratch.feed(put, format!("{line}\n{line}x\n")).exits(1, "line 2");
    assert!(scratch.run("get store -t t --set mappedFileSizeCommitLog=auto").text() == line + "\n");
}

#[test]
fn a_bad_line_refuses_a_whole_file_but_only_the_rest_of_a_pipe() {
    let scratch = Scratch::new();
    let input = numbers(0..3000) + "too long\n1\n";
    scratch.write("input", &input);
    scratch.run("put store -t t --set maxMessageSize=5 input").exits(1, "line 3001");
    assert!(!scratch.path("store").exists());
    let ran = scratch.feed("put store -t t --set maxMessageSize=5", input).exits(1, "line 3001");
    ran.exits(1, "the first 3000 messages were stored");
    assert_eq!(scratch.run("get store -t t").text(), numbers(0..3000));
}

#[test]
fn untidy_objects_give_the_clean_result_and_arguments_fill_their_gaps() {
    let scratch = Scratch::new();
    let input = "\u{feff} {\"Topic\": \" own\", \"QUEUE\": \"1\", \" tag \": \"x\", \"keys\": [\"a\"], \
        \"properties\": {\"p\": \"own\", \"q\": null}, \"Body\": \" one \"} \r\n\r\n \t\n\
        {\"body_base64\": \"/w==\", \"body\": null, \"tag\": null}";
    let put =
        "put store --format jsonl -t given -q 2 --tag y --key b --property p=given --receipts";
    let receipts = scratch.feed(put, input).objects();
    assert_eq!((&receipts[0]["topic"], &receipts[1]["queue"]), (&json!("own"), &json!(2)));
    let fields = ["topic", "queue", "tag", "keys", "properties", "body", "body_base64"];
    let dumped = scratch.run("dump store").objects();
    let rows = dumped.iter().map(|object| json!(fields.map(|field| &object[field])));
    assert_eq!(
        Vec::from_iter(rows),
        [
            json!(["own", 1, "x", ["a"], {"p": "own"}, " one ", null]),
            json!(["given", 2, "y", ["b"], {"p": "given"}, null, "/w=="]),
        ]
    );
}

#[test]
fn a_bad_object_is_named_with_its_line() {
    let scratch = Scratch::new();
    for (line, cause) in [
        (r#"{"body": "a"}"#, "no topic"),
        (r#"{"topic": "t"}"#, "no body"),
        (r#"{"topic": "a b", "body": ""}"#, "illegal topic"),
        (r#"{"bdoy": "a"}"#, "\"bdoy\": a message has no such field"),
        (r#"{"tag": "a", "Tag": "b"}"#, "given twice"),
        (r#"{"properties": {"a": "1", "a": "2"}}"#, "given twice"),
        (r#"{"properties": {"a": 1}}"#, "must be a string"),
        (r#"{"topic": "t", "body": "", "properties": {"KEYS": "k"}}"#, "reserved"),
        (r#"{"queue": -1}"#, "not -1"),
        (r#"{"keys": "a"}"#, "\"keys\""),
        (r#"{"body": "a", "body_base64": "YQ=="}"#, "not both"),
        (r#"{"body_base64": "?"}"#, "\"body_base64\""),
        (r#"[{"body": "a"}]"#, "one message object to a line"),
        (r#"{"body": "a""#, "not one JSON object"),
        (r#"{"queue": 1.5}"#, "not 1.5"),
        (r#"{"born_ms": "soon"}"#, "\"born_ms\": expected a whole number"),
        (r#"{"flag": 2147483648}"#, "32 bits"),
    ] {
        let ran = scratch.feed_at_once("put store --format jsonl", format!("\n{line}\n"));
        ran.exits(1, cause).exits(1, "line 2: ");
        assert!(!scratch.path("store").exists(), "{line}");
    }
}

#[test]
fn a_dump_put_into_a_new_store_dumps_the_same() {
    let scratch = Scratch::new();
    let object = json!({
        "topic": "t", "queue": 7, "tag": "標籤", "keys": ["a", "b"], "properties": {"p": "v"},
        "flag": -3, "reconsume_times": 2, "transaction": "prepared", "born_ms": 5,
        "born_host": "[::1]:9", "body_base64": "/wAK",
    });
    scratch.feed("put store --format jsonl", object.to_string()).ok();
    scratch.feed("put store -t u", "plain\n\n").ok();
    scratch.feed("put copy --format jsonl", scratch.run("dump store").text()).ok();
    let [original, copy] = ["store", "copy"].map(|dir| {
        let mut objects = scratch.run(&format!("dump {dir}")).objects();
        objects.iter_mut().for_each(|object| object["stored_ms"] = Value::Null);
        objects
    });
    assert_eq!((original.len(), &original), (3, &copy));
    for (name, value) in object.as_object().unwrap() {
        assert_eq!(&copy[0][name], value);
    }
}

#[test]
fn without_a_reader_of_receipts_a_file_is_finished_and_a_stream_fails() {
    let scratch = Scratch::new();
    scratch.write("input", numbers(0..5000));
    scratch.run_into_closed_pipe("put store -t file --receipts input").ok();
    assert_eq!(scratch.run("get store -t file").text(), numbers(0..5000));

    let mut put = scratch.command("put store -t stream --receipts");
    let mut child = put.stdout(io::pipe().unwrap().1).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    while input.write_all(b"line\n").is_ok() {}
    let ran = Ran(child.wait_with_output().unwrap());
    let account = match scratch.run("get store -t stream").text().lines().count() {
        1 => "the first message was stored".into(),
        stored => format!("the first {stored} messages were stored"),
    };
    ran.exits(1, &account);
}
