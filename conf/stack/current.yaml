# No requirements and no lock: the active environment, or that of `python=PATH`, as it is.
locked: false
