import os
import sys
from pathlib import Path

import pytest

# Both peers send usage reports unless told not to, before they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
# Processes that tests start import this checkout, from any folder.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
)


class MissingPeers:
    """The last finder of modules. It skips a test or a file that imports a peer which is not installed."""

    @staticmethod
    def find_spec(name, *_):
        if name in ("dask", "distributed", "onnxruntime", "openvino"):
            pytest.skip(f"needs {name}", allow_module_level=True)


sys.meta_path.append(MissingPeers)
