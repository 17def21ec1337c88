//! The load generator. It allocates and formats nothing for a put, and starts no task for one.

mod cap;
mod crew;
mod payload;
mod producer;
mod runtime;
mod schedule;
mod target;
#[cfg(test)]
mod tests;

use std::io;
use std::time::Duration;

use anyhow::Result;
use ringstore::{Reactor, Store};

pub use self::cap::DiskCap;
pub use self::crew::Crew;
pub use self::payload::{Keys, Payloads, fingerprint, scatter};
use self::producer::Producer;
pub use self::producer::{Cargo, Order, Target};
pub use self::schedule::{Extent, Schedule, Setback};
use self::target::StoreTarget;
use super::meter::Meter;
use super::options::{Cores, Options};

/// Puts share a reading of the clock while their records add up to less than this.
const STRIDE_BYTES: u64 = 32 << 10;
const STRIDE_PUTS_MAX: u64 = 32;

pub struct Load<'a> {
    pub store: &'a Store,
    pub options: &'a Options,
    pub payloads: &'a Payloads,
    pub topic: &'static str,
    pub producers: u64,
    pub cap: Option<&'a DiskCap>,
}

/// What producers with these options run on.
pub fn runtime_name(options: &Options) -> &'static str {
    if options.blocking { "threads" } else { runtime::name() }
}

impl Load<'_> {
    /// Makes the puts of `schedule` and waits for them. Returns the producers' CPU time per core.
    pub fn run(&self, schedule: &Schedule, meter: &Meter) -> Result<Duration> {
        let options = self.options;
        let cores = match &options.producer_cpus {
            // They commit by themselves, and are slower away from the core that takes interrupts.
            Cores::Auto if options.blocking => &Cores::Any,
            cores => cores,
        };
        let team = Team { crew: Crew::on(cores, self.store), options, producers: self.producers };
        let reactor = || Ok(options.own_reactor.then(|| self.store.reactor()).transpose()?);
        team.run(schedule, meter, |_| Ok(StoreTarget::new(self)), reactor)
    }
}

/// Producers for any target.
pub struct Team<'a> {
    pub crew: Crew,
    pub options: &'a Options,
    pub producers: u64,
}

impl Team<'_> {
    /// As [`Load::run`]. `target` is called for each producer and `reactor` for each event loop, on
    /// their threads.
    pub fn run<T: Target>(
        &self,
        schedule: &Schedule,
        meter: &Meter,
        target: impl Fn(u64) -> io::Result<T> + Sync,
        reactor: impl Fn() -> Result<Option<Reactor>> + Sync,
    ) -> Result<Duration> {
        let Self { crew, options, producers } = self;
        if options.blocking {
            return crew.run("producer", *producers, |index| {
                producer::run_blocking(target(index)?, schedule, meter.recorder());
                Ok(())
            });
        }
        let threads = crew.event_loops().min(*producers);
        let stride = STRIDE_BYTES / (options.record_bytes() * options.batch);
        let (in_flight, stride) = (options.in_flight(), stride.clamp(1, STRIDE_PUTS_MAX));
        crew.run("producer", threads, |thread| {
            let producer = |index| {
                Ok(Producer::new(target(index)?, schedule, meter.recorder(), in_flight, stride))
            };
            let share = (thread..*producers).step_by(threads as usize);
            Ok(runtime::run(share.map(producer), reactor()?, options.tick)?)
        })
    }
}
