// Stands in for a web server: each line of input is a request.
import { get } from "node:http";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";

export const REDIS_URL = `redis://127.0.0.1:${process.env.REDIS_PORT}`;

export class NoSuchShop extends Error {}

/** @param {string} shop */
export const ttlSeconds = (shop) => (Number(shop) < 1000 ? 3 : 600);

/** @param {string} url */
export async function download(url) {
  /** @type {import("node:http").IncomingMessage} */
  const response = await new Promise((resolve, reject) => get(url, resolve).on("error", reject));
  const body = await text(response);
  if (response.statusCode === 404) throw new NoSuchShop();
  if (response.statusCode !== 200) throw new Error(`status ${response.statusCode}`);
  return body;
}

/** @param {string} shop */
export const build = (shop) => download(`${process.env.ORIGIN_URL}/${shop}`);

/**
 * @param {() => Promise<unknown>} readSession
 * @param {(shop: string) => Promise<string>} read
 * @param {(shop: string) => unknown} remove
 */
export function serve(readSession, read, remove) {
  /** @type {(request: string, shop: string) => Promise<string>} */
  const handle = async (request, shop) => {
    if (!(await readSession())) throw new Error("the session is gone");
    if (!request.startsWith("delete-")) return read(shop);
    await remove(shop);
    return "deleted";
  };
  createInterface({ input: process.stdin }).on("line", async (line) => {
    const [tag, request, shop] = line.split(" ");
    const answer = handle(request, shop).catch((error) => (error instanceof NoSuchShop ? "none" : `failed: ${error}`));
    console.log(tag, await answer);
  });
}
