package ringstore.peers;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import org.HdrHistogram.Histogram;

/** Times consumers that drain queues from their start, a pull from each in turn. */
final class Backlog {
  private Backlog() {}

  /** A latency is one pull's. */
  static Result drain(Store store, Options options, long stored) throws Exception {
    AtomicLong messages = new AtomicLong();
    long start = System.nanoTime();
    Histogram all = new Workers(options.consumers, (consumer, latencies) -> {
      List<Cursor> cursors = Cursor.share(store, options, consumer, options.readQueues());
      RecordCopier copier = new RecordCopier();
      while (!cursors.isEmpty()) {
        List<Cursor> unfinished = new ArrayList<>();
        for (Cursor cursor : cursors) {
          long pullStart = System.nanoTime();
          int pulled = cursor.pull(copier);
          if (pulled > 0) {
            latencies.recordValue(System.nanoTime() - pullStart);
            messages.addAndGet(pulled);
            unfinished.add(cursor);
          }
        }
        cursors = unfinished;
      }
    }).join();
    return new Result(messages.get(), System.nanoTime() - start, all);
  }
}
