import assert from "node:assert/strict";
import { once } from "node:events";
import { Cluster, Redis, ReplyError } from "ioredis";
import { address, clusterAware, count, mode, printVersion } from "./common.js";

const connect = () => (clusterAware ? new Cluster([address]) : new Redis(address));
const client = connect();

async function steps() {
  const subscriber = connect();

  /** @param {unknown[]} replies */
  const succeeded = (...replies) => replies.map((reply) => [null, reply]);

  assert.deepEqual(await Promise.all([client.get("shop:1"), client.get("shop:1")]), ["café 1", "café 1"]);
  assert.equal(await client.get("shop:404"), null);
  assert.deepEqual(
    await client.pipeline().set("visits", 1).get("shop:2").incr("visits").get("shop:3").exec(),
    succeeded("OK", "café 2", 2, "café 3"),
  );
  assert.deepEqual(
    await client.multi().set("shop:1", "bar").append("shop:1", "!").get("shop:1").exec(),
    succeeded("OK", 4, "bar!"),
  );

  await subscriber.subscribe("news");
  const message = once(subscriber, "message");
  assert.equal(await client.publish("news", "open"), 1);
  assert.deepEqual(await message, ["news", "open"]);

  await Promise.all([client.quit(), subscriber.quit()]);
  printVersion("ioredis");
}

await (mode === "steps" ? steps() : count(client, ReplyError));
