"""Statistics, as pure functions of tables and arrays."""
