// The commands that ASP.NET's IDistributedCache sends, on one connection for all requests as in
// StackExchange.Redis. None of its code runs here.
import { promisify } from "node:util";
import { createClient } from "redis";
import { build, REDIS_URL, serve, ttlSeconds } from "./requests.js";

const redis = createClient(REDIS_URL);
/** @type {(command: string, args: (string | number)[]) => Promise<(string | null)[]>} */
const send = promisify(redis.sendCommand).bind(redis);

/** @param {string} key */
const get = async (key) => (await send("HMGET", [key, "absexp", "sldexp", "data"]))[2];

/** @type {(key: string, value: string, seconds: number) => Promise<unknown>} */
const set = (key, value, seconds) =>
  Promise.all([send("HMSET", [key, "absexp", -1, "sldexp", -1, "data", value]), send("EXPIRE", [key, seconds])]);

// A session's key is a bare GUID, and each read of it renews its TTL.
const session = "app:5b1f0c3e-8a47-4d2b-9c61-7e0a2f4d8b93";
await set(session, "logged in", 1200);

serve(
  async () => (await get(session)) && send("EXPIRE", [session, 1200]),
  async (shop) => {
    const cached = await get(`app:shop:${shop}`);
    if (cached) return cached;
    const built = await build(shop);
    await set(`app:shop:${shop}`, built, ttlSeconds(shop));
    return built;
  },
  (shop) => send("UNLINK", [`app:shop:${shop}`]),
);
