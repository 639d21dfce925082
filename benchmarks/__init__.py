"""Benchmarks and the crash soak. They borrow the tests' servers, and are no part of CI."""
