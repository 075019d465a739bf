"""Text for an autopilot's command acknowledgements."""

from pymavlink.dialects.v20 import common as mavlink


def format_rejection(command: int, result: int) -> str:
    """Return the names of a MAV_CMD and of the MAV_RESULT that refused it, or their numbers where unknown."""
    command_entry = mavlink.enums["MAV_CMD"].get(command)
    result_entry = mavlink.enums["MAV_RESULT"].get(result)
    command_name = command_entry.name if command_entry else f"command {command}"
    result_name = result_entry.name if result_entry else f"result {result}"
    return f"{command_name}: {result_name}"
