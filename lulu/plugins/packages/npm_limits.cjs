// Node.js loads this before npm. It sets the limits for which npm has no fitting option.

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

// pacote is the module through which npm fetches every package.
const adjust = process.argv[2] === "ci" ? refuseLookUps : allowListedArchives;
const adjusted = new WeakSet();
const load = Module._load;
Module._load = function (name, ...rest) {
  const loaded = load.call(this, name, ...rest);
  if (name === "pacote" && !adjusted.has(loaded)) {
    adjusted.add(loaded);
    adjust(loaded);
  }
  return loaded;
};

// `npm ci` looks a package up again if the lock does not fit what depends on it. If it finds the same version, it takes
// that in place of the checked entry, with another hash and with whatever the package's own lock names.
function refuseLookUps(pacote) {
  pacote.manifest = async (wanted) => {
    throw new Error(`The pinned packages do not include ${wanted}`);
  };
}

// To write a lock, npm unpacks each package that has a bundle or a lock of its own. It asks for the archive by its URL,
// which `--allow-remote=none` would refuse even though the registry gave it.
function allowListedArchives(pacote) {
  const { manifest, extract } = pacote;
  const listed = new Set();
  pacote.manifest = async (wanted, options) => {
    const found = await manifest(wanted, options);
    if (wanted.registry && found.dist) listed.add(found.dist.tarball);
    return found;
  };
  pacote.extract = (url, folder, options) =>
    extract(url, folder, listed.has(url) ? { ...options, allowRemote: "all" } : options);
}
