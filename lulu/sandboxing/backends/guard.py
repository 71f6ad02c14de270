"""Guard mode: the gate alone. It stops a plugin's mistakes, and does not stop hostile code."""

from collections.abc import Sequence

from lulu.permissions import tags
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.sandboxing.backends.base import Backend
from lulu.sandboxing.paths import AllowedPaths
from lulu_sandbox.paths import inside

GIVES_UP = (
    "Guard mode keeps the gate, which stops a plugin's mistakes. It does not stop hostile code, which could "
    "then do anything that you can. Accept it only if you trust your plugins."
)


class Guard(Backend):
    name = "guard"
    summary = "with the gate alone"
    confines_programs = False
    uses_proxy = True

    def enforceable(self, paths: AllowedPaths) -> AllowedPaths:
        return paths

    def kernel_rules(self, paths: AllowedPaths, policy: Policy) -> None:
        return None

    def why_out_of_reach(self, act: Tag, excluded: Sequence[str], granted: bool) -> str | None:
        held = [path for path in excluded if inside(path, [act.name])]
        if granted and held and act.kind == tags.WRITE:
            return f"{act.name} holds {held[0]}, which is out of the plugin's reach, so it cannot be moved or removed."
        return None
