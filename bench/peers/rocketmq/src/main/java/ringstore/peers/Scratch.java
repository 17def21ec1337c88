package ringstore.peers;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.rocketmq.common.UtilAll;

/** A fresh directory that is removed afterwards, also when the run is interrupted. */
final class Scratch implements AutoCloseable {
  private final Path path;

  Scratch(Path parent) throws IOException {
    path = Files.createTempDirectory(Files.createDirectories(parent), "peer-").toRealPath();
    Runtime.getRuntime().addShutdownHook(new Thread(this::close));
  }

  Path path() {
    return path;
  }

  @Override
  public void close() {
    UtilAll.deleteFile(path.toFile());
  }
}
