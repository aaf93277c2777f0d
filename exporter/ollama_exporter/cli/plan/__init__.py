"""`plan`: which context to set, without loading anything."""
