use std::io::Write;
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::admin::topic;
use crate::consuming::offset_request;
use crate::server::{Broker, eventually};
use crate::support::{PROGRAM, Ran, Scratch, skip};
use crate::wire::{Frame, TIMEOUT, held_pull, pull, request, send};

/// Stands in for a NameServer or a Java master.
struct Peer {
    address: String,
    requests: Receiver<Frame>,
}

impl Peer {
    fn answering(answer: impl FnMut(&Frame) -> Frame + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, (sender, requests)) =
            (listener.local_addr().unwrap().to_string(), mpsc::channel());
        let answer = Arc::new(Mutex::new(answer));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (sender, answer) = (sender.clone(), Arc::clone(&answer));
                std::thread::spawn(move || {
                    while let Ok(asked) = Frame::read(&mut stream) {
                        let reply = answer.lock().unwrap()(&asked);
                        let reply = Frame { opaque: asked.opaque, flag: 1, ..reply };
                        let _ = (sender.send(asked), stream.write_all(&reply.bytes()));
                    }
                });
            }
        });
        Self { address, requests }
    }

    /// Agrees to everything, and tells slaves of `master`, or of the last one that registered.
    fn name_server(mut master: Value) -> Self {
        Self::answering(move |Frame { code, fields, .. }| {
            if *code == 103 && fields["brokerId"] == "0" {
                master = json!({"masterAddr": fields["brokerAddr"], "haServerAddr": fields["haServerAddr"]});
            }
            request(0, master.clone())
        })
    }

    fn until(&self, is_it: impl Fn(&Frame) -> bool) -> Frame {
        std::iter::repeat_with(|| self.requests.recv_timeout(TIMEOUT).unwrap()).find(is_it).unwrap()
    }
}

fn topics(registration: &Frame) -> Value {
    registration.json()["topicConfigSerializeWrapper"]["topicConfigTable"].take()
}

#[test]
fn the_broker_keeps_every_name_server_told() {
    let (scratch, servers) = (Scratch::new(), [json!({}), json!({})].map(Peer::name_server));
    scratch.write("acl.toml", "[self]\nsecret = 's'\nadmin = true");
    let (first, second) = (&servers[0].address, &servers[1].address);
    let broker = Broker::start(
        &scratch,
        &format!("namesrvAddr={first};{second} aclFile=acl.toml innerAccessKey=self brokerId=3"),
    );
    assert!(broker.addresses["name_server"].is_null());
    let (address, mut client) = (broker.address("broker").to_owned(), broker.client());
    client.ok(send("sent", 0, "").signed("self", "s"));
    client.ok(topic("made", 3, 3, 6).signed("self", "s"));
    broker.stop();
    for server in servers {
        let mut told = server.until(|told| topics(told).get("made").is_some());
        assert_eq!((&told.fields["brokerAddr"], &*told.fields["brokerId"]), (&address, "0"));
        assert_eq!(
            (&topics(&told)["sent"]["readQueueNums"], &topics(&told)["TBW102"]["perm"]),
            (&json!(4), &json!(7))
        );
        assert_eq!(
            told.number("bodyCrc32"),
            i64::from(libdeflater::crc32(&told.body) & 0x7FFF_FFFF)
        );
        let signature = told.fields.remove("Signature").unwrap();
        assert_eq!(told.signed("self", "s").fields["Signature"], signature);
        server.until(|told| told.code == 104);
    }
}

