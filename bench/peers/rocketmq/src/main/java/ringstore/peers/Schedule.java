package ringstore.peers;

import java.time.Duration;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;

/** Hands out the puts of one phase to any number of threads. Message numbers have no gaps. */
final class Schedule {
  /** One call to the store. At a fixed rate it is due at its planned time, even if it is late. */
  record Put(long first, int count, int queue, long dueNanos) {}

  private final long startNanos = System.nanoTime();
  private final Options options;
  private final long first;
  private final long limit;
  private final long nanosMax;
  private final AtomicLong next;

  private Schedule(Options options, long first, Long count, Duration duration) {
    if (count == null && options.rate != null) {
      count = (long) Math.ceil(options.rate * (duration.toNanos() / 1e9));
    }
    this.options = options;
    this.first = first;
    limit = count == null ? Long.MAX_VALUE : first + count;
    nanosMax = count == null ? duration.toNanos() : Long.MAX_VALUE;
    next = new AtomicLong(first);
  }

  static Schedule warmup(Options options) {
    return new Schedule(options, 0, null, options.warmup);
  }

  static Schedule main(Options options, long first) {
    return new Schedule(options, first, options.messages, options.duration());
  }

  /** Waits until the next put is due and returns it, or returns null when the phase is over. */
  Put claim() {
    long now = System.nanoTime();
    if (now - startNanos >= nanosMax) {
      return null;
    }
    long message = next.getAndAdd(options.batch);
    if (message >= limit) {
      return null;
    }
    long due = now;
    if (options.rate != null) {
      due = startNanos + (long) ((message - first) * 1e9 / options.rate);
      for (; due - now > 0; now = System.nanoTime()) {
        LockSupport.parkNanos(due - now);
      }
    }
    int count = (int) Math.min(options.batch, limit - message);
    return new Put(message, count, (int) (message / options.batch % options.queues), due);
  }

  /** The number after the last message that was claimed. */
  long end() {
    return Math.min(next.get(), limit);
  }
}
