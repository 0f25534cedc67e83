"""Send users' own method classes to Ray's processes, which cannot import a file that only the driver has."""

import ray.cloudpickle

from nli_dist.plugins import OUTSIDE, SHIPPED, own_modules


def shipped_methods() -> dict[str, bytes]:
    """Every outside method that this process has used or was sent, for `plugins.SHIPPED` in another.

    A class in a user's own files goes with its code. One from an installed package goes by name.
    """
    used = {name: kind for name, kind in OUTSIDE.items() if name not in SHIPPED}
    for kind in used.values():
        for module in own_modules(kind):
            ray.cloudpickle.register_pickle_by_value(module)
    return SHIPPED | {name: ray.cloudpickle.dumps(kind) for name, kind in used.items()}
