// A reverse proxy that serves a dashboard under a path prefix.

import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer, request } from "node:http";
import { basename, extname, join } from "node:path";

const PREFIX = "/behind/a/proxy/";
const TYPES = {
  ".html": "text/html",
  ".css": "text/css",
  ".js": "text/javascript",
  ".svg": "image/svg+xml",
};

/** A folder to serve in place of the binary's own files, to try a change without a build. */
export const ASSETS = process.env.CHORDIAL_ASSETS;

async function serveAsset(path, response) {
  const name = basename(path) || "index.html";
  const body = await readFile(join(ASSETS, name)).catch(() => null);
  const headers = {
    "Content-Type": TYPES[extname(name)] ?? "text/plain",
    "Content-Security-Policy": "default-src 'self'",
  };
  response.writeHead(body ? 200 : 404, headers).end(body);
}

function forward(target, path, incoming, response) {
  const { method, headers } = incoming;
  const options = { host: target.hostname, port: target.port, path, method, headers, agent: false };
  const outgoing = request(options, (answer) => {
    response.writeHead(answer.statusCode, answer.headers);
    answer.pipe(response);
  });
  outgoing.on("error", () => {
    if (response.headersSent) response.destroy();
    else response.writeHead(502).end("<h1>Bad Gateway</h1>");
  });
  response.on("close", () => outgoing.destroy());
  incoming.pipe(outgoing);
}

/** Returns the address of the same page behind the proxy, and the paths that missed the prefix. */
export async function startProxy(url) {
  const target = new URL(url);
  const strays = [];
  const server = createServer((incoming, response) => {
    const path = incoming.url.slice(PREFIX.length - 1);
    if (!incoming.url.startsWith(PREFIX)) {
      strays.push(incoming.url);
      response.writeHead(404).end();
    } else if (ASSETS && !path.startsWith("/v1/")) {
      serveAsset(path, response);
    } else {
      forward(target, path, incoming, response);
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const stop = () => {
    server.close();
    server.closeAllConnections();
  };
  return { url: `http://127.0.0.1:${server.address().port}${PREFIX}${target.hash}`, strays, stop };
}
