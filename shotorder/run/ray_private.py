"""Every use of a private name of Ray. They keep it on loopback; check them when it is upgraded."""

import logging
import os
from typing import Any
from unittest.mock import patch


def start(ray: Any, address: str) -> None:
    """Start a cluster on this machine if `address` is "local", or else connect to one."""
    options: dict[str, Any] = {}
    if address == "local":
        options = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    if address == "local" or address.startswith(("127.0.0.1:", "localhost:")):
        # Otherwise Ray finds this machine's outward address, and listens on it.
        constants = ray._private.ray_constants
        os.environ[constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
        constants.ENABLE_RAY_CLUSTER = False
    # Even with dashboard and statistics off, that server asks cloud metadata services.
    with patch("ray._private.node.Node.start_api_server"):
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
