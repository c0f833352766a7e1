import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { ErrorReply, createClient, createCluster } from "redis";
import { address, clusterAware, count, mode, printVersion } from "./common.js";

const options = { socket: address };
const connect = () => (clusterAware ? createCluster({ rootNodes: [options] }) : createClient(options)).connect();
const client = await connect();

async function steps() {
  const subscriber = await connect();

  assert.deepEqual(await Promise.all([client.get("shop:1"), client.get("shop:1")]), ["café 1", "café 1"]);
  assert.equal(await client.get("shop:404"), null);
  // Commands issued in one tick leave as a pipeline.
  assert.deepEqual(
    await Promise.all([client.set("visits", 1), client.get("shop:2"), client.incr("visits"), client.get("shop:3")]),
    ["OK", "café 2", 2, "café 3"],
  );
  assert.deepEqual(
    await client.multi().set("shop:1", "bar").append("shop:1", "!").get("shop:1").exec(),
    ["OK", 4, "bar!"],
  );

  const inbox = new EventEmitter();
  const message = once(inbox, "message");
  await subscriber.subscribe("news", (text, channel) => inbox.emit("message", channel, text));
  assert.equal(await client.publish("news", "open"), 1);
  assert.deepEqual(await message, ["news", "open"]);

  await Promise.all([client.close(), subscriber.close()]);
  printVersion("redis");
}

await (mode === "steps" ? steps() : count(client, ErrorReply));
