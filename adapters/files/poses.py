"""Finds a transform by name among those stored with a frame, chaining them where needed.

PLUS records what its tracker measured, such as ProbeToTracker and ReferenceToTracker. A live PLUS server also
computes whatever a client asks for, such as ProbeToReference, so the same is done here for files.
"""

import re
from collections.abc import Mapping

import numpy as np

from sonograde.adapters.files.clip import TrackedTransform
from sonograde.streamer.transforms import is_affine

_NAME = re.compile(r"(.+?)To([A-Z].*)")


def find_transform(name: str, stored: Mapping[str, TrackedTransform]) -> TrackedTransform | None:
    """The stored transform of that name, or the product of the shortest chain of stored ones that gives it.

    A chain is valid only if all its transforms are. Returns None if no chain joins the two coordinate frames.
    """
    if name in stored:
        return stored[name]
    wanted = _NAME.fullmatch(name)
    if wanted is None:
        return None
    links = [(ends[1], ends[2], link) for key, link in stored.items() if (ends := _NAME.fullmatch(key))]
    reached = {wanted[1]: TrackedTransform(np.eye(4), valid=True)}
    queue = [wanted[1]]
    for here in queue:
        for start, end, link in links:
            there = end if here == start else start
            if here not in (start, end) or there in reached:
                continue
            valid = reached[here].valid and link.valid and is_affine(link.matrix)
            step = np.eye(4) if not valid else link.matrix if here == start else np.linalg.inv(link.matrix)
            reached[there] = TrackedTransform(step @ reached[here].matrix, valid)
            queue.append(there)
    return reached.get(wanted[2])
