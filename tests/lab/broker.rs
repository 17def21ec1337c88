//! `bench --broker` on `ringstore serve`, also through a relay that makes it misbehave.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::thread;

use serde_json::{Value, json};

use crate::support::{Lab, number};

const SEND: i64 = 310;
const PULL: i64 = 11;
const DELETE_TOPIC: i64 = 215;
const SECRET: &str = "a-secret-that-shows-nowhere";

struct Served {
    broker: Child,
    address: String,
    lab: Lab,
}

impl Served {
    fn new() -> Self {
        Self::in_lab(Lab::new(), "")
    }

    fn in_lab(lab: Lab, settings: &str) -> Self {
        let line = format!(
            "serve store --listen 127.0.0.1:0 --name-listen 127.0.0.1:0 --log error \
             --set maxHashSlotNum=1000 --set mappedFileSizeCommitLog=16MiB {settings}"
        );
        let mut broker = lab.command(&line).stdout(Stdio::piped()).spawn().unwrap();
        let ready = BufReader::new(broker.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let address =
            serde_json::from_str::<Value>(&ready).unwrap()["broker"].as_str().unwrap().into();
        Self { broker, address, lab }
    }

    fn result(&self, options: &str) -> Value {
        let line = format!("bench --json --broker {} {options}", self.address);
        serde_json::from_str(&self.lab.run(&line)).unwrap()
    }

    fn topics(&self) -> String {
        self.lab.run("stat store --json")
    }

    /// Runs `bench` through a relay. `meddle` gets each request's code and its number among those of
    /// that code on its connection.
    fn meddled(
        &self,
        status: i32,
        options: &str,
        meddle: fn(i64, u64) -> Fate,
    ) -> (String, String) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (own, address) = (listener.local_addr().unwrap(), self.address.clone());
        thread::spawn(move || {
            for client in listener.incoming() {
                let broker = TcpStream::connect(&address).unwrap();
                thread::spawn(move || relay(client?, broker, meddle));
            }
        });
        self.lab.ends(status, &format!("bench --json --broker {own} {options}"))
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.broker.kill();
        let _ = self.broker.wait();
    }
}

enum Fate {
    Passed,
    /// The relay answers with this code, and the broker never hears of it.
    Answered(i64),
    /// The broker serves it, and the reply gets this code.
    Recoded(i64),
    /// A byte in the middle of the reply's body changes.
    Spoilt,
    Cut,
}

fn read_frame(stream: &mut TcpStream) -> io::Result<(Value, Vec<u8>)> {
    let mut words = [[0; 4]; 2];
    stream.read_exact(words.as_flattened_mut())?;
    let [length, header_bytes] = words.map(|word| u32::from_be_bytes(word) as usize);
    let mut header = vec![0; length - 4];
    stream.read_exact(&mut header)?;
    let body = header.split_off(header_bytes);
    Ok((serde_json::from_slice(&header)?, body))
}

fn write_frame(stream: &mut TcpStream, (header, body): &(Value, Vec<u8>)) -> io::Result<()> {
    let header = header.to_string();
    let words =
        [4 + header.len() + body.len(), header.len()].map(|word| (word as u32).to_be_bytes());
    stream.write_all(&[words.as_flattened(), header.as_bytes(), body].concat())
}

fn relay(
    mut client: TcpStream,
    mut broker: TcpStream,
    meddle: fn(i64, u64) -> Fate,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut counts = std::collections::HashMap::new();
    loop {
        let request = read_frame(&mut client)?;
        let code = request.0["code"].as_i64().unwrap();
        let fate = meddle(code, *counts.entry(code).and_modify(|count| *count += 1).or_insert(1));
        let mut reply = match fate {
            Fate::Cut => return Ok(()),
            Fate::Answered(code) => {
                let (opaque, fields) = (&request.0["opaque"], json!({ "queueOffset": "0" }));
                (
                    json!({ "code": code, "flag": 1, "opaque": opaque, "remark": "meddled", "extFields": fields }),
                    vec![],
                )
            }
            _ => write_frame(&mut broker, &request).and_then(|()| read_frame(&mut broker))?,
        };
        let middle = reply.1.len() / 2;
        match fate {
            Fate::Recoded(code) => reply.0["code"] = code.into(),
            Fate::Spoilt => reply.1[middle] ^= 1,
            _ => {}
        }
        write_frame(&mut client, &reply)?;
    }
}

