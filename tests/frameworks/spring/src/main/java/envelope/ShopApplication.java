package envelope;

import cn.hutool.core.util.StrUtil;
import cn.hutool.json.JSONObject;
import cn.hutool.json.JSONUtil;
import java.math.BigDecimal;
import java.time.LocalDateTime;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.data.redis.core.StringRedisTemplate;
import requests.Requests;

/**
 * A shop that does its own logical expiry, with Hutool's JSON. Where a real one would rebuild an
 * entry, this one says "expired", which behind the proxy it should never have to.
 */
@SpringBootApplication
public class ShopApplication {
  private final StringRedisTemplate redis;

  /** A row of tb_shop. */
  public static class Shop {
    public Long id;
    public String name;
    public Long typeId;
    public String area;
    public BigDecimal avgPrice;
    public Integer sold;
    public LocalDateTime createTime;

    @Override
    public String toString() {
      return StrUtil.join("|", id, name, typeId, area, avgPrice, sold, createTime);
    }
  }

  /** What is stored under a shop's key. */
  public static class Envelope {
    public Object data;
    public LocalDateTime expireTime;
  }

  ShopApplication(StringRedisTemplate redis) {
    this.redis = redis;
  }

  /** Serves requests until standard input ends. */
  public static void main(String[] arguments) {
    var shops = SpringApplication.run(ShopApplication.class, arguments);
    Requests.serve(shops.getBean(ShopApplication.class)::handle);
  }

  private String handle(String request, String id) {
    var key = "cache:shop:" + id;
    return switch (request) {
      case "read" -> read(key);
      case "store-expired" -> storeExpired(key);
      case "delete" -> "deleted " + redis.delete(key);
      default -> throw new IllegalArgumentException(request);
    };
  }

  private String read(String key) {
    var json = redis.opsForValue().get(key);
    if (StrUtil.isBlank(json)) {
      return "no such shop";
    }
    var envelope = JSONUtil.toBean(json, Envelope.class);
    var shop = JSONUtil.toBean((JSONObject) envelope.data, Shop.class);
    var state = envelope.expireTime.isAfter(LocalDateTime.now()) ? "fresh" : "expired";
    return state + ": " + shop;
  }

  private String storeExpired(String key) {
    var shop = new Shop();
    shop.name = "Old name";
    var envelope = new Envelope();
    envelope.data = shop;
    envelope.expireTime = LocalDateTime.now().minusMinutes(1);
    redis.opsForValue().set(key, JSONUtil.toJsonStr(envelope));
    return "stored";
  }
}
