# `schema` is harness/controller/config/schema.py, extended with the scenario's own keys. `scenario` is its `config:` section.
defaults:
  - schema
  - precision: fp32
  - image: host
  - stack: torch
  - executor: local
  - _self_
  - scenario
