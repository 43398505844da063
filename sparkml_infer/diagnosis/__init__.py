"""`doctor`. It must run where the runtime is missing or broken, so it never needs it."""
