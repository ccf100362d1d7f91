"""Format 1, as it was released. Nothing here may change, or stored runs would stop opening."""
