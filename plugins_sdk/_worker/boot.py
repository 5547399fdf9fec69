"""A worker's first code: `python -P boot.py [IMPORT_PATH]... READ_FD WRITE_FD`.

It imports the SDK from beside this file, so a pack in an environment of its own runs on the host's SDK.
"""

import gc
import importlib.util
import os
import sys


def import_host_sdk() -> None:
    folder = os.path.dirname(os.path.dirname(__file__))
    spec = importlib.util.spec_from_file_location("plugins_sdk", os.path.join(folder, "__init__.py"))
    assert spec is not None
    assert spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


if __name__ == "__main__":
    import_path, descriptors = sys.argv[1:-2], sys.argv[-2:]
    del sys.argv[1:]
    sys.path[:0] = [entry for entry in import_path if entry not in sys.path]
    gc.disable()  # Imports make no garbage worth the search. The worker turns it on again before the pack's own code.
    import_host_sdk()
    from plugins_sdk._worker.serve import serve

    serve(*map(int, descriptors))
elif __name__ == "__mp_main__":  # A child that the pack started with multiprocessing.
    import_host_sdk()
