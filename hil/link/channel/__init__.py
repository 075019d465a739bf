"""The channel model: queues, medium access and propagation. It does no I/O."""
