//! Every setting: its key, default, range and help, in one table.

mod broker;
mod broker_conf;
mod replication;
mod syntax;
mod table;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

pub use self::broker::BrokerSettings;
pub use self::replication::{BrokerRole, check_master_address};
use self::replication::{Endpoint, IpList, ROLES};
use self::syntax::{Address, Choice, Count, CpuList, Optional, Size, Span, Spans, Syntax};
use self::table::table;
use crate::error::{Error, Result};
use crate::format::compression::Codec;
use crate::format::message::Message;
use crate::format::record::{self, PREFIX_BYTES};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// RocketMQ holds file sizes in 32-bit integers.
const JAVA_INT_MAX: u64 = i32::MAX as u64;

/// What an acknowledgement survives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlushMode {
    /// `SYNC_FLUSH`: a killed process and a power cut. Readers see only durable messages.
    Sync,
    /// `ASYNC_FLUSH`: a killed process. A power cut loses at most a suffix of the log.
    Async,
}

/// How the log reaches the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoBackend {
    /// io_uring with `O_DIRECT`.
    UringDirect,
    /// io_uring through the page cache.
    UringBuffered,
    /// Plain system calls, with `O_DIRECT` where the file system has it.
    Pwrite,
    /// Copies into mapped segments and `msync`, as RocketMQ does.
    Mmap,
}

/// How a group of writes becomes durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncMethod {
    /// One `fdatasync` after the group's writes. With direct I/O on ext4 or XFS, a commit that is one
    /// write does both at once, with `RWF_DSYNC`, if it is small or a blocking put makes it.
    Fdatasync,
    /// One `fsync` after the group's writes.
    Fsync,
    /// `RWF_DSYNC` on every write.
    Dsync,
}

const SWITCH: Choice<bool> = Choice(&[("true", true), ("false", false)]);
const FLUSH_MODES: Choice<FlushMode> =
    Choice(&[("SYNC_FLUSH", FlushMode::Sync), ("ASYNC_FLUSH", FlushMode::Async)]);
const BACKENDS: Choice<IoBackend> = Choice(&[
    ("uring-direct", IoBackend::UringDirect),
    ("uring-buffered", IoBackend::UringBuffered),
    ("pwrite", IoBackend::Pwrite),
    ("mmap", IoBackend::Mmap),
]);
const SYNC_METHODS: Choice<SyncMethod> = Choice(&[
    ("fdatasync", SyncMethod::Fdatasync),
    ("fsync", SyncMethod::Fsync),
    ("dsync", SyncMethod::Dsync),
]);
const CODECS: Choice<Codec> =
    Choice(&[("zlib", Codec::Zlib), ("lz4", Codec::Lz4), ("zstd", Codec::Zstd)]);

impl IoBackend {
    /// The name that `ioBackend` takes.
    pub fn name(self) -> &'static str {
        BACKENDS.name(&self)
    }
}

/// One row of the settings table, as text.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SettingInfo {
    /// The key in a `broker.conf`.
    pub key: &'static str,
    /// The current value, in a form that [`Settings::set`] takes.
    pub value: String,
    /// The values allowed.
    pub range: String,
    /// What it does.
    pub help: String,
}

macro_rules! settings {
    ($(
        $(#[doc = $help:literal])+
        $key:literal $name:ident($argument:ty): $stored:ty = $default:expr, $syntax:expr;
    )+) => {
        /// How to open a store. Set values with the typed methods, by key with [`Settings::set`], or
        /// from a `broker.conf` with [`Settings::load`]. Opening checks their ranges.
        ///
        /// ```
        /// use ringstore::{FlushMode, Settings};
        /// let settings = Settings::new().flush_mode(FlushMode::Async).memory_budget(64 << 20);
        /// assert_eq!(settings.get("flushDiskType").as_deref(), Some("ASYNC_FLUSH"));
        /// ```
        #[derive(Clone, Debug)]
        pub struct Settings {
            $(pub(crate) $name: $stored,)+
            /// Keys that RocketMQ would act on, and that a writer cannot safely ignore.
            refused: Vec<Error>,
            broker: BrokerSettings,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: $default,)+ refused: Vec::new(), broker: BrokerSettings::default() }
            }
        }

        impl Settings {
            $(
                $(#[doc = $help])+
                #[doc = concat!("\nKey: `", $key, "`.")]
                #[must_use]
                pub fn $name(mut self, value: $argument) -> Self {
                    self.$name = value.into();
                    self
                }
            )+
        }

        table!(Settings { $($key $name $syntax, [$($help),+];)+ });
    };
}

