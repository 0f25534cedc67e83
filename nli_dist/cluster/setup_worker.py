"""The script with which a Ray node on this machine starts each worker, in place of Ray's script of the same name.

Ray's script imports all of Ray, only to set a runtime environment's variables and run the worker, which imports Ray
again. A run starts over a dozen workers. This one imports no library, and leaves every other kind of runtime environment
to Ray's script. It must keep its file name, by which the raylet knows it.
"""

import argparse
import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path


def plain_variables(context: dict[str, object]) -> dict[str, str] | None:
    """Return the variables of Ray's `RuntimeEnvContext`, or None if Ray would do more than set them as they are."""
    others = {name: value for name, value in context.items() if value}
    variables = others.pop("env_vars", {})
    if not isinstance(variables, dict) or others.pop("py_executable", sys.executable) != sys.executable or others:
        return None
    return None if any("$" in value for value in variables.values()) else variables


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--serialized-runtime-env-context")
    parser.add_argument("--language")
    options, worker = parser.parse_known_args()
    variables = plain_variables(json.loads(options.serialized_runtime_env_context or "{}"))
    if options.language == "PYTHON" and variables is not None:
        os.execve(sys.executable, [sys.executable, *worker], os.environ | variables)
    ray = find_spec("ray")
    assert ray and ray.origin
    script = Path(ray.origin).parent / "_private/workers/setup_worker.py"
    os.execv(sys.executable, [sys.executable, str(script), *sys.argv[1:]])


if __name__ == "__main__":
    main()
