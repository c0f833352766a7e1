package cached;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.stereotype.Service;

@Service
class Shops {
  @Cacheable("shops")
  public String find(String id) {
    return build(id);
  }

  @Cacheable(cacheNames = "shops", sync = true)
  public String findSynchronized(String id) {
    return build(id);
  }

  private static String build(String id) {
    try (var body = URI.create(System.getenv("ORIGIN_URL") + "/" + id).toURL().openStream()) {
      return new String(body.readAllBytes(), StandardCharsets.UTF_8);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
