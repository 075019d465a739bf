"""Users' PX4 parameters: their text formats, and which of them govern a simulated flight."""
