package ringstore.peers;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.MappedFileQueue;
import org.apache.rocketmq.store.MessageArrivingListener;
import org.apache.rocketmq.store.config.BrokerRole;
import org.apache.rocketmq.store.logfile.MappedFile;
import org.apache.rocketmq.store.stats.BrokerStatsManager;

/** A {@link DefaultMessageStore} with one topic, outside a broker. */
final class Store implements AutoCloseable {
  static final String TOPIC = "bench";

  /** RocketMQ caps {@code diskSpaceWarningLevelRatio} here. */
  private static final double DISK_USED_MAX = 0.90;
  private static final long POLL_NANOS = 100_000;
  private static final Duration STALL_MAX = Duration.ofMinutes(10);

  final DefaultMessageStore rocket;
  private final int queues;
  private long loadNanos;

  private Store(DefaultMessageStore rocket, int queues) {
    this.rocket = rocket;
    this.queues = queues;
  }

  static Store open(Options options, Path dir) throws Exception {
    return open(options, dir, null);
  }

  static Store open(Options options, Path dir, MessageArrivingListener listener) throws Exception {
    return open(options, Settings.of(options, dir), listener);
  }

  private static Store open(Options options, Settings settings, MessageArrivingListener listener)
      throws Exception {
    String dir = settings.store().getStorePathRootDir();
    Refusal.unless(UtilAll.getDiskPartitionSpaceUsedPercent(dir) <= DISK_USED_MAX,
        "it takes no puts on a disk that is over 90% full");
    Store store = new Store(
        new DefaultMessageStore(settings.store(), new BrokerStatsManager(settings.broker()),
            listener, settings.broker(), new ConcurrentHashMap<>()),
        options.queues);
    long start = System.nanoTime();
    if (!store.rocket.load()) {
      throw new IOException("cannot load the store in " + dir);
    }
    store.loadNanos = System.nanoTime() - start;
    store.rocket.start();
    return store;
  }

  /** Opens a slave of this store, and waits until it has connected. */
  Store openSlave(Options options, Path dir) throws Exception {
    Settings settings = Settings.of(options, Files.createDirectory(dir));
    settings.store().setBrokerRole(BrokerRole.SLAVE);
    settings.broker().setBrokerId(1);
    Store slave = open(options, settings, null);
    int port = rocket.getMessageStoreConfig().getHaListenPort();
    slave.rocket.updateHaMasterAddress("127.0.0.1:" + port);
    long start = System.nanoTime();
    while (rocket.getHaService().getConnectionCount().get() == 0) {
      if (System.nanoTime() - start > STALL_MAX.toNanos()) {
        throw new IOException("the slave does not connect");
      }
      LockSupport.parkNanos(POLL_NANOS);
    }
    return slave;
  }

  long loadNanos() {
    return loadNanos;
  }

  /** Waits until the log is durable, and its queue and index entries are readable. */
  void settle() throws IOException {
    MappedFileQueue log = rocket.getCommitLog().getMappedFileQueue();
    MappedFile last = log.getLastMappedFile();
    long end = last == null ? 0 : last.getFileFromOffset() + last.getWrotePosition();
    long start = System.nanoTime();
    while (log.getFlushedWhere() < end || rocket.dispatchBehindBytes() > 0) {
      if (System.nanoTime() - start > STALL_MAX.toNanos()) {
        throw new IOException("the store has stopped flushing or dispatching");
      }
      if (log.getFlushedWhere() < log.getMaxOffset()) {
        log.flush(0);
      } else {
        LockSupport.parkNanos(POLL_NANOS);
      }
    }
  }

  /** Fails unless the queues hold exactly {@code expected} messages that match their CRCs. */
  void readBack(long expected) throws IOException {
    long found = 0;
    for (int queue = 0; queue < queues; queue++) {
      Cursor cursor = new Cursor(this, queue);
      while (cursor.pull(Store::checkRecord) > 0) {
        continue;
      }
      found += cursor.offset();
    }
    if (found != expected) {
      throw new IOException("read back " + found + " of " + expected + " messages");
    }
  }

  private static void checkRecord(ByteBuffer record) {
    boolean checkCrc = true;
    if (MessageDecoder.decode(record, true, false, false, false, checkCrc) == null) {
      throw new IllegalStateException("read back a damaged record");
    }
  }

  @Override
  public void close() {
    rocket.shutdown();
  }
}
