// In guard mode, the gate's checks on listening and on Unix sockets, as in socket_gate.py.

import fs from "node:fs";
import net from "node:net";
import path from "node:path";
import { allows, realPath, refuse } from "./gate.mjs";

const ANY = [undefined, "", "0.0.0.0", "::", "localhost"];

export function installSocketGate({ sockets, write, account_sockets }) {
  const accountSockets = new RegExp(`^(?:${account_sockets})$`, "s");
  const servers = new Set();
  const listen = net.Server.prototype.listen;

  net.Server.prototype.listen = function (...args) {
    const [options, callback] = net._normalizeArgs(args);
    try {
      const checked = options.path ? checkPath(options) : checkPort(options);
      servers.add(this.once("close", () => servers.delete(this)));
      return listen.call(this, checked, callback ?? undefined);
    } catch (error) {
      if (error.code !== "EACCES") throw error;
      process.nextTick(() => this.emit("error", error));
      return this;
    }
  };

  function checkPath(options) {
    const file = realPath(path.resolve(options.path));
    if (!write.some((rule) => allows(rule, file))) refuse("entry", file, `write '${file}'`);
    return options;
  }

  function checkPort(options) {
    if (!sockets.listen) refuse("listen", "", "listen");
    const host = ANY.includes(options.host) ? "127.0.0.1" : options.host;
    if (!/^(127\.|::1$)/.test(host)) refuse("listen_elsewhere", host, `listen on ${host}`);
    return { ...options, port: options.port ?? 0, host };
  }

  const addresses = () => [...servers].map((server) => server.address()).filter(Boolean);

  return {
    checkUnix(name) {
      if (name.startsWith("\0")) refuse("", "", "use an abstract socket");
      if (!fs.existsSync(name)) return;
      const file = realPath(path.resolve(name));
      const isOwn = addresses().some((each) => typeof each === "string" && realPath(path.resolve(each)) === file);
      const rules = accountSockets.test(file) ? sockets.unix.filter(([root]) => accountSockets.test(root)) : sockets.unix;
      if (isOwn || sockets.own.includes(path.dirname(file)) || rules.some((rule) => allows(rule, file))) return;
      refuse("socket", file, `connect to the socket '${file}'`);
    },
    // The address of the plugin's own listener at this host and port, if it has one.
    ownListener(host, port) {
      return addresses().find((each) => each.port === Number(port) && [each.address, ...ANY].includes(host))?.address;
    },
  };
}
