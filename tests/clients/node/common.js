import { readFileSync } from "node:fs";

export const address = { host: "127.0.0.1", port: Number(process.argv.at(-1)) };
export const clusterAware = process.argv[2] === "cluster";

/** @param {string} name An installed package. */
export function printVersion(name) {
  const manifest = new URL(`node_modules/${name}/package.json`, import.meta.url);
  console.log(JSON.parse(readFileSync(manifest, "utf8")).version);
}
