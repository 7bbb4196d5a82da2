"""The events that guards handle, with a file for each subject. Their types import no framework."""
