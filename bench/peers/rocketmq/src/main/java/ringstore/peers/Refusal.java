package ringstore.peers;

/** Options that RocketMQ cannot honour, with the reason. */
final class Refusal extends RuntimeException {
  private static final long serialVersionUID = 1;

  Refusal(String reason) {
    super(reason);
  }

  static void unless(boolean supported, String reason) {
    if (!supported) {
      throw new Refusal(reason);
    }
  }
}
