"""Loading a link profile by name or path."""

from pathlib import Path

from hil.config import names
from hil.scenario.link_profile import LinkProfile
from hil.scenario.loading import read_yaml
from hil.scenario.validation import validate_fields


def load_link(
    link: str | Path | LinkProfile, base_directory: Path = Path(), error_context: str = "link"
) -> LinkProfile:
    """Load and validate a link profile.

    Args:
        link: A built-in name, the path of a YAML file, or a profile, which is returned unchanged.
        base_directory: The directory that a relative path starts from.
        error_context: The prefix of the error for a link that is not found.
    """
    if isinstance(link, LinkProfile):
        return link
    path = names.resolve_path(link, names.list_links(), base_directory, error_context)
    return validate_fields(LinkProfile, {"name": path.stem, **read_yaml(path)}, path)
