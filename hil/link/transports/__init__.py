"""An agent's connection to its teammates: MQTT, or a serial or UDP radio."""
