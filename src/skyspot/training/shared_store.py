"""A `Store` that can be handed to other processes."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from skyspot.sampling.store import Store


class SharedStore(Store):
    def fill(self) -> Iterator[bool]:
        """Cache each image in turn, and yield whether it fitted. After the last, nothing more is ever cached."""
        for index in range(len(self.images)):
            yield index in self._cached or self._cache(index) is not None

    def __getstate__(self) -> dict[str, Any]:
        """A copy opens files for itself."""
        return vars(self) | {"_open": OrderedDict(), "_exit_callbacks": ()}
