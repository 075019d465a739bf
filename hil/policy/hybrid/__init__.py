"""Network inputs computed from the target table. Any change in them needs a new `TargetTableSpec.version`."""
