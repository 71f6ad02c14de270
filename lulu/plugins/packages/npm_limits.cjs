// Node.js loads this before npm. It sets the limits for which npm 10 has no option.

const children = require("node:child_process");
const Module = require("node:module");

function forbid(owner, name) {
  const start = owner[name];
  owner[name] = function (...given) {
    // The `npm` on the PATH may be a wrapper, which must be able to start the real one.
    if (!/^npm\b/.test(process.title)) return start.apply(this, given);
    throw new Error("A package does not come from your registry, so Lulu does not build it");
  };
}

// npm builds a package from git or from a folder even when it is told to run no scripts, and it gets a commit from a
// well-known forge without git. So it may start no program.
forbid(children.ChildProcess.prototype, "spawn");
for (const name of ["spawnSync", "execSync", "execFileSync"]) forbid(children, name);

// `npm ci` looks a package up again if the lock does not fit what depends on it. If it finds the same version, it takes
// that in place of the checked entry, with another hash and with whatever the package's own lock names.
if (process.argv[2] === "ci") {
  const load = Module._load;
  Module._load = function (name, ...rest) {
    const loaded = load.call(this, name, ...rest);
    if (name === "pacote") loaded.manifest = refuseLookUp;
    return loaded;
  };
}

async function refuseLookUp(wanted) {
  throw new Error(`The pinned packages do not include ${wanted}`);
}