settings! {
    /// What an acknowledgement survives: a power cut, or only a killed process.
    "flushDiskType" flush_mode(FlushMode): FlushMode = FlushMode::Sync, FLUSH_MODES;
    /// Under `ASYNC_FLUSH`, a sync starts once this many 4 KiB pages are unsynced.
    "flushCommitLogLeastPages" flush_pages(u64): u64 = 4, Count(0..=4096);
    /// Under `ASYNC_FLUSH`, a sync starts at the latest this long after any append.
    "flushIntervalCommitLog" flush_interval(Duration): Duration = Duration::from_millis(500),
        Span::millis(1..=3_600_000);
    /// The largest body that a put accepts.
    "maxMessageSize" max_message_bytes(u64): u64 = 4 * MIB, Size(1..=60 * MIB);
    /// The most queues that puts may create, over all topics.
    "maxQueues" max_queues(u64): u64 = 200_000, Count(1..=10_000_000);
    /// Memory for the tail buffer, for queue and index entries that are not in their files yet, and
    /// for reading a cold backlog.
    "memoryBudget" memory_budget(u64): u64 = 128 * MIB, Size(64 * KIB..=1024 * GIB);
    /// The address that records and message ids name as their broker.
    "storeHost" store_host(SocketAddr): SocketAddr = (Ipv4Addr::LOCALHOST, 10911).into(), Address;

    /// The size of a new store's segments. An existing store keeps its own; `auto` is 1 GiB.
    "mappedFileSizeCommitLog" segment_bytes(u64): Option<u64> = None,
        Optional("auto", Size(KIB..=JAVA_INT_MAX));
    /// The size of a new store's queue files, at 20 bytes to a message; `auto` is 6,000,000.
    "mappedFileSizeConsumeQueue" queue_file_bytes(u64): Option<u64> = None,
        Optional("auto", Size(20..=JAVA_INT_MAX - 19));
    /// Hash slots in each of a new store's index files; `auto` is 5,000,000.
    "maxHashSlotNum" index_slots(u64): Option<u64> = None, Optional("auto", Count(1..=100_000_000));
    /// Entries in each of a new store's index files; `auto` is 20,000,000.
    "maxIndexNum" index_entries(u64): Option<u64> = None, Optional("auto", Count(2..=100_000_000));
    /// How long each delay level holds a message back.
    "messageDelayLevel" delay_levels(Vec<Duration>): Vec<Duration> =
        [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200]
            .map(Duration::from_secs).into(), Spans;

    /// Deletes segments last written this long ago. A bare number is hours.
    "fileReservedTime" retention_age(Duration): Option<Duration> = None,
        Optional("off", Span::hours(0..=1_000_000));
    /// Deletes the oldest segments while the log holds more than this. Under fast writes,
    /// leave room for about eight segments more.
    "retentionBytes" retention_bytes(u64): Option<u64> = None, Optional("off", Size(1..=1 << 60));
    /// Deletes segments whose messages every group has consumed. A topic with no group keeps its own.
    "retentionConsumed" retention_consumed(bool): bool = false, SWITCH;

    /// Whether the store takes puts, and if so whether it acknowledges them before a slave has them.
    "brokerRole" role(BrokerRole): BrokerRole = BrokerRole::AsyncMaster, ROLES;
    /// The port on which a master serves slaves; 0 picks a free one.
    "haListenPort" ha_listen_port(u64): Option<u64> = None, Optional("off", Count(0..=65535));
    /// Who may connect to that port, besides loopback. With none, it is bound to loopback.
    "haAllowedPeers" allowed_peers(Vec<IpAddr>): Vec<IpAddr> = Vec::new(), IpList;
    /// The master that a slave follows, with its `haListenPort`.
    "haMasterAddress" master_address(String): Option<String> = None, Endpoint;
    /// How long a put on a `SYNC_MASTER` waits for slaves. A bare number is milliseconds.
    "slaveTimeout" slave_timeout(Duration): Duration = Duration::from_secs(3),
        Span::millis(10..=3_600_000);
    /// The copies that a put on a `SYNC_MASTER` waits for, its own included. 1 counts as 2.
    "inSyncReplicas" in_sync_replicas(u64): u64 = 1, Count(1..=9);
    /// A master or a slave hangs up on a peer that is silent this long. A bare number is milliseconds.
    "haHousekeepingInterval" peer_timeout(Duration): Duration = Duration::from_secs(20),
        Span::millis(100..=3_600_000);

    /// Compresses the bodies of new messages, where that makes them smaller.
    "compression" compression(Codec): Option<Codec> = None, Optional("off", CODECS);
    /// The smallest body to compress.
    "compressMsgBodyOverHowmuch" compress_from_bytes(u64): u64 = 4 * KIB, Size(0..=GIB);
    /// The most that a read expands one compressed body to.
    "maxExpandedSize" max_expanded_bytes(u64): u64 = 64 * MIB, Size(1..=2 * GIB);

    /// How the log is written. `auto` is `uring-direct`, or the nearest that this machine allows;
    /// a back end that is named never falls back.
    "ioBackend" io_backend(IoBackend): Option<IoBackend> = None, Optional("auto", BACKENDS);
    /// How a group of writes becomes durable. With direct I/O on ext4 or XFS, `fdatasync` makes a
    /// small commit one `RWF_DSYNC` write: see `plainCommitSize`.
    "syncMethod" sync_method(SyncMethod): SyncMethod = SyncMethod::Fdatasync, SYNC_METHODS;
    /// The most log writes that the device holds at once.
    "writesInFlight" writes_in_flight(u64): u64 = 8, Count(1..=256);
    /// The largest log write.
    "writeSize" write_bytes(u64): u64 = MIB, Size(4 * KIB..=16 * MIB);
    /// The most that small commits zero the segment ahead, so that the next ones change no metadata.
    /// It makes them faster, and writes the log twice. Commits over a quarter of this never do it,
    /// nor does `ASYNC_FLUSH`.
    "zeroAhead" zero_ahead_bytes(u64): u64 = MIB, Size(0..=16 * MIB);
    /// How long a small group waits for more messages. A bare number is milliseconds.
    "commitDelay" commit_delay(Duration): Duration = Duration::ZERO, Span::millis(0..=1000);
    /// Lets a blocking put that finds the log idle write and sync on its own thread.
    "callerCommits" caller_commits(bool): bool = true, SWITCH;
    /// The store's reactor threads make commits up to this size with plain system calls, which saves
    /// each sync two thread hops in the kernel. Not under `ASYNC_FLUSH`, `sqPoll` or
    /// `registeredBuffers`. Event loops, such as the broker's, always use their rings. On either,
    /// such a commit can carry its own sync, as can a blocking put's of any size.
    "plainCommitSize" plain_commit_bytes(u64): u64 = 128 * KIB, Size(0..=16 * MIB);
    /// Copies dense runs of the backlog, and what busy look-ups read, out of mapped files. Those pages
    /// are the page cache's, but count towards the process's resident set.
    "mappedReads" mapped_reads(bool): bool = true, SWITCH;
    /// Reads a cold backlog past the page cache the first time. Turn it off if the disk is slow and
    /// the same backlog is read again and again.
    "directReads" direct_reads(bool): bool = true, SWITCH;
    /// Registers the tail buffer with each ring. It counts against `ulimit -l` once per reactor.
    "registeredBuffers" registered_buffers(bool): bool = false, SWITCH;
    /// Gives each ring a kernel thread that polls for submissions.
    "sqPoll" sq_poll(bool): bool = false, SWITCH;

    /// Reactor threads. `auto` is one per allowed core less one, at least one and at most four.
    "reactors" reactors(u64): Option<u64> = None, Optional("auto", Count(1..=64));
    /// The cores that reactors are pinned to, in turn.
    "reactorCpus" reactor_cpus(Vec<usize>): Option<Vec<usize>> = None, Optional("auto", CpuList);
    /// The core that builds queues and index. `auto` is the last allowed one.
    "backgroundCpu" background_cpu(u64): Option<u64> = None, Optional("auto", Count(0..=1023));
    /// Pins the store's threads to their cores.
    "pinThreads" pin_threads(bool): bool = true, SWITCH;
}

