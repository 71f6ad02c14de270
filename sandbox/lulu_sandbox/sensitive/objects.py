"""Checks what a plugin stores among git's objects.

git takes an object's name on trust. With a forged tree in a commit that the user then fetches, a plugin could lead git
to a "submodule" in the plugin's own folder, and have it run what that one's configuration says. So a plugin can add
only loose objects that have the right names. Packs, and the files that change which object a name means, need a tag.
"""

import hashlib
import re
import zlib

# These are matched against the path within the git folder. git keeps objects that it may discard in a folder apart.
_STORE = r"objects/(tmp_objdir-[^/]+/)?"
LOOSE = re.compile(rf"{_STORE}[0-9a-f]{{2}}/([0-9a-f]{{38}}|[0-9a-f]{{62}})")
# Each library for git has its own names for these, and git reads none of them.
TEMPORARY = re.compile(rf"{_STORE}([0-9a-f]{{2}}/|pack/(?=tmp_\w+$))?((tmp|obj|noz|bulk)\w+(\.tmp)?|\w+\.lock)")
REPLACEMENT = re.compile(rb"(?im)^.* refs/replace/.*$")  # As a line of packed-refs, or as a symbolic reference.
# Each entry has a mode, a name and a hash. With `diff.submodule`, `git log -p` follows a name such as `../other`.
TREE = rb"(?s)tree \d+\0(?:[0-7]+ (?!\.\.\0)[^/\0]+\0.{%d})*+"
LONGEST_TREE = 64 << 20
CHUNK_BYTES = 1 << 14  # Each can grow a thousandfold.


def is_harmless(content: bytes, path: str) -> bool:
    """Whether this is the loose object that the path names, and no tree that leads out of its folder."""
    name = "".join(path.split("/")[-2:])
    digest, stream = hashlib.sha1() if len(name) == 40 else hashlib.sha256(), zlib.decompressobj()
    kept = bytearray()  # All of a tree, and only the start of any other object.
    try:
        for start in range(0, len(content), CHUNK_BYTES):
            digest.update(part := stream.decompress(content[start : start + CHUNK_BYTES]))
            kept += part if b"tree".startswith(kept[:4]) else b""
            if len(kept) > LONGEST_TREE:
                return False
    except zlib.error:
        return False
    if kept.startswith(b"tree") and not re.fullmatch(TREE % digest.digest_size, kept):
        return False
    return stream.eof and not stream.unused_data and digest.hexdigest() == name


def adds_replacement(name: str, old: bytes, new: bytes) -> bool:
    """Whether a reference's new content would make git read one object in place of another."""
    is_added = not set(REPLACEMENT.findall(new)) <= set(REPLACEMENT.findall(old))
    return is_added or name.casefold().startswith("refs/replace/")
