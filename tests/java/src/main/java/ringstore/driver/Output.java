package ringstore.driver;

import com.google.gson.JsonObject;
import java.io.BufferedOutputStream;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;

/** JSON lines on standard output. */
final class Output {
    private final OutputStream stream = new BufferedOutputStream(new FileOutputStream(FileDescriptor.out));

    void print(JsonObject line) throws IOException {
        stream.write((line + "\n").getBytes(StandardCharsets.UTF_8));
    }

    void flush() throws IOException {
        stream.flush();
    }
}
