// The worker's end of its channel to the host: one JSON object a line, on descriptor 3.

import { AsyncLocalStorage } from "node:async_hooks";
import net from "node:net";

const connection = new net.Socket({ fd: 3 });

// The call on whose behalf code runs.
export const currentCall = new AsyncLocalStorage();

export function send(message) {
  connection.write(JSON.stringify(message) + "\n");
}

export function receive(handle) {
  let partial = "";
  connection.setEncoding("utf8");
  connection.on("close", () => process.exit(0));
  connection.on("data", (data) => {
    const lines = data.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop();
    for (const line of lines) handle(JSON.parse(line));
  });
}
