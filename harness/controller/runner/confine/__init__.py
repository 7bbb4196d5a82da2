"""The part of a confinement that is outside the job. supervise/confine/ is the part inside."""
