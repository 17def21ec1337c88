//! The store as a `SYNC_MASTER`, with a slave in this process.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use ringstore::{BrokerRole, Settings, Store};

use crate::forms::call;
use crate::shape::Shape;
use crate::table::{ROUNDS, Table, timed};

const PATIENCE: Duration = Duration::from_secs(600);

fn wait_until(is_done: impl Fn() -> bool) -> Result<()> {
    let start = Instant::now();
    while !is_done() {
        ensure!(start.elapsed() < PATIENCE, "the slave is stuck");
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

pub fn time(table: &mut Table, shape: &Shape) -> Result<()> {
    let names @ [copy, put, status, join] = [
        "`open` as an empty slave, until it has the log",
        "`put`, with a slave to wait for",
        "`replication`, with a slave",
        "`set_master_address` and `wait_for_slaves`",
    ];
    if !names.iter().any(|name| table.wants(name)) {
        return Ok(());
    }
    let settings = Settings::new().role(BrokerRole::SyncMaster).ha_listen_port(0);
    let master = Store::open(&shape.dir, settings)?;
    let address =
        master.replication().listen_address.context("the master has no port")?.to_string();
    let dir = shape.beside().join("slave");
    let open_slave = || Store::open(&dir, Settings::new().role(BrokerRole::Slave));
    let follow = |slave: &Store| {
        slave.set_master_address(&address)?;
        ensure!(master.wait_for_slaves(), "the slave did not connect");
        Ok(())
    };

    let (time, slave) = timed(|| {
        let (slave, end) = (open_slave()?, master.metrics().visible);
        follow(&slave)?;
        wait_until(|| slave.metrics().dispatched >= end).map(|()| slave)
    })?;
    table.measure(copy, 1, |_| Ok((time, None)))?;
    table.time_forms(put, ROUNDS, |form, round| {
        call!(form, put / put_async, &master, &shape.sample(round).message())
    })?;
    table.time(status, |_| anyhow::Ok(master.replication()))?;
    slave.close()?;
    table.time_part(join, ROUNDS, |_| {
        wait_until(|| master.replication().slaves.is_empty())?;
        let slave = open_slave()?;
        timed(|| follow(&slave))
    })?;
    master.close()?;
    Ok(fs::remove_dir_all(&dir)?)
}
