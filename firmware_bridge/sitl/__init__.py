"""Stock PX4 processes, stepped in lockstep by the rigid-body model."""

STEPS_PER_S = 200
