// A queue is scripts, a worker blocks on a sorted set, and events are a blocking read of a stream.
import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { Queue, QueueEvents, Worker } from "bullmq";
import { Redis } from "ioredis";
import { address, file, mode, printVersion } from "./common.js";

// The braces keep the queue's keys in one slot of a Cluster.
const name = "{shops}";
const options = { connection: address };

async function steps() {
  const cache = new Redis(address);
  const queue = new Queue(name, options);
  const events = new QueueEvents(name, { ...options, lastEventId: "0" });
  const worker = new Worker(
    name,
    async (job) => {
      if (job.name === "flaky" && job.attemptsMade === 0) throw new Error("fails once");
      return cache.get(`shop:${job.data}`);
    },
    options,
  );

  const jobs = await queue.addBulk([
    { name: "plain", data: 1 },
    { name: "delayed", data: 2, opts: { delay: 100 } },
    { name: "flaky", data: 3, opts: { attempts: 2 } },
    { name: "plain", data: 404 },
    { name: "plain", data: 1 },
  ]);
  assert.deepEqual(
    await Promise.all(jobs.map((job) => job.waitUntilFinished(events))),
    ["café 1", "café 2", "café 3", null, "café 1"],
  );
  assert.deepEqual(await queue.getJobCounts("completed", "failed"), { completed: 5, failed: 0 });

  await Promise.all([worker.close(), events.close(), queue.close(), cache.quit()]);
  printVersion("bullmq");
}

if (mode === "steps") {
  await steps();
} else if (mode === "work") {
  new Worker(name, (job) => writeFile(job.data, ""), options).on("error", console.error);
} else {
  const queue = new Queue(name, options);
  await queue.add("create", file);
  await queue.close();
}