#[test]
fn a_slave_finds_its_master_serves_reads_and_takes_over() {
    let (names, here, there) = (Peer::name_server(json!({})), Scratch::new(), Scratch::new());
    let common =
        format!("namesrvAddr={} 'messageDelayLevel=10ms 1h' slaveTimeout=60s", names.address);
    let master = Broker::start(&here, &format!("{common} brokerRole=SYNC_MASTER haListenPort=0"));
    let mut client = master.client();
    assert_eq!(client.call(send("t", 0, "alone")).is(11, "").number("queueOffset"), 0);
    let back = || request(36, json!({"group": "g", "offset": 0, "delayLevel": 2}));
    client.call(back()).is(1, "no slave");

    let slave = Broker::start(&there, &format!("{common} brokerRole=SLAVE"));
    names.until(|told| told.fields["brokerId"] == "1");
    eventually(|| master.metric("replication_peers") == Some(1.0));
    client.ok(send("t", 0, "now").properties(&[("DELAY", "1")]));
    client.ok(held_pull("t", 1));
    client.ok(send("t", 0, "later").properties(&[("DELAY", "2")]));
    client.ok(topic("empty", 5, 5, 6));
    client.ok(offset_request(15, "t").with(json!({"commitOffset": 1})));

    let mut reader = slave.client();
    eventually(|| reader.ok(offset_request(14, "t")).number("offset") == 1);
    eventually(|| reader.call(request(351, json!({"topic": "empty"}))).code == 0);
    eventually(|| slave.metric(r#"delayed_messages{level="1"}"#) == Some(0.0));
    assert_eq!(reader.ok(pull("t", 0)).bodies(), ["alone", "now"]);
    assert_eq!(reader.call(pull("t", 9)).is(19, "").number("nextBeginOffset"), 9);
    for refused in [send("t", 0, ""), back(), topic("u", 1, 1, 6)] {
        reader.call(refused).is(2, "slave");
    }
    assert!(slave.http("/health").starts_with("HTTP/1.1 200"));
    assert!(
        [&master, &slave].iter().all(|it| it.http("/metrics").contains("replica_lag_bytes{peer="))
    );

    master.kill();
    slave.stop();
    let promoted = Broker::start(&there, "messageDelayLevel=10ms");
    assert_eq!(promoted.client().ok(held_pull("t", 2)).bodies(), ["later"]);
}

#[test]
fn a_java_masters_offsets_are_taken_once_the_log_behind_them_is_here() {
    let scratch = Scratch::new();
    scratch.feed("put master -t t", "one").ok();
    let end = scratch.run("stat master --json").objects()[0]["log_end"].as_u64().unwrap();
    let log = std::fs::read(scratch.path("master/commitlog/00000000000000000000")).unwrap();
    let chunk = |len: usize| [&[0; 8][..], &(len as u32).to_be_bytes(), &log[..len]].concat();
    let master = Peer::answering(move |asked| {
        let body = match asked.code {
            21 => json!({"topicConfigTable": {"empty": {"topicName": "empty"}}}),
            28 => json!({"table": {"commitLogMaxOffset": end.to_string()}}),
            43 => json!({"offsetTable": {"t@g": {"0": 1}}}),
            45 => json!({"offsetTable": {"1": 1}}),
            _ => json!({}),
        };
        request(0, json!({})).body(body.to_string())
    });
    let port = TcpListener::bind("127.0.0.1:0").unwrap();
    let names = Peer::name_server(
        json!({"masterAddr": master.address, "haServerAddr": port.local_addr().unwrap()}),
    );
    let slave = Broker::start(&scratch, &format!("namesrvAddr={} brokerRole=SLAVE", names.address));
    let mut stream = port.accept().unwrap().0;
    stream.write_all(&chunk(0)).unwrap();

    let round = || [(); 5].map(|()| master.until(|_| true).code);
    assert_eq!(round(), [21, 201, 43, 45, 28]);
    let mut client = slave.client();
    client.ok(request(351, json!({"topic": "empty"})));
    let mut offsets =
        || [43, 45].map(|code| client.ok(request(code, json!({}))).json()["offsetTable"].take());
    assert_eq!(offsets(), [json!({}), json!({})]);
    stream.write_all(&chunk(end as usize)).unwrap();
    eventually(|| offsets() == [json!({"t@g": {"0": 1}}), json!({"1": 1})]);
}

/// In a network of its own, whose only device is loopback, with a second address on it.
#[test]
fn beyond_loopback_only_listed_peers_may_follow() {
    let script = r#"ip link set lo up; ip address add 192.0.2.1/32 dev lo
        "$0" serve slave --listen 192.0.2.1:10911 --set allowAnyone=true --set brokerRole=SLAVE \
            --set haMasterAddress=192.0.2.1:10912 -c small.conf &
        trap 'kill $!; wait' EXIT
        echo one | "$0" put master -t t --set brokerRole=SYNC_MASTER --set haListenPort=10912 \
            --set "haAllowedPeers=$1" --set "slaveTimeout=$2" -c small.conf"#;
    let isolated = || {
        let mut command = Command::new("unshare");
        command.args(["-rn", "sh", "-ec"]);
        command
    };
    if !isolated().arg("ip link").output().is_ok_and(|it| it.status.success()) {
        return skip("this user cannot make a network namespace, or `ip` is missing");
    }
    for (peers, patience, status) in
        [("192.0.2.1", "60s", 0), ("192.0.2.2", "2s", 1), ("", "2s", 1)]
    {
        let scratch = Scratch::new();
        let mut command = isolated();
        command.args([script, PROGRAM, peers, patience]).current_dir(scratch.path(""));
        Ran(command.output().unwrap()).exits(status, if status == 0 { "" } else { "slave" });
        assert_eq!(scratch.run("get slave -t t").text(), if status == 0 { "one\n" } else { "" });
    }
}
