//! A producer in a process of its own, so that it can be killed, and what it has been promised.

use std::io::{BufRead, BufReader, Lines};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread;

use ringstore::{Error, Store};

use crate::given;
use crate::workload::{ASYNC, QUEUES, audit, end_of_queue, message, settings};

/// How many messages of each queue a producer was told are stored.
#[derive(Clone, Copy, Debug, Default)]
pub struct Promised {
    pub acknowledged: [u64; QUEUES as usize],
    pub durable: [u64; QUEUES as usize],
}

/// Asserts that `store` is sound and has at least `counts` messages.
#[track_caller]
pub fn assert_holds(store: ringstore::Result<Store>, counts: [u64; QUEUES as usize]) {
    let found = audit(&store.unwrap());
    assert!(
        found.iter().zip(counts).all(|pair| *pair.0 >= pair.1),
        "{found:?} of {counts:?} are left"
    );
}

/// Queue 0 gets blocking puts, and queue 1 many at a time.
fn produce(store: &Store, queue: u32, acks_early: bool) -> ringstore::Result<()> {
    let (run, mut next) = (given("PRODUCER_RUN"), end_of_queue(store, queue));
    // What recovery has served must not be lost either.
    println!("durable {queue} {next}");
    for round in 1.. {
        if queue == 0 {
            store.put(&message(queue, next, run))?;
            next += 1;
        } else {
            let offsets = next..next + 1 + round * 7 % 40;
            next = offsets.end;
            let puts: Vec<_> =
                offsets.map(|at| store.put_async(&message(queue, at, run))).collect();
            puts.into_iter().try_for_each(|put| put.wait().map(drop))?;
        }
        println!("acknowledged {queue} {next}");
        if acks_early && round % 16 == 0 {
            store.flush()?;
        }
        if !acks_early || round % 16 == 0 {
            println!("durable {queue} {next}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "the other rigs run this as their child process"]
fn child() {
    let pairs: String = given("PRODUCER_SETTINGS");
    println!();
    let store = match Store::open(given::<PathBuf>("PRODUCER_DIR"), settings(&pairs)) {
        Ok(store) => store,
        Err(error) => return println!("refused {error}"),
    };
    println!("opened {}", store.io_path());
    for queue in 0..QUEUES {
        let (store, acks_early) = (store.clone(), pairs.contains(ASYNC));
        thread::spawn(move || match produce(&store, queue, acks_early).unwrap_err() {
            Error::DiskFull => println!("stopped for lack of space"),
            error => println!("stopped by {error}"),
        });
    }
    // Each line asks for one more put. With the parent gone, the input ends and so do we.
    for _ in std::io::stdin().lines() {
        println!("retried {:?}", store.put(&ringstore::Message::new("retry", 0, "x")));
    }
    std::process::exit(0);
}

pub struct Producer {
    pub process: Child,
    output: Lines<BufReader<ChildStdout>>,
    promised: Promised,
}

impl Producer {
    pub fn start(dir: &Path, pairs: &str, run: u32) -> Self {
        Self::start_under("env", dir, pairs, run)
    }

    /// `wrapper` is a command that replaces itself with its arguments.
    pub fn start_under(wrapper: &str, dir: &Path, pairs: &str, run: u32) -> Self {
        let mut words = wrapper.split(' ');
        let mut process = (Command::new(words.next().unwrap()).args(words))
            .arg(std::env::current_exe().unwrap())
            .args(["--ignored", "--exact", "--nocapture", "producer::child"])
            .env("PRODUCER_DIR", dir)
            .env("PRODUCER_SETTINGS", pairs)
            .env("PRODUCER_RUN", run.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output, promised: Promised::default() }
    }

    fn next_line(&mut self) -> Option<String> {
        let line = self.output.next()?.unwrap();
        if let [kind @ ("acknowledged" | "durable"), queue, count] =
            line.split(' ').collect::<Vec<_>>()[..]
        {
            let (queue, count): (usize, _) = (queue.parse().unwrap(), count.parse().unwrap());
            self.promised.acknowledged[queue] = count;
            if kind == "durable" {
                self.promised.durable[queue] = count;
            }
        }
        Some(line)
    }

    /// The next line that starts with one of `words`, or `None` if the producer ends first.
    pub fn until(&mut self, words: &[&str]) -> Option<String> {
        std::iter::from_fn(|| self.next_line())
            .find(|line| words.iter().any(|word| line.starts_with(word)))
    }

    pub fn await_acknowledgements(&mut self, count: u32) {
        for _ in 0..count {
            let line = self.until(&["acknowledged", "stopped", "refused"]).unwrap();
            assert!(line.starts_with("acknowledged"), "{line}");
        }
    }

    /// Kills it. Only the loss of its file system may have ended it before, with `SIGBUS`.
    pub fn kill(mut self) -> Promised {
        self.process.kill().unwrap();
        while self.next_line().is_some() {}
        let status = self.process.wait().unwrap();
        assert!(matches!(status.signal(), Some(libc::SIGKILL | libc::SIGBUS)), "{status}");
        self.promised
    }
}
