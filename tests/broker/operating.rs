use std::fs;
use std::net::TcpListener;

use rustix::process::{Resource, Rlimit, Signal, prlimit};
use serde_json::json;

use crate::server::{Broker, SERVE, broker, eventually};
use crate::support::{Scratch, skip};
use crate::wire::{pull, request, send};

#[test]
fn metrics_count_traffic_and_keep_names_as_text() {
    let scratch = Scratch::new();
    scratch.feed("put store -t t", "a\nb\n").ok();
    // Only a file from elsewhere can have such a name.
    scratch.write("store/config/consumerOffset.json", r#"{"offsetTable":{"t@a\"} 1\n\\":{0:1}}}"#);
    let broker = Broker::start(&scratch, "");
    let mut client = broker.client();
    client.ok(send("%a|b", 0, "x"));
    client.ok(pull("t", 0));
    client.call(send("", 0, "x")).is(29, "");
    for (series, value) in [
        (r#"messages_in_total{topic="%a|b"}"#, 1.0),
        (r#"messages_out_total{group="g"}"#, 2.0),
        (r#"refusals_total{code="29"}"#, 1.0),
        (r#"latency_seconds_count{stage="send"}"#, 1.0),
        (r#"group_lag_messages{group="a\"} 1\n\\",topic="t"}"#, 1.0),
    ] {
        assert_eq!(broker.metric(series), Some(value), "{series}");
    }
    assert!(broker.metric("disk_free_bytes") > Some(0.0));
    assert!(broker.http("/other").starts_with("HTTP/1.1 404"));
    assert_eq!(client.ok(request(28, json!({}))).json()["table"]["putMessageTimesTotal"], "1");
}

#[test]
fn the_health_check_fails_when_the_store_refuses_writes() {
    let mut scratch = Scratch::new();
    scratch.wrap(r#"sh -c 'trap "" XFSZ; exec "$0" "$@"'"#);
    let broker = Broker::start(&scratch, "");
    let mut client = broker.client();
    client.ok(send("t", 0, "kept"));
    assert!(broker.http("/health").starts_with("HTTP/1.1 200"));

    let nothing = Rlimit { current: Some(0), maximum: Some(0) };
    prlimit(Some(broker.process.pid()), Resource::Fsize, nothing).unwrap();
    assert_ne!(client.call(send("t", 0, "lost")).code, 0);
    client.call(send("t", 0, "lost")).is(14, "refuses writes");
    eventually(|| broker.http("/health").starts_with("HTTP/1.1 503"));
    assert_eq!(client.ok(pull("t", 0)).bodies(), ["kept"]);
    broker.process.stop(Signal::TERM).exits(1, "refuses writes");
}

#[test]
fn the_health_check_fails_while_the_disk_is_full() {
    let mut scratch = Scratch::new();
    let mount = "mkdir -p store; mount -t tmpfs -o size=8m none store";
    scratch.wrap(&format!(r#"unshare -rm sh -ec '{mount}; exec "$0" "$@"'"#));
    if !scratch.command("settings").output().is_ok_and(|it| it.status.success()) {
        return skip("this user cannot mount a tmpfs in a namespace");
    }
    let broker = Broker::start(&scratch, "");
    let ballast = format!("/proc/{}/cwd/store/ballast", broker.process.pid().as_raw_nonzero());
    std::fs::write(&ballast, vec![1; 4 << 20]).unwrap();
    let mut client = broker.client();
    // These leave room for smaller ones in the last segment.
    let large = || send("t", 0, [0; 100_000]);
    while client.call(large()).code == 0 {}
    client.call(large()).is(14, "disk is full");
    assert!(broker.http("/health").starts_with("HTTP/1.1 503"));
    std::fs::remove_file(ballast).unwrap();
    eventually(|| broker.http("/health").starts_with("HTTP/1.1 200"));
    client.ok(large());
}

#[test]
fn ports_come_from_the_settings_and_a_taken_one_is_named() {
    let (scratch, first) = broker("metricsAddress=off brokerIP1=127.0.0.2");
    assert!(
        first.addresses["metrics"].is_null() && first.address("broker").starts_with("127.0.0.2:")
    );
    scratch.run(&format!("{SERVE} --name-listen 127.0.0.1:0")).exits(1, "locked");
    first.stop();

    let taken = TcpListener::bind("127.0.0.3:0").unwrap();
    let (address, port) = (taken.local_addr().unwrap(), taken.local_addr().unwrap().port());
    let serve = format!("serve store --set bindAddress=127.0.0.3 --set listenPort={port}");
    scratch.run(&serve).exits(1, &format!("cannot listen for clients on {address}"));
    let serve = format!("{SERVE} --name-listen 127.0.0.1:0");
    scratch.run(&format!("{serve} --set metricsAddress={address}")).exits(1, "for metrics");
    scratch.run(&format!("{serve} --set metricsAddress=on")).exits(2, "metricsAddress");
    scratch.run(&format!("{serve} --set namesrvAddr=127.0.0.1:1")).exits(2, "--name-listen");
    scratch.run(&format!("{SERVE} --set namesrvAddr=127.0.0.1")).exits(2, "HOST:PORT");
}

#[test]
fn a_name_that_clients_could_not_use_is_refused() {
    let scratch = Scratch::new();
    for (key, name) in
        [("brokerName", ""), ("brokerName", "a,b"), ("brokerClusterName", "c # ours")]
    {
        scratch
            .run(&format!("{SERVE} --name-listen 127.0.0.1:0 --set '{key}={name}'"))
            .exits(2, key);
    }
    assert!(!scratch.path("store").exists());
    Broker::start(&scratch, "brokerName=mq-1.example.org").stop();
}

#[test]
fn event_loops_and_the_background_run_where_they_are_placed() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    // Left to themselves, both keep off the first core.
    let first = (0..).find(|&core| allowed.is_set(core)).unwrap();
    let (_scratch, broker) = broker(&format!("reactorCpus={first} backgroundCpu={first}"));
    let tasks = format!("/proc/{}/task", broker.process.pid().as_raw_nonzero());
    for name in ["ring-serve-0", "ring-dispatch"] {
        eventually(|| {
            fs::read_dir(&tasks).unwrap().flatten().any(|task| {
                let status = fs::read_to_string(task.path().join("status")).unwrap_or_default();
                status.starts_with(&format!("Name:\t{name}\n"))
                    && status.contains(&format!("Cpus_allowed_list:\t{first}\n"))
            })
        });
    }
}
