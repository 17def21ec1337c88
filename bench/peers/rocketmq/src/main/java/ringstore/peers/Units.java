package ringstore.peers;

import java.time.Duration;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import picocli.CommandLine.TypeConversionException;

/** Sizes and durations as {@code ringstore bench} spells them. */
final class Units {
  private static final Pattern QUANTITY = Pattern.compile("(\\d+(?:\\.\\d+)?) ?([a-z]*)");
  private static final Map<String, Double> BYTES = Map.of(
      "", 1.0, "b", 1.0, "k", 1e3, "kb", 1e3, "kib", 0x1p10, "m", 1e6, "mb", 1e6, "mib", 0x1p20);
  private static final Map<String, Double> NANOS = Map.of(
      "us", 1e3, "ms", 1e6, "s", 1e9, "m", 60e9, "min", 60e9, "h", 3600e9);

  private Units() {}

  static Size size(String text) {
    return new Size((int) parse(text, BYTES, "a size such as 1KiB"));
  }

  static Duration duration(String text) {
    return text.equals("0")
        ? Duration.ZERO
        : Duration.ofNanos((long) parse(text, NANOS, "a duration such as 10s"));
  }

  private static double parse(String text, Map<String, Double> units, String expected) {
    Matcher quantity = QUANTITY.matcher(text.toLowerCase(Locale.ROOT));
    if (!quantity.matches() || !units.containsKey(quantity.group(2))) {
      throw new TypeConversionException("'" + text + "' is not " + expected);
    }
    return Double.parseDouble(quantity.group(1)) * units.get(quantity.group(2));
  }

  record Size(int bytes) {}
}
