package ringstore.peers;

import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** A child JVM that fills a store and is killed with it still open. */
public final class KilledWriter {
  static final long AS_OPTIONS_SAY = 0;

  private KilledWriter() {}

  /** Has a child put {@code count} messages, kills it, and returns how many it had acknowledged. */
  static long writeAndKill(Path dir, long count, String[] arguments) throws Exception {
    List<String> command = new ArrayList<>();
    command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    command.addAll(ManagementFactory.getRuntimeMXBean().getInputArguments());
    command.add("-Duser.home=" + System.getProperty("user.home"));
    command.addAll(List.of("-cp", System.getProperty("java.class.path")));
    command.addAll(List.of(KilledWriter.class.getName(), dir.toString(), Long.toString(count)));
    command.addAll(List.of(arguments));
    Process child =
        new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
    try {
      String acknowledged = child.inputReader().readLine();
      if (acknowledged == null) {
        throw new IOException("the writer failed before it could be killed");
      }
      return Long.parseLong(acknowledged);
    } finally {
      child.destroyForcibly().waitFor();
    }
  }

  /** The child. Its arguments are the directory, the count, then the parent's own. */
  public static void main(String[] arguments) {
    try {
      Options options = new Options();
      options.parser().parseArgs(Arrays.copyOfRange(arguments, 2, arguments.length));
      long count = Long.parseLong(arguments[1]);
      if (count != AS_OPTIONS_SAY) {
        options.messages = count;
        options.rate = null;
      }
      ProcessHandle.current().parent().ifPresent(parent -> parent.onExit().thenRun(
          () -> Runtime.getRuntime().halt(1)));
      System.out.println(Producers.fill(Store.open(options, Path.of(arguments[0])), options));
      Thread.currentThread().join();
    } catch (Exception | Error failure) {
      failure.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
  }
}
