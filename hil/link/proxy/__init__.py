"""An MQTT-aware proxy. It delays or drops whole PUBLISH packets, and never drops a control packet."""
