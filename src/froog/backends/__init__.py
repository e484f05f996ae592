"""What runs the compiler's plans on each kind of device. Internal; see docs/backends.md."""
