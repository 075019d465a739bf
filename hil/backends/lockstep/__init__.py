"""The `builtin` and `sitl` backends: one episode over MAVLink and MQTT, on one simulated clock."""
