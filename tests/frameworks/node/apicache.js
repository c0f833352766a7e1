// Express with apicache, which keeps each response in a hash. All requests share one connection.
import { once } from "node:events";
import { promisify } from "node:util";
import apicache from "apicache";
import express from "express";
import { createClient } from "redis";
import { build, download, NoSuchShop, REDIS_URL, serve, ttlSeconds } from "./requests.js";

const redis = createClient(REDIS_URL);
await once(redis, "ready");
redis.set("sess:visitor", "logged in");
apicache.options({ redisClient: redis, statusCodes: { include: [200], exclude: [] } });

const cached = { 3: apicache.middleware("3 seconds"), 600: apicache.middleware("10 minutes") };
const server = express()
  .get(
    "/shops/:shop",
    (request, response, next) => cached[ttlSeconds(request.params.shop)](request, response, next),
    (request, response) =>
      build(request.params.shop).then(
        (page) => response.send(page),
        (error) => response.sendStatus(error instanceof NoSuchShop ? 404 : 500),
      ),
  )
  .listen(0, "127.0.0.1");
await once(server, "listening");
const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());

const get = promisify(redis.get).bind(redis);
serve(
  () => get("sess:visitor"),
  (shop) => download(`http://127.0.0.1:${port}/shops/${shop}`),
  (shop) => apicache.clear(`/shops/${shop}`),
);
