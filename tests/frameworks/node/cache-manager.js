// cache-manager, on which NestJS's cache is built, with its Redis store.
import { createInterface } from "node:readline";
import { createKeyv } from "@keyv/redis";
import { createCache } from "cache-manager";

const { ORIGIN_URL, REDIS_PORT, TTL } = process.env;
const cache = createCache({ stores: [createKeyv(`redis://127.0.0.1:${REDIS_PORT}`)], ttl: 1000 * Number(TTL) });

createInterface({ input: process.stdin }).on("line", async (line) => {
  const [tag, , shop] = line.split(" ");
  const build = async () => (await fetch(`${ORIGIN_URL}/${shop}`)).text();
  console.log(tag, await cache.wrap(`shop:${shop}`, build));
});
