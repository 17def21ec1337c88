use std::io::{Read, Write};

use serde_json::json;

use crate::server::{Broker, SERVE, eventually};
use crate::support::Scratch;
use crate::wire::{Frame, framed, heartbeat, pull, request, send};

const ACCOUNTS: &str = r#"
[root]
secret = "root-secret"
admin = true

[app]
secret = "app-secret"
publish = ["orders", "audit-*"]
subscribe = ["orders"]
groups = ["g"]

[stranger]
secret = "stranger-secret"
publish = ["elsewhere"]
subscribe = ["elsewhere"]
groups = ["elsewhere"]

[wide]
secret = "wide-secret"
publish = ["*"]
subscribe = ["*"]
"#;

fn guarded(accounts: &str) -> (Scratch, Broker) {
    let scratch = Scratch::new();
    scratch.write("acl.toml", accounts);
    let broker = Broker::start(&scratch, "aclFile=acl.toml aclEnable=true");
    (scratch, broker)
}

fn by(name: &str, request: Frame) -> Frame {
    request.signed(name, &format!("{name}-secret"))
}

/// A request with all that any code could want, about topic `orders` and group `g`.
fn anything(code: i64) -> Frame {
    let subscription = json!({"topic": "orders"});
    let body = json!({
        "clientID": "c", "clientId": "c", "consumerGroup": "g", "subscriptionData": subscription,
        "consumerDataSet": [{"groupName": "g", "subscriptionDataSet": [subscription]}],
    });
    let fields = json!({"b": "orders", "group": "g", "offset": 0, "commitOffset": 0});
    Frame { code, ..pull("orders", 0).with(fields).body(body.to_string()) }
}

#[test]
fn every_request_is_refused_without_the_right_to_it() {
    let (_scratch, broker) = guarded(ACCOUNTS);
    let mut client = broker.client();
    client.ok(by("app", send("orders", 0, "")));
    let codes = (0..1100).chain(2000..3100).chain(5000..5100).chain(200_000..200_200);
    let is_answered = |code: &i64| client.call(by("root", request(*code, json!({})))).code != 3;
    let answered = Vec::from_iter(codes.filter(is_answered));
    assert!(answered.len() >= 46, "{answered:?}");
    for code in answered {
        client.call(anything(code)).is(16, "needs an access key");
        client.call(anything(code).with(json!({"AccessKey": "root"}))).is(16, "is wrong");
        client.call(anything(code).signed("root", "app-secret")).is(16, "is wrong");
        client.call(anything(code).signed("nobody", "")).is(16, "is wrong");
        client.call(by("root", anything(code)).with(json!({"queueId": 1}))).is(16, "is wrong");
        client.call(by("root", anything(code)).body("{}")).is(16, "is wrong");
        client.call(by("stranger", anything(code))).is(16, "may not");
    }
    let settings = client.ok(by("root", request(26, json!({})))).text();
    let everything = [settings, broker.http("/metrics"), broker.stop().stderr()].concat();
    assert!(everything.contains("aclFile") && !everything.contains("-secret"));
}

#[test]
fn a_signed_field_may_be_repeated_but_not_changed() {
    let (_scratch, broker) = guarded(ACCOUNTS);
    let signed = by("app", request(30, json!({"topic": "orders", "queueId": 0})));
    broker.client().ok(by("app", send("orders", 0, "")));
    for (first, code) in [("orders", 0), ("audit-1", 16)] {
        let mut entries = Vec::new();
        let fields = signed.fields.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in [("topic", first)].into_iter().chain(fields) {
            entries.extend((name.len() as u16).to_be_bytes().iter().chain(name.as_bytes()));
            entries.extend((value.len() as u32).to_be_bytes().iter().chain(value.as_bytes()));
        }
        // The code, and zeros for the language, version, opaque, flag and remark.
        let header = [&[0, 30][..], &[0; 15], &(entries.len() as u32).to_be_bytes(), &entries];
        let (mut client, mut reply) = (broker.client(), [0; 10]);
        client.stream.write_all(&framed(1, &header.concat(), b"")).unwrap();
        client.stream.read_exact(&mut reply).unwrap();
        assert_eq!(reply[8..], [0, code]);
    }
}

#[test]
fn requests_that_come_together_are_each_judged_alone() {
    let (_scratch, broker) = guarded(ACCOUNTS);
    let (mut client, mut bytes, mut stored) = (broker.client(), Vec::new(), Vec::new());
    let codes = Vec::from_iter((0..23).map(|opaque| {
        let body = format!("{opaque} ").repeat(100 + opaque as usize);
        let plain = send("orders", 0, body.clone());
        let (request, code) = match opaque % 7 {
            1 => (by("app", plain).body(body.replace(' ', "!")), 16),
            3 => (by("stranger", plain), 16),
            4 => (plain, 16),
            5 => (by("root", plain), 0),
            _ => (by("app", plain), 0),
        };
        bytes.extend(Frame { opaque: 100 + opaque, ..request }.bytes());
        stored.extend((code == 0).then_some(body));
        code
    }));
    client.stream.write_all(&bytes).unwrap();
    assert_eq!(Vec::from_iter((100..123).map(|opaque| client.reply(opaque).code)), codes);
    assert_eq!(client.ok(by("app", pull("orders", 0))).bodies(), stored);
}

