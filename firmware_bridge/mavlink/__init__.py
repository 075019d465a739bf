"""MAVLink connections, frames, logs and the vehicle interface."""
