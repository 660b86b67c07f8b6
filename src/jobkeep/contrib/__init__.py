"""Integrations. Each module needs its own library, which the extra of the same name installs."""
