package ringstore.peers;

import java.io.IOException;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import org.HdrHistogram.Histogram;
import org.apache.rocketmq.store.PutMessageResult;
import org.apache.rocketmq.store.PutMessageStatus;

/** Makes puts: a thread for each blocking producer, or at most one per core for the others. */
final class Producers {
  private final Store store;
  private final Options options;
  private final Messages[] messages;
  private volatile String failure;

  Producers(Store store, Options options) {
    this.store = store;
    this.options = options;
    int cores = Runtime.getRuntime().availableProcessors();
    int threads = options.blocking ? options.producers : Math.min(options.producers, cores);
    messages = new Messages[threads];
    Arrays.setAll(messages, thread -> new Messages(options));
  }

  /** Puts what the options ask for into an empty store, and returns the number of messages. */
  static long fill(Store store, Options options) throws Exception {
    Producers producers = new Producers(store, options);
    Schedule schedule = Schedule.main(options, 0);
    producers.run(schedule);
    return schedule.end();
  }

  /** Makes every put of {@code schedule}, and returns their latencies once all are acknowledged. */
  Histogram run(Schedule schedule) throws Exception {
    Histogram all = new Workers(messages.length, (thread, latencies) -> {
      if (options.blocking) {
        putBlocking(schedule, messages[thread], latencies);
      } else {
        int producers = (options.producers + thread) / messages.length;
        int window = Math.multiplyExact(producers, options.inFlight());
        putInFlight(schedule, messages[thread], window, latencies);
      }
    }).join();
    if (failure != null) {
      throw new IOException("a put failed: " + failure);
    }
    return all;
  }

  private void putBlocking(Schedule schedule, Messages source, Histogram latencies) {
    for (Schedule.Put put; failure == null && (put = schedule.claim()) != null; ) {
      acknowledge(put, send(put, source).join(), latencies);
    }
  }

  private void putInFlight(Schedule schedule, Messages source, int window, Histogram latencies)
      throws InterruptedException {
    Semaphore room = new Semaphore(window);
    while (failure == null) {
      room.acquire();
      Schedule.Put put = schedule.claim();
      if (put == null) {
        room.release();
        break;
      }
      send(put, source).whenComplete((result, error) -> {
        if (error == null) {
          acknowledge(put, result, latencies);
        } else {
          failure = error.toString();
        }
        room.release();
      });
    }
    room.acquire(window);
  }

  private CompletableFuture<PutMessageResult> send(Schedule.Put put, Messages source) {
    return options.batch == 1
        ? store.rocket.asyncPutMessage(source.single(put))
        : store.rocket.asyncPutMessages(source.batch(put));
  }

  private void acknowledge(Schedule.Put put, PutMessageResult result, Histogram latencies) {
    if (result.getPutMessageStatus() == PutMessageStatus.PUT_OK) {
      latencies.recordValue(System.nanoTime() - put.dueNanos());
    } else {
      failure = result.getPutMessageStatus().name();
    }
  }
}
