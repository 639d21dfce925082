"""Projects write while processes are killed and frozen, connections stall and drop, and clocks are wrong."""
