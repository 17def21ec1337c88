package ringstore.peers;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import org.HdrHistogram.AtomicHistogram;
import org.HdrHistogram.Histogram;

/** Threads that each record latencies, which are merged when all have finished. */
final class Workers {
  private static final long LATENCY_NANOS_MAX = Duration.ofHours(1).toNanos();
  private static final int DIGITS = 3;

  /** The work of the thread numbered {@code worker}. Any thread may record a latency. */
  interface Job {
    void run(int worker, Histogram latencies) throws Exception;
  }

  private final List<FutureTask<Histogram>> tasks = new ArrayList<>();

  Workers(int count, Job job) {
    for (int i = 0; i < count; i++) {
      int worker = i;
      FutureTask<Histogram> task = new FutureTask<>(() -> {
        Histogram latencies = new AtomicHistogram(LATENCY_NANOS_MAX, DIGITS);
        job.run(worker, latencies);
        return latencies;
      });
      tasks.add(task);
      new Thread(task).start();
    }
  }

  Histogram join() throws InterruptedException, ExecutionException {
    Histogram all = new Histogram(LATENCY_NANOS_MAX, DIGITS);
    for (FutureTask<Histogram> task : tasks) {
      all.add(task.get());
    }
    return all;
  }
}
