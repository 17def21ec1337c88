package ringstore.peers;

import java.nio.file.Path;
import org.HdrHistogram.Histogram;

/** Times {@code load()} on a store whose writer was killed just after its last acknowledgement. */
final class Restart {
  private static final long REHEARSAL_MESSAGES = 200_000;
  private static final long REHEARSAL_BYTES = 256 << 20;

  private Restart() {}

  static Result run(Options options, Path dir, String[] arguments) throws Exception {
    // Refuses bad settings here, where the exit status can say so.
    Settings.of(options, dir);
    if (!options.warmup.isZero()) {
      long messages = Math.min(REHEARSAL_MESSAGES, REHEARSAL_BYTES / options.size.bytes());
      try (Scratch rehearsal = new Scratch(dir)) {
        killAndLoad(options, rehearsal.path(), messages, arguments);
      }
    }
    return killAndLoad(options, dir, KilledWriter.AS_OPTIONS_SAY, arguments);
  }

  private static Result killAndLoad(Options options, Path dir, long count, String[] arguments)
      throws Exception {
    long messages = KilledWriter.writeAndKill(dir, count, arguments);
    if (options.cold) {
      PageCache.drop(dir);
    }
    try (Store store = Store.open(options, dir)) {
      store.settle();
      store.readBack(messages);
      Histogram latency = new Histogram(3);
      latency.recordValue(store.loadNanos());
      return new Result(messages, store.loadNanos(), latency);
    }
  }
}
