package requests;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.Executors;
import java.util.function.BinaryOperator;

/** Stands in for a web server: each line of input is a request with a thread of its own. */
public final class Requests {
  private Requests() {}

  /** Answers each {@code TAG CASE ID} with the tag and what the handler makes of the rest. */
  public static void serve(BinaryOperator<String> handler) {
    var threads = Executors.newCachedThreadPool();
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    input.lines().forEach(line -> threads.execute(() -> answer(handler, line.split(" "))));
    System.exit(0);
  }

  private static void answer(BinaryOperator<String> handler, String[] words) {
    try {
      System.out.println(words[0] + " " + handler.apply(words[1], words[2]));
    } catch (RuntimeException error) {
      System.out.println(words[0] + " failed: " + error);
    }
  }
}
