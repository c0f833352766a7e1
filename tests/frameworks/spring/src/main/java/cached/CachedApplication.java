package cached;

import java.time.Duration;
import java.util.Objects;
import javax.sql.DataSource;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.Bean;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.transaction.annotation.EnableTransactionManagement;
import requests.Requests;

/** An application that caches with Spring's annotations. */
@EnableCaching
@EnableTransactionManagement
@SpringBootApplication
public class CachedApplication {
  private static final String SESSION = "spring:session:sessions:visitor";

  /** Serves requests until standard input ends. */
  public static void main(String[] arguments) {
    var context = SpringApplication.run(CachedApplication.class, arguments);
    var shops = context.getBean(Shops.class);
    var editor = context.getBean(Editor.class);
    var sessions = context.getBean(StringRedisTemplate.class).opsForHash();
    sessions.put(SESSION, "user", "visitor");
    Requests.serve(
        (request, id) -> {
          Objects.requireNonNull(sessions.entries(SESSION).get("user"), "the session is gone");
          try {
            return switch (request) {
              case "find" -> shops.find(id);
              case "sync" -> shops.findSynchronized(id);
              case "delete-find", "delete-sync" -> shops.forget(id);
              case "row" -> shops.findName(id);
              case "rename" -> editor.rename(id);
              default -> throw new IllegalArgumentException(request);
            };
          } catch (Shops.NoSuchShop missing) {
            return "none";
          }
        });
  }

  @Bean
  RedisCacheConfiguration caching(
      @Value("${time-to-idle:false}") boolean timeToIdle, @Value("${text:false}") boolean text) {
    var caching = RedisCacheConfiguration.defaultCacheConfig().entryTtl(CachedApplication::ttl);
    if (text) {
      var serializer = SerializationPair.fromSerializer(RedisSerializer.string());
      caching = caching.serializeValuesWith(serializer);
    }
    return timeToIdle ? caching.enableTimeToIdle() : caching;
  }

  private static Duration ttl(Object id, Object value) {
    return Duration.ofSeconds(Integer.parseInt(id.toString()) < 1000 ? 3 : 600);
  }

  @Bean
  DataSource database(@Value("${DATABASE:}") String file) {
    return new DriverManagerDataSource("jdbc:sqlite:" + file);
  }

  @Bean
  JdbcTransactionManager transactions(DataSource database) {
    return new JdbcTransactionManager(database);
  }
}
