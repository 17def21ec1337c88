package ringstore.driver;

/** An expected way for a command to end: one line on standard error and an exit status. */
final class Failure extends RuntimeException {
    private static final long serialVersionUID = 1L;

    private final int status;

    private Failure(int status, String message) {
        super(message);
        this.status = status;
    }

    static Failure of(String message) {
        return new Failure(1, message);
    }

    static Failure wrongCall(String message) {
        return new Failure(2, message);
    }

    /** RocketMQ itself would not load, or could not lock, the directory. */
    static Failure refused(String message) {
        return new Failure(3, message);
    }

    int status() {
        return status;
    }
}
