"""The state of work in progress, as a checkpoint saves it."""

from collections.abc import Mapping
from typing import Any, ClassVar


class Resumable:
    """Its constructor and the attributes that ``STATE`` names are all that it needs to go on."""

    STATE: ClassVar[tuple[str, ...]] = ()

    def saved_state(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in self.STATE}
        return {k: x.saved_state() if isinstance(x, Resumable) else x for k, x in parts.items()}

    def restore_state(self, saved: Mapping[str, Any]) -> None:
        for name in self.STATE:
            if isinstance(part := getattr(self, name), Resumable):
                part.restore_state(saved[name])
            else:
                setattr(self, name, saved[name])
