"""Random histories of several projects, on real binaries. See docs/exploring.md."""