#[test]
fn every_shape_of_load_is_acknowledged_read_back_and_removed() {
    let served = Served::new();
    for options in [
        "--producers 3 --in-flight 16 --queues 5 --keys --size 0..3KiB",
        "--producers 3 --blocking --encoding binary",
        "--batch 7 --queues 2 --keys --tags 2",
        "--batch 7 --blocking --encoding binary",
        "--rate 20000 --producers 2",
    ] {
        let result = served.result(&format!("--messages 200 {options}"));
        let counts = ["messages", "verified_messages", "errors"].map(|name| number(&result[name]));
        assert_eq!(counts, [200.0, 200.0, 0.0], "{options}");
        assert_eq!([&result["flush"], &result["io_backend"]], ["sync", "remoting"]);
        assert_eq!(result["pacing"].is_object(), options.contains("--rate"));
    }
    assert_eq!(served.result("--messages 3 --size 3MiB")["verified_messages"], 3);
    assert_eq!(served.result("--messages 3 --no-check")["verified_messages"], 0);
    assert!(!served.topics().contains("ringstore-bench"), "{}", served.topics());
}

#[test]
fn consumers_get_what_they_subscribe_to() {
    let served = Served::in_lab(Lab::new(), "--set 'messageDelayLevel=1h 1s'");
    let backlog = "--workload backlog --messages 600 --queues 6 --consumers 2 --read-batch 32";
    for (options, pulled) in [
        ("", 600),
        ("--tags 4", 150),
        ("--read-queues 2 --warmup 1ms", 200),
        ("--writers 1 --writer-rate 500 --warmup 50ms", 600),
    ] {
        let result = served.result(&format!("{backlog} {options}"));
        assert_eq!([&result["messages"], &result["verified_messages"]], [pulled, 600], "{options}");
        assert_eq!(result["writers"].is_object(), options.contains("--writers"));
    }
    for options in ["--warmup 20ms --in-flight 4", "--tags 3", "--batch 4", "--delay 1s"] {
        let result = served
            .result(&format!("--workload tail --messages 60 --queues 4 --consumers 2 {options}"));
        assert_eq!(result["messages"], 60, "{options}");
        assert!(number(&result["verified_messages"]) >= 60.0);
        assert!(number(&result["end_to_end_us"]["max"]) > 0.0);
    }
    let line = format!("bench --broker {} --workload tail --delay 2s", served.address);
    assert!(served.lab.ends(1, &line).1.contains("none of the broker's levels"));
}

#[test]
fn sweeps_and_reports_work_as_on_a_store() {
    let served = Served::new();
    let line = format!("bench --broker {} --messages 50", served.address);
    assert!(served.lab.run(&line).contains("50 read back and checked"));
    let table = served.lab.run(&format!("{line} --sweep encoding=json,binary -o result.json"));
    assert!(table.contains("encoding=binary"), "{table}");
    served.lab.run("report result.json -o page.html");
    assert!(
        served
            .lab
            .read("page.html")
            .contains(&format!("ringstore bench --broker {}", served.address))
    );
}

#[test]
fn the_secret_comes_from_the_environment_and_goes_nowhere() {
    let lab = Lab::new();
    let accounts = format!(
        "[boss]\nsecret = {SECRET:?}\nadmin = true\n[user]\nsecret = {SECRET:?}\npublish = ['t']\nsubscribe = ['t']\ngroups = ['t']"
    );
    fs::write(lab.path("accounts.toml"), accounts).unwrap();
    let served = Served::in_lab(lab, "--set aclFile=accounts.toml");
    let bench = |secret: &str, options: &str| {
        let line = format!("bench --json --broker {} --messages 20 {options}", served.address);
        let output =
            served.lab.command(&line).env("RINGSTORE_SECRET_KEY", secret).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!text.contains(SECRET));
        (output.status.code().unwrap(), text)
    };
    for (secret, options, status, words) in [
        (SECRET, "--access-key boss --workload tail --batch 2", 0, "\"verified_messages\":20"),
        (SECRET, "--access-key user", 1, "needs --topic"),
        // The second run starts where the first ended.
        (SECRET, "--access-key user --topic t --encoding binary", 0, "\"verified_messages\":20"),
        (SECRET, "--access-key user --topic t", 0, "\"verified_messages\":20"),
        ("wrong", "--access-key boss", 1, "code 16"),
        ("", "--access-key boss", 2, "RINGSTORE_SECRET_KEY"),
    ] {
        let (ended, text) = bench(secret, options);
        assert!(ended == status && text.contains(words), "{options}: {ended}, {text}");
    }
}

