"""MAVLink, autopilots and vehicle physics. Independent of tasks, tokens and `hil`.

Coordinate frames, as the docstrings name them:
    NEU: north, east, up, in metres from one origin that every vehicle shares. This is the world frame, and every
        vector that crosses this package's interface is in it.
    NED: north, east, down. Used by MAVLink messages and inside the rigid-body model.
    FRD: forward, right, down. The body frame.
"""

TICK_S = 0.1
"""The simulated time that one `step` of any vehicle covers."""
