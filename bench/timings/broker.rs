//! The broker's start, the requests behind `mqadmin`, and the metrics page.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::shape::{Sample, Shape};
use crate::table::{ROUNDS, Table, timed};
use crate::wire::{self, Client, Frame};
use crate::{PROGRAM, commands};

/// Dropping it kills it.
pub struct Broker {
    process: Child,
    addresses: Value,
}

impl Broker {
    /// Returns once it has answered a request.
    pub fn start(dir: &Path) -> Result<Self> {
        let mut command = Command::new(PROGRAM);
        command.arg("serve").arg(dir).args(["--log", "warn"]).stdout(Stdio::piped());
        command.args(["--listen", "127.0.0.1:0", "--name-listen", "127.0.0.1:0"]);
        let mut broker = Self { process: command.spawn()?, addresses: Value::Null };
        let mut lines = BufReader::new(broker.process.stdout.take().expect("it is piped")).lines();
        broker.addresses = serde_json::from_str(&lines.next().context("it did not start")??)?;
        ask(&mut broker.client(), wire::request(106, json!({})))?;
        Ok(broker)
    }

    pub fn address(&self, name: &str) -> &str {
        self.addresses[name].as_str().expect("the broker names its addresses")
    }

    fn client(&self) -> Client {
        Client::connect(self.address("broker"))
    }

    fn http(&self, path: &str) -> Result<()> {
        let mut stream = TcpStream::connect(self.address("metrics"))?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        let response = io::read_to_string(stream)?;
        ensure!(response.starts_with("HTTP/1.0 200"), "{response}");
        Ok(())
    }

    fn peak_kibibytes(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).ok()?;
        status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
    }

    fn stop(mut self) -> Result<(Duration, Option<u64>)> {
        let peak = self.peak_kibibytes();
        kill_process(Pid::from_child(&self.process), Signal::TERM)?;
        let (time, status) = timed(|| self.process.wait())?;
        ensure!(status.success(), "the broker ended with {status}");
        Ok((time, peak))
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn ask(client: &mut Client, request: Frame) -> Result<()> {
    let reply = client.call(request);
    ensure!(reply.code == 0, "code {}: {}", reply.code, reply.remark);
    Ok(())
}

/// A request with every field that those which are timed look for.
fn request(code: i64, sample: &Sample) -> Frame {
    let Sample { topic, queue, offset, key, id, stored_ms, group } = sample;
    let fields = json!({
        "topic": topic, "queueId": queue, "queueOffset": offset, "key": key,
        "timestamp": stored_ms, "consumerGroup": group, "group": group,
    });
    let request = wire::pull(topic, 0).with(fields);
    match code {
        33 => Frame { code, ..request.with(json!({ "offset": id.log_offset.0 })) },
        _ => Frame { code, ..request },
    }
}

pub fn time(table: &mut Table, shape: &Shape) -> Result<()> {
    let send = |round| {
        let Sample { topic, queue, .. } = shape.sample(round);
        wire::send(topic, (*queue).into(), "a message")
    };
    table.measure("`serve`, until it answers", ROUNDS, |_| {
        let (time, broker) = timed(|| Broker::start(&shape.dir))?;
        Ok((time, broker.stop()?.1))
    })?;
    table.measure("`serve` after a kill", ROUNDS, |round| {
        ask(&mut Broker::start(&shape.dir)?.client(), send(round))?;
        let (time, broker) = timed(|| Broker::start(&shape.dir))?;
        Ok((time, broker.peak_kibibytes()))
    })?;

    let broker = Broker::start(&shape.dir)?;
    let mut connection = broker.client();
    let client = &mut connection;
    table.time("A send", |round| ask(client, send(round)))?;
    table.measure("`get -n 1` beside the broker", ROUNDS, |round| {
        commands::run(shape.beside(), &format!("get store -t {} -n 1", shape.sample(round).topic))
    })?;
    let requests = [
        ("A pull of 32", 11),
        ("`topicRoute`", 105),
        ("`topicList`", 206),
        ("`topicStatus`", 202),
        ("`consumerProgress`", 208),
        ("A topic's groups", 300),
        ("`queryMsgByKey`", 12),
        ("`queryMsgById`", 33),
        ("`resetOffsetByTime`", 222),
        ("`brokerStatus`", 28),
        ("`getBrokerConfig`", 26),
        ("All topics, for a slave", 21),
        ("All groups, for a slave", 201),
        ("All offsets, for a slave", 43),
    ];
    for (row, (name, code)) in requests.into_iter().enumerate() {
        let sample = |round| shape.sample((40 + row) * ROUNDS + round);
        table.time(name, |round| ask(client, request(code, sample(round))))?;
    }
    let change = |code, round: usize| {
        let name = format!("made-{round}");
        let fields = json!({
            "topic": name, "groupName": name, "readQueueNums": 8, "writeQueueNums": 8, "perm": 6,
        });
        let body = if code == 200 { json!({ "groupName": name }).to_string() } else { "".into() };
        wire::request(code, fields).body(body)
    };
    for (update_name, update, delete_name, delete) in [
        ("`updateTopic`", 17, "`deleteTopic`", 215),
        ("`updateSubGroup`", 200, "`deleteSubGroup`", 207),
    ] {
        table.time(update_name, |round| ask(client, change(update, round)))?;
        table.time_part(delete_name, ROUNDS, |round| {
            ask(client, change(update, round))?;
            timed(|| ask(client, change(delete, round)))
        })?;
    }
    table.time("`/health`", |_| broker.http("/health"))?;
    table.time("`/metrics`", |_| broker.http("/metrics"))?;
    drop(connection);
    let stopped = broker.stop()?;
    table.measure("Stopping after all that", 1, |_| Ok(stopped))
}
