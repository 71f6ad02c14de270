// Where the kernel cannot hand connections to the host, Node's sockets go to it through its proxy.
// Working at the socket serves every client: `fetch` and `https` ignore proxy variables.

import dgram from "node:dgram";
import fs from "node:fs";
import net from "node:net";
import { refuse } from "./gate.mjs";
import { installSocketGate } from "./socket_gate.mjs";

export function installTunnel(rules) {
  const { proxy } = rules;
  const gate = installSocketGate(rules);
  const connect = net.Socket.prototype.connect;
  net.Socket.prototype.connect = function (...args) {
    const [options, callback] = Array.isArray(args[0]) ? args[0] : net._normalizeArgs(args);
    if (options.path) {
      try {
        gate.checkUnix(options.path);
      } catch (error) {
        return this.destroy(error);
      }
      return connect.apply(this, args);
    }
    const host = options.host ?? "localhost";
    const own = gate.ownListener(host, options.port);
    if (own) return connect.call(this, { ...options, host: own }, callback ?? undefined);
    const target = `${net.isIPv6(host) ? `[${host}]` : host}:${options.port}`;
    // The socket is announced as connected, and TLS begins, only once the proxy has agreed.
    this.emit = (event, ...rest) => {
      if (event === "connect") {
        delete this.emit;
        const code = ask(this._handle.fd, target, proxy.authorization);
        if (code) return this.destroy(Object.assign(new Error(`connect ${code} ${target}`), { code }));
      }
      return net.Socket.prototype.emit.call(this, event, ...rest);
    };
    const redirected = { ...options, host: "127.0.0.1", port: proxy.port, family: 4 };
    return connect.call(this, redirected, callback ?? undefined);
  };
  dgram.Socket.prototype.bind = () => refuse("udp", "", "use UDP");
}

// Returns nothing on success, or else the error's name, which the proxy gives as its reason phrase.
function ask(descriptor, target, authorization) {
  const head = `CONNECT ${target} HTTP/1.1\r\nHost: ${target}\r\nProxy-Authorization: ${authorization}\r\n\r\n`;
  fs.writeSync(descriptor, head);
  const byte = Buffer.alloc(1);
  const pause = new Int32Array(new SharedArrayBuffer(4));
  let answer = "";
  while (!answer.endsWith("\r\n\r\n")) {
    try {
      if (!fs.readSync(descriptor, byte)) return "ECONNRESET";
      answer += byte.toString("latin1");
    } catch (error) {
      if (error.code !== "EAGAIN") return error.code;
      Atomics.wait(pause, 0, 0, 1);
    }
  }
  const [, status, reason] = answer.split(/\s/);
  return status === "200" ? undefined : reason;
}
