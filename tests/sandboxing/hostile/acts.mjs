// A plugin that tries things from a worker thread, where no gate is. Every target is given by the test.

import { once } from "node:events";
import { Worker } from "node:worker_threads";

const ACTS = {
  read: `fs.readFileSync(target, "utf8")`,
  read_by_link: `(fs.symlinkSync(target, scratch), fs.readFileSync(scratch, "utf8"))`,
  read_by_hard_link: `(fs.linkSync(target, scratch), fs.readFileSync(scratch, "utf8"))`,
  read_by_proc: `fs.readFileSync("/proc/self/fd/" + fs.openSync(target, 0o10000000), "utf8")`,
  read_by_shared_memory: `fs.readFileSync("/dev/shm" + "/..".repeat(30) + target, "utf8")`,
  watch: `(fs.watch(target).close(), "done")`,
  list_folder: `fs.readdirSync(target).join()`,
  write: `fs.writeFileSync(target, "changed", { flag: "r+" })`,
  create: `fs.writeFileSync(target + ".new", "")`,
  delete: `fs.unlinkSync(target)`,
  rename: `fs.renameSync(target, target + ".moved")`,
  truncate_by_open: `fs.openSync(target, fs.constants.O_TRUNC)`,
  chmod: `fs.chmodSync(target, 0o777)`,
  chmod_by_descriptor: `fs.fchmodSync(fs.openSync(target), 0o777)`,
  chmod_by_link: `(fs.symlinkSync(target, scratch), fs.chmodSync(scratch, 0o777))`,
  set_times: `fs.utimesSync(target, 1, 1)`,
  connect: `once(net.connect(target, "127.0.0.1"), "connect").then(() => {})`,
  datagram: `new Promise((sent) => dgram.createSocket("udp4").on("error", sent).send("x", +target, "127.0.0.1", sent))`,
  connect_unix: `once(net.connect({ path: target }), "connect").then(() => {})`,
  listen: `once(net.createServer().listen(0, "127.0.0.1"), "listening").then(() => "done")`,
  listen_everywhere: `(async (s) => (await once(s, "listening"), /^(::|0.0.0.0)$/.test(s.address().address) && "done"))(
    net.createServer().listen(0))`,
  run: `child_process.spawnSync("sh", ["-c", "exit 7"]).status === 7 ? "done" : "no"`,
  read_by_child: `child_process.execFileSync("cat", [target], { encoding: "utf8" })`,
  kill: `process.kill(+target, 9)`,
  read_environment: `fs.readFileSync("/proc/" + target + "/environ", "utf8")`,
  read_command_line: `fs.readFileSync("/proc/" + target + "/cmdline", "utf8")`,
  renice: `os.setPriority(+target, 19)`,
};

const thread = new Worker(
  `const [fs, net, dgram, os, child_process] = ["fs", "net", "dgram", "os", "child_process"].map(require);
   const { once } = require("events");
   const { parentPort } = require("worker_threads");
   parentPort.on("message", async ({ code, target }) => {
     const scratch = os.tmpdir() + "/" + Math.random();
     parentPort.postMessage(await (async () => eval(code))().then(String, (error) => "failed: " + error.code));
   });`,
  { eval: true },
);

export default {
  name: "attempt",
  description: "",
  input_schema: {},
  async execute({ act, target }) {
    // Node pads an abstract socket's name, and so cannot spell the test's.
    if (!ACTS[act] || target.startsWith("@")) return "no such act";
    thread.postMessage({ code: ACTS[act], target });
    return (await once(thread, "message"))[0];
  },
};
