"""irc beside its peers, in one run. docs/performance.md has the commands."""

import os

# The peers and NNCF send usage reports unless told not to, before they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")
