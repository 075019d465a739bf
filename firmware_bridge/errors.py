"""Errors in starting or communicating with an autopilot."""


class BridgeError(Exception):
    """An autopilot could not be used. The subclass names the cause."""


class Px4MissingError(BridgeError):
    """No usable PX4 installation was found."""


class Px4DiedError(BridgeError):
    """A PX4 process exited unexpectedly."""


class SilentEndpointError(BridgeError):
    """An autopilot did not respond within its timeout."""


class PortError(BridgeError):
    """A serial device or a socket could not be opened."""


class TransferError(BridgeError):
    """The transfer of a parameter, a fence or a log failed."""


class UnknownParameterError(TransferError):
    """The autopilot answered that it has no such parameter. A timeout never raises this."""


class CalibrationFlightError(BridgeError):
    """The simulated flight that measures a vehicle's response could not be completed."""
