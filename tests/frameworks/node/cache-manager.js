// cache-manager, on which NestJS's cache is built, with its Redis store.
import { createKeyv } from "@keyv/redis";
import { createCache } from "cache-manager";
import { build, REDIS_URL, serve, ttlSeconds } from "./requests.js";

const cache = createCache({ stores: [createKeyv(REDIS_URL)] });
await cache.set("session:visitor", "logged in");

serve(
  () => cache.get("session:visitor"),
  (shop) => cache.wrap(`shop:${shop}`, () => build(shop), 1000 * ttlSeconds(shop)),
  (shop) => cache.del(`shop:${shop}`),
);
