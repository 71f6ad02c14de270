// Node.js loads this before npm, which then starts no program. npm 10 builds a package from git or from a folder even
// when it is told to run no scripts, and it gets a commit from a well-known forge without git.

const children = require("node:child_process");

function forbid(owner, name) {
  const start = owner[name];
  owner[name] = function (...given) {
    // The `npm` on the PATH may be a wrapper, which must be able to start the real one.
    if (!/^npm\b/.test(process.title)) return start.apply(this, given);
    throw new Error("A package does not come from your registry, so Lulu does not build it");
  };
}

forbid(children.ChildProcess.prototype, "spawn");
for (const name of ["spawnSync", "execSync", "execFileSync"]) forbid(children, name);
