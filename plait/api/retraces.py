"""Says why a function was traced again, to the logger "plait.retrace" at the level INFO."""

import logging

from plait.ir.signature import Leaf, Signature

log = logging.getLogger("plait.retrace")


def _words(leaf: Leaf) -> str:
    if leaf.type is None:
        return leaf.text or f"a Python {leaf.kind}"
    notes = ["read-only"] * (not leaf.type.writeable) + ["overlapping another"] * (leaf.type.shares is not None)
    return ", ".join(
        [f"{leaf.type.dtype}{list(leaf.type.layout.shape)} with strides {leaf.type.layout.strides}", *notes]
    )


class Retraces:
    """Remembers one function's latest trace."""

    def __init__(self) -> None:
        self._leaves: dict[str, Leaf] | None = None

    def note(self, name: str, signature: Signature) -> None:
        before, self._leaves = self._leaves, {leaf.name: leaf for leaf in signature.leaves}
        if before is None or not log.isEnabledFor(logging.INFO):
            return
        if before.keys() != self._leaves.keys():
            changes = [f"it takes {', '.join(self._leaves)}, and took {', '.join(before)}"]
        else:
            pairs = ((key, _words(leaf), _words(before[key])) for key, leaf in self._leaves.items())
            changes = [f"`{key}` is {new}, and was {old}" for key, new, old in pairs if new != old]
        otherwise = "something that it captures has changed, or an argument has moved between host and device"
        log.info("%s is traced again: %s", name, "; ".join(changes) or otherwise)
