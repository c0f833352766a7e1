package cached;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.concurrent.locks.LockSupport;
import javax.sql.DataSource;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Service;

@Service
class Shops {
  private final JdbcTemplate database;

  static class NoSuchShop extends RuntimeException {
    private static final long serialVersionUID = 1;
  }

  Shops(DataSource database) {
    this.database = new JdbcTemplate(database);
  }

  @Cacheable("shops")
  public String find(String id) {
    return build(id);
  }

  @Cacheable(cacheNames = "shops", sync = true)
  public String findSynchronized(String id) {
    return build(id);
  }

  @CacheEvict("shops")
  public String forget(String id) {
    return "deleted";
  }

  @Cacheable("shops")
  public String findName(String id) {
    var name = database.queryForObject("SELECT name FROM shops WHERE id = ?", String.class, id);
    LockSupport.parkNanos(Duration.ofMillis(5).toNanos());
    return name;
  }

  @CacheEvict("shops")
  public void rename(String id) {
    database.update("UPDATE shops SET name = 'new' WHERE id = ?", id);
  }

  private static String build(String id) {
    try (var body = URI.create(System.getenv("ORIGIN_URL") + "/" + id).toURL().openStream()) {
      return new String(body.readAllBytes(), StandardCharsets.UTF_8);
    } catch (FileNotFoundException missing) {
      throw new NoSuchShop();
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
