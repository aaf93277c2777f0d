"""The types that the packages hand each other, and names, units, versions and routes."""