#[test]
fn rights_go_by_topic_and_group() {
    let (_scratch, broker) = guarded(ACCOUNTS);
    let mut client = broker.client();
    client.ok(by("app", send("audit-1", 0, "private")));
    client.ok(by("app", send("orders", 0, "")));
    client.ok(by("app", request(105, json!({"topic": "TBW102"}))));
    client.ok(by("app", heartbeat("c", "g", json!({"topic": "orders"}))));
    let offset = client.ok(by("app", pull("orders", 0))).records()[0].log_offset;
    let back = |offset: i64| request(36, json!({"group": "g", "offset": offset}));
    client.ok(by("app", back(offset)));
    client.call(by("app", pull("%RETRY%g", 0))).is(19, "");
    for refused in [
        send("orders2", 0, ""),
        send("%RETRY%other", 0, ""),
        pull("audit-1", 0),
        pull("orders", 0).with(json!({"consumerGroup": "other"})),
        heartbeat("c", "g", json!({"topic": "audit-1"})),
        request(33, json!({"offset": 0})),
        back(0),
        request(215, json!({"topic": "orders"})),
    ] {
        client.call(by("app", refused)).is(16, "may not");
    }
    assert!(!client.call(by("app", back(0))).remark.contains("audit"));
    client.ok(by("wide", request(33, json!({"offset": 0}))));
    for topic in ["%RETRY%g", "%DLQ%g", "SCHEDULE_TOPIC_XXXX"] {
        client.call(by("wide", request(12, json!({"topic": topic, "key": "k"})))).is(16, "may not");
    }
}

#[test]
fn the_file_is_reloaded_and_a_bad_one_changes_nothing() {
    let (scratch, broker) = guarded(ACCOUNTS);
    let mut client = broker.client();
    client.ok(by("app", send("orders", 0, "")));
    scratch.write(
        "acl.toml",
        "\u{feff}\r\n[ app ]  \r\n Secret = 'new-secret'\r\n\r\nPUBLISH = ' orders '\r\n",
    );
    eventually(|| client.call(by("app", send("orders", 0, ""))).code == 16);
    let renewed = || send("orders", 0, "").signed("app", "new-secret");
    client.ok(renewed());
    scratch.write("acl.toml", "[app]\nsecret = newer-secret");
    std::thread::sleep(std::time::Duration::from_millis(2500));
    client.ok(renewed());
    assert!(!broker.stop().stderr().contains("-secret"));
}

#[test]
fn a_bad_file_is_named_without_its_secrets() {
    let scratch = Scratch::new();
    for (accounts, reason) in [
        ("", "no account"),
        ("[a]\nsecret = hunter2", "line 2"),
        ("[a]\nsecret = \"hunter2", "line 2"),
        ("[a]\nsecret = 222222", "in quotes"),
        ("secret = 'hunter2'", "heading"),
        ("[a]\nsecret = 'x'\nhunter2 = 1", "other than"),
        ("[a]\nsecret = 'x'\nSECRET = 'hunter2'", "twice"),
        ("[a]\nsecret = 'x'\n[a]\nsecret = 'hunter2'", "line 3"),
        ("[a]\nsecret = 'x'\nadmin = 'no'", "true or false"),
        ("[a]\nsecret = 'x'\npublish = ['a,b']", "publish must list"),
    ] {
        scratch.write("acl.toml", accounts);
        let said =
            scratch.run(&format!("{SERVE} --set aclFile=acl.toml")).exits(2, reason).stderr();
        assert!(!said.contains("hunter2") && !said.contains("222222"), "{said}");
    }
    scratch.run(&format!("{SERVE} --set aclFile=missing")).exits(2, "No such file");
    scratch.run(&format!("{SERVE} --set innerAccessKey=a")).exits(2, "no account");
    assert!(!scratch.path("store").exists());
}

/// Each of these is refused before anything is bound.
#[test]
fn beyond_loopback_it_must_be_told_who_may_connect() {
    let scratch = Scratch::new();
    for arguments in [
        "--listen 0.0.0.0:0",
        "--set bindAddress=::",
        "--listen 127.0.0.1:0 --name-listen 0.0.0.0:0",
    ] {
        scratch.run(&format!("serve store {arguments}")).exits(2, "allowAnyone=true");
    }
    scratch.run("serve store --listen 0.0.0.0:0 --set allowAnyone=true").exits(2, "brokerIP1");
    scratch.run(&format!("{SERVE} --set brokerIP1=192.0.2.1")).exits(2, "bindAddress");
    scratch
        .run(&format!("{SERVE} --name-listen 127.0.0.1:0 --set aclEnable=true"))
        .exits(2, "aclFile");
    assert!(!scratch.path("store").exists());
}
