package ringstore.peers;

import java.nio.ByteBuffer;
import java.util.function.Consumer;

/**
 * Copies each record once, as a broker does for a reply. The store only hands out slices of its
 * mappings, so without this nothing would be read.
 */
final class RecordCopier implements Consumer<ByteBuffer> {
  private byte[] copy = new byte[0];

  @Override
  public void accept(ByteBuffer record) {
    int bytes = record.remaining();
    if (copy.length < bytes) {
      copy = new byte[bytes];
    }
    record.get(copy, 0, bytes);
  }
}
