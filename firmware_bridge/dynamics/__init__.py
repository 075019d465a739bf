"""Vehicle models: the airframe, its rigid body, sensors and battery, and the fitted response model."""
