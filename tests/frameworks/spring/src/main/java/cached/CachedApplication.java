package cached;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.data.redis.core.StringRedisTemplate;
import requests.Requests;

/** An application that caches with Spring's annotations. */
@EnableCaching
@SpringBootApplication
public class CachedApplication {
  /** Serves requests until standard input ends. */
  public static void main(String[] arguments) {
    var context = SpringApplication.run(CachedApplication.class, arguments);
    var shops = context.getBean(Shops.class);
    var redis = context.getBean(StringRedisTemplate.class);
    Requests.serve(
        (request, id) -> {
          if (request.equals("visit")) {
            redis.opsForValue().increment("visits:" + id);
            return "visited";
          }
          return request.equals("@Cacheable") ? shops.find(id) : shops.findSynchronized(id);
        });
  }
}
