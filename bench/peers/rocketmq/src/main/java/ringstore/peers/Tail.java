package ringstore.peers;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.atomic.AtomicReferenceArray;
import java.util.concurrent.locks.LockSupport;
import org.HdrHistogram.Histogram;
import org.apache.rocketmq.store.MessageArrivingListener;

/**
 * Times puts while consumers follow the queues. The store's arrival listener wakes them, as it
 * wakes a broker's long polls.
 */
final class Tail implements MessageArrivingListener {
  private final Options options;
  private final AtomicLongArray queueLengths;
  private final AtomicReferenceArray<Thread> consumers;
  private final List<List<Cursor>> cursors = new ArrayList<>();
  private volatile boolean allArrived;

  private Tail(Options options) {
    this.options = options;
    queueLengths = new AtomicLongArray(options.queues);
    consumers = new AtomicReferenceArray<>(options.consumers);
  }

  static Result run(Options options, Path dir) throws Exception {
    Tail tail = new Tail(options);
    try (Store store = Store.open(options, dir, tail)) {
      for (int consumer = 0; consumer < options.consumers; consumer++) {
        tail.cursors.add(Cursor.share(store, options, consumer, options.queues));
      }
      Producers producers = new Producers(store, options);
      Schedule warmup = Schedule.warmup(options);
      tail.phase(store, producers, warmup);
      Schedule timed = Schedule.main(options, warmup.end());
      Result result = tail.phase(store, producers, timed);
      if (result.messages() != timed.end() - warmup.end()) {
        throw new IOException("the consumers missed messages");
      }
      store.readBack(timed.end());
      return result;
    }
  }

  private Result phase(Store store, Producers producers, Schedule schedule) throws Exception {
    final long start = System.nanoTime();
    allArrived = false;
    final Workers following = new Workers(options.consumers, this::follow);
    Histogram latencies;
    try {
      latencies = producers.run(schedule);
      store.settle();
    } finally {
      allArrived = true;
      for (int consumer = 0; consumer < options.consumers; consumer++) {
        LockSupport.unpark(consumers.get(consumer));
      }
    }
    Histogram endToEnd = following.join();
    return new Result(endToEnd.getTotalCount(), System.nanoTime() - start, latencies, endToEnd);
  }

  private void follow(int consumer, Histogram endToEnd) {
    consumers.set(consumer, Thread.currentThread());
    while (true) {
      boolean lastRound = allArrived;
      int pulled = 0;
      for (Cursor cursor : cursors.get(consumer)) {
        if (cursor.offset() < queueLengths.get(cursor.queue())) {
          pulled += cursor.pull(
              record -> endToEnd.recordValue(System.nanoTime() - Messages.dueNanos(record)));
        }
      }
      if (pulled == 0) {
        if (lastRound) {
          return;
        }
        LockSupport.park();
      }
    }
  }

  @Override
  public void arriving(String topic, int queue, long queueLength, long tagsCode, long storedMillis,
      byte[] filterBitMap, Map<String, String> properties) {
    queueLengths.set(queue, queueLength);
    LockSupport.unpark(consumers.get(queue % options.consumers));
  }
}