#[test]
fn refused_and_unconfirmed_sends_count_as_errors_and_not_as_messages() {
    let served = Served::new();
    let (out, err) =
        served.meddled(1, "--messages 100 --queues 3", |code, number| match (code, number % 10) {
            (SEND, 1 | 2) => Fate::Answered(2),
            (SEND, 3) => Fate::Recoded(10),
            _ => Fate::Passed,
        });
    let result: Value = serde_json::from_str(&out).unwrap();
    let counts = ["messages", "errors", "verified_messages"].map(|name| number(&result[name]));
    assert_eq!(counts, [70.0, 30.0, 80.0]);
    assert!(err.contains("30 puts were refused, the first with: code 2: \"meddled\""), "{err}");
}

#[test]
fn a_broker_that_fails_or_cheats_is_found_out() {
    let served = Served::new();
    let ends = |status, words: &str, meddle| {
        let err = served.meddled(status, "--messages 9 --in-flight 1", meddle).1;
        assert!(err.contains(words), "{words}: {err}");
    };
    fn on(wanted: bool, fate: Fate) -> Fate {
        if wanted { fate } else { Fate::Passed }
    }
    ends(1, "1 puts failed, the first with: code 14", |code, _| {
        on(code == SEND, Fate::Answered(14))
    });
    ends(1, "closed the connection", |code, number| on((code, number) == (SEND, 5), Fate::Cut));
    ends(1, "not the message that was sent", |code, _| on(code == PULL, Fate::Spoilt));
    // The first send is acknowledged and lost, and the second is refused and stored.
    ends(1, "does not hold each of the 8 messages", |code, number| match (code, number) {
        (SEND, 1) => Fate::Answered(0),
        (SEND, 2) => Fate::Recoded(2),
        _ => Fate::Passed,
    });
    assert!(!served.topics().contains("ringstore-bench"));
    ends(0, "is left on the broker", |code, _| on(code == DELETE_TOPIC, Fate::Answered(16)));
    assert!(served.topics().contains("ringstore-bench"));
}

#[test]
fn a_connection_that_breaks_under_a_write_is_a_failure() {
    // It answers ahead and hangs up, so the client goes on writing and never reads the end.
    let reply = |opaque| {
        let header = json!({"code": 0, "flag": 1, "opaque": opaque, "extFields": {"offset": "0"}});
        let (header, len) = (header.to_string(), header.to_string().len() as u32);
        [&(len + 4).to_be_bytes(), &len.to_be_bytes(), header.as_bytes()].concat()
    };
    let replies = Vec::from_iter((1..=500).flat_map(reply));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("bench --broker {} --topic t --queues 501", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]).and_then(|_| stream.write_all(&replies));
            let _ = stream.shutdown(std::net::Shutdown::Write);
        }
    });
    let err = Lab::new().ends(1, &line).1;
    assert!(err.contains("request 30 to"), "{err}");
}

#[test]
fn what_a_client_cannot_do_is_refused_before_it_connects() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let (lab, broker) = (Lab::new(), format!("--broker {}", listener.local_addr().unwrap()));
    for (options, words) in [
        ("--flush async", "flushDiskType decides"),
        ("--max-disk 1GiB", "retention decides"),
        ("--own-reactor", "another process"),
        ("--workload backlog --cold", "page cache"),
        ("--workload restart", "append, tail or backlog"),
        ("--sweep writesInFlight=1,2", "give it to the broker"),
        ("--delay 1s", "needs --workload tail"),
        ("--size 1MiB --batch 16 --in-flight 1", "16 MiB"),
        ("somewhere --keep", "takes no directory"),
    ] {
        let err = lab.ends(2, &format!("bench {broker} {options}")).1;
        assert!(err.contains(words), "{options}: {err}");
    }
    assert!(lab.ends(2, "bench --tags 2").1.contains("--broker"));
    assert!(lab.ends(2, "bench --broker 10911").1.contains("HOST:PORT"));
    assert!(listener.accept().is_err() && lab.entries().is_empty());
}
