"""Send users' own method classes to Ray's processes, which cannot import a file that only the driver has."""

import ray.cloudpickle

from nli_dist.plugins import SHIPPED_METHODS, USER_METHODS, user_modules


def shipped_methods() -> dict[str, bytes]:
    """Pickle the users' method classes that this process has used or received, for `plugins.SHIPPED_METHODS` in another.

    A class from a user's own files is pickled with its code. A class from an installed package is pickled by name.
    """
    used = {name: method for name, method in USER_METHODS.items() if name not in SHIPPED_METHODS}
    for method in used.values():
        for module in user_modules(method):
            ray.cloudpickle.register_pickle_by_value(module)
    return SHIPPED_METHODS | {name: ray.cloudpickle.dumps(method) for name, method in used.items()}
