import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const args = process.argv.slice(2);
const variant = ["plain", "cluster"].includes(args[0]) ? args.shift() : "plain";

export const clusterAware = variant === "cluster";
export const [mode, port, file] = args;
export const address = { host: "127.0.0.1", port: Number(port) };

/** @param {string} name An installed package. */
export function printVersion(name) {
  const manifest = new URL(`node_modules/${name}/package.json`, import.meta.url);
  console.log(JSON.parse(readFileSync(manifest, "utf8")).version);
}

/**
 * @param {{ incr(key: string): Promise<unknown>, on(event: "error", listener: (error: Error) => void): unknown }} client
 * @param {Function} ReplyError The library's class for an error that Redis sent.
 */
export async function count(client, ReplyError) {
  // Node.js ends a process at an error event that has no listener.
  client.on("error", console.error);
  for await (const key of createInterface({ input: process.stdin })) {
    try {
      console.log(String(await client.incr(key)));
    } catch (error) {
      console.log(`${error instanceof ReplyError ? "error reply" : "no connection"}: ${error}`);
    }
  }
}
