package clients;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;

/** One client's program. Its arguments are plain or cluster, the mode, and the port. */
abstract class Program {
  static final String HOST = "127.0.0.1";

  final boolean clusterAware;
  final int port;
  private final String mode;

  Program(String[] arguments) {
    clusterAware = arguments[0].equals("cluster");
    mode = arguments[1];
    port = Integer.parseInt(arguments[2]);
  }

  /** Asserts what it reads, and returns the library's version. */
  abstract String steps() throws Exception;

  abstract long increment(String key);

  /** Whether the library reports an error that Redis sent. */
  abstract boolean isReply(RuntimeException error);

  final String url() {
    return "redis://" + HOST + ":" + port;
  }

  final void run() throws Exception {
    // The libraries' threads would keep the process alive.
    Thread.currentThread()
        .setUncaughtExceptionHandler(
            (thread, error) -> {
              error.printStackTrace();
              System.exit(1);
            });
    if (mode.equals("steps")) {
      System.out.println(steps());
    } else {
      var keys = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
      keys.lines().map(this::count).forEach(System.out::println);
    }
    System.exit(0);
  }

  private String count(String key) {
    try {
      return Long.toString(increment(key));
    } catch (RuntimeException error) {
      var kind = isReply(error) ? "error reply: " : "no connection: ";
      return kind + error.toString().replace('\n', ' ');
    }
  }

  static List<Object> list(Object... values) {
    return Arrays.asList(values);
  }

  static void expect(Object expected, Object actual) {
    if (!Objects.equals(expected, actual)) {
      throw new AssertionError("expected " + expected + ", got " + actual);
    }
  }

  /** The version in the name of the jar that holds this class. */
  static String versionOf(Class<?> type) {
    var jar = type.getProtectionDomain().getCodeSource().getLocation().getPath();
    return jar.replaceFirst(".*-(\\d+\\.\\d+\\.\\d+).*", "$1");
  }
}
