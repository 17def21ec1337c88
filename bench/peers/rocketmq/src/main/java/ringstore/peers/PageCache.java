package ringstore.peers;

import com.sun.jna.Function;
import com.sun.jna.LastErrorException;
import com.sun.jna.Library;
import com.sun.jna.Native;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.Stream;

/** Drops one directory's files from the page cache, even while this process has them mapped. */
final class PageCache {
  private static final int O_RDONLY = 0;
  private static final int MADV_DONTNEED = 4;
  private static final int POSIX_FADV_DONTNEED = 4;

  /** The C library of a 64-bit Linux. */
  interface Libc extends Library {
    int open(String path, int flags) throws LastErrorException;

    int fdatasync(int file) throws LastErrorException;

    int close(int file) throws LastErrorException;

    int madvise(long address, long bytes, int advice);
  }

  private static final Libc LIBC = (Libc) Native.loadLibrary("c", Libc.class);

  private PageCache() {}

  static void drop(Path dir) throws IOException {
    unmapPages(dir);
    try (Stream<Path> paths = Files.walk(dir)) {
      for (Path path : paths.filter(Files::isRegularFile).toList()) {
        dropFile(path);
      }
    }
  }

  /** The kernel keeps pages that are mapped. A shared mapping loses no data by this. */
  private static void unmapPages(Path dir) throws IOException {
    for (String mapping : Files.readAllLines(Path.of("/proc/self/maps"))) {
      if (mapping.contains(dir + "/")) {
        String[] fields = mapping.split("[- ]", 3);
        long start = Long.parseUnsignedLong(fields[0], 16);
        long end = Long.parseUnsignedLong(fields[1], 16);
        Refusal.unless(LIBC.madvise(start, end - start, MADV_DONTNEED) == 0,
            "--cold cannot drop files that warmMapedFileEnable has locked in memory");
      }
    }
  }

  private static void dropFile(Path path) throws IOException {
    int file = LIBC.open(path.toString(), O_RDONLY);
    try {
      LIBC.fdatasync(file);
      Object[] arguments = {file, 0L, 0L, POSIX_FADV_DONTNEED};
      int error = Function.getFunction("c", "posix_fadvise").invokeInt(arguments);
      if (error != 0) {
        throw new IOException("posix_fadvise on " + path + " failed with error " + error);
      }
    } finally {
      LIBC.close(file);
    }
  }
}