impl Settings {
    /// The defaults: `SYNC_FLUSH`, RocketMQ's file sizes, and nothing ever deleted.
    pub fn new() -> Self {
        Self::default()
    }

    /// The table of all settings, with their values here.
    pub fn describe(&self) -> Vec<SettingInfo> {
        [self.rows(), self.broker.rows()].concat()
    }

    /// The settings that only a broker acts on.
    pub fn broker(&self) -> &BrokerSettings {
        &self.broker
    }

    /// The time that each delay level holds a message back.
    pub fn delays(&self) -> &[Duration] {
        &self.delay_levels
    }

    /// Sets `key` if it is one of ours, and says whether it is.
    fn set_own(&mut self, key: &str, text: &str) -> Result<bool> {
        Ok(self.set_row(key, text)? || self.broker.set_row(key, text)?)
    }

    pub(crate) fn check_ranges(&self) -> Result<()> {
        self.check_rows().and(self.broker.check_rows())
    }

    /// Sets one value by its key, in any letter case. An unknown key is an error.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let (key, value) = (key.trim(), value.trim());
        if self.set_own(key, value)? || self.note_rocketmq_key(key, value) {
            return Ok(());
        }
        Err(Error::Setting { key: key.to_owned(), reason: "ringstore has no such setting".into() })
    }

    /// One value as text, or `None` for an unknown key.
    pub fn get(&self, key: &str) -> Option<String> {
        let row = self.describe().into_iter().find(|row| row.key.eq_ignore_ascii_case(key))?;
        Some(row.value)
    }

    /// Checks `message` as a put would, without a store. An existing store's segments may be smaller.
    #[inline]
    pub fn check_message(&self, message: &Message<'_>) -> Result<()> {
        self.check_message_for(message, self.segment_bytes.unwrap_or(GIB))
    }

    #[inline]
    pub(crate) fn check_message_for(
        &self,
        message: &Message<'_>,
        segment_bytes: u64,
    ) -> Result<()> {
        message.check()?;
        let too_large = |size, limit, setting| Err(Error::TooLarge { size, limit, setting });
        let body_bytes = message.body().len() as u64;
        if body_bytes > self.max_message_bytes {
            return too_large(body_bytes, self.max_message_bytes, "maxMessageSize");
        }
        let size = record::encoded_size(message, &self.store_host) as u64;
        let limit = segment_bytes.saturating_sub(PREFIX_BYTES as u64);
        if size > limit { too_large(size, limit, "mappedFileSizeCommitLog") } else { Ok(()) }
    }

    pub(crate) fn without_sizes(self) -> Self {
        Self {
            segment_bytes: None,
            queue_file_bytes: None,
            index_slots: None,
            index_entries: None,
            ..self
        }
    }

    /// The largest record that a put can make: RocketMQ allows 64 KiB beside the body.
    pub(crate) fn record_bytes_max(&self) -> u64 {
        self.max_message_bytes + 64 * KIB
    }

    /// Producers wait while queue and index entries in memory take more than this. Growing vectors
    /// may hold twice as much.
    pub(crate) fn entry_bytes_max(&self) -> u64 {
        self.memory_budget * 3 / 8
    }

    /// The most memory for stretches of the backlog that are read past the page cache.
    pub(crate) fn window_bytes_max(&self) -> u64 {
        if self.direct_reads { self.memory_budget * 3 / 8 } else { 0 }
    }

    /// A quarter of the budget, and at least the largest record behind the gap that it may leave at
    /// a segment's end.
    pub(crate) fn tail_bytes(&self, segment_bytes: u64, block_bytes: u64) -> u64 {
        let needed = 2 * (self.record_bytes_max().min(segment_bytes) + block_bytes + 8);
        let share = 1 << (self.memory_budget / 4).min(GIB).ilog2();
        needed.next_power_of_two().max(share)
    }
}
